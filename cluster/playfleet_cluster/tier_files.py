"""The files of difficulty tiers: a model of each behavior for each tier, and a card beside it."""

import json
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import onnx

from playfleet import __version__
from playfleet.comparison.ratings import Interval
from playfleet.core.errors import PlayfleetError, UsageError
from playfleet.core.specs import BehaviorSpec
from playfleet.inference.policies import EvalPolicy
from playfleet.learning.state.format import LearnerCheckpoint
from playfleet.runs import files
from playfleet.runs.checkpoints.manifest import digest
from playfleet.runs.checkpoints.state import Checkpoint
from playfleet.runs.folder import MODEL_ENDINGS
from playfleet.runs.names import file_name
from playfleet.runs.outputs import OutputFile
from playfleet.settings.schema import RunSettings
from playfleet_cluster.export import restore_for_export
from playfleet_cluster.training.export import loaded_by, make_model

FORMAT_VERSION = 1


class Tier(NamedTuple):
    """A policy that was chosen, its score or rating, and how that was measured."""

    policy: EvalPolicy
    strength: Interval
    details: dict[str, Any]


@dataclass(frozen=True, slots=True)
class TierFiles:
    """Writes `BEHAVIOR-tierN.onnx` and its card, `.json`, into a folder. Tier 1 is the weakest."""

    folder: Path
    behaviors: Sequence[str]
    settings: RunSettings
    latest: Checkpoint
    run_token: str | None
    plugin: str | None

    def check(self, count: int, force: bool) -> None:
        """Raise UsageError now for whatever would keep `write` from working later."""
        for name in self.behaviors:
            OutputFile(self.folder / f"{_stem(name, 1)}.json", [".json"])
            state = self.latest.behaviors[name].state
            restore_for_export(state, name, self.settings, self.latest, self.plugin)
            stems = "|".join(re.escape(_stem(name, tier)) for tier in range(1, count + 1))
            ours = self._earlier_files(name)
            for path in sorted(self.folder.glob("*")):
                is_wanted = re.fullmatch(rf"({stems})(\.json|{MODEL_ENDINGS})", path.name)
                if is_wanted and path not in ours and not force:
                    raise UsageError(
                        f"{path} is there already, and no --tiers of this run has written it. "
                        "Give another --out, or replace it with --force."
                    )

    def write(self, tiers: Sequence[Tier]) -> None:
        """Write the tiers, and delete any further ones that this run has written there before."""
        contents = {
            self.folder / file: content
            for name in self.behaviors
            for number, tier in enumerate(tiers, 1)
            for file, content in self._files(name, tier, number, len(tiers)).items()
        }
        earlier = {path for name in self.behaviors for path in self._earlier_files(name)}
        try:
            for path, content in contents.items():
                files.write(path, content)
            for path in earlier - contents.keys():
                files.delete(path)
        except OSError as error:
            raise PlayfleetError(
                f"{error.filename or self.folder} cannot be written: {error.strerror or error}. "
                "Give another --out."
            ) from error

    def _files(self, name: str, tier: Tier, number: int, count: int) -> dict[str, bytes]:
        state, stem = tier.policy.networks[file_name(name)].content, _stem(name, number)
        steps = LearnerCheckpoint.from_bytes(state, tier.policy.name).header.steps
        weights, probe = restore_for_export(
            state, tier.policy.name, self.settings, self.latest, self.plugin
        )
        mean_return = tier.strength.value if tier.details["measured_by"] == "score" else None
        model = make_model(self.settings, weights, probe, steps, mean_return, self.run_token)
        card = {
            **{"tier": number, "tiers": count, "behavior": name},
            **{"policy": tier.policy.name, "step": steps},
            **dict(zip(("score", "score_ci_low", "score_ci_high"), tier.strength, strict=True)),
            **tier.details,
            **_interface(model, weights.spec),
            "loaded_by": loaded_by(self.settings, weights),
            "files": {stem + ending: digest(content) for ending, content in model.items()},
            **{"run_id": self.settings.checkpoint_settings.run_id, "run_token": self.run_token},
            **{"playfleet": __version__, "format_version": FORMAT_VERSION},
        }
        model[".json"] = json.dumps(card, indent=2).encode() + b"\n"
        return {stem + ending: content for ending, content in model.items()}

    def _earlier_files(self, name: str) -> set[Path]:
        """This run's cards in the folder, and their models if those are unchanged."""
        ours, run = set(), (self.settings.checkpoint_settings.run_id, self.run_token, name)
        present = list(self.folder.glob("*"))
        for path in present:
            if re.fullmatch(rf"{re.escape(file_name(name))}-tier\d+\.json", path.name):
                with suppress(OSError, ValueError, LookupError, TypeError):
                    card = json.loads(files.read(path))
                    if (card["run_id"], card["run_token"], card["behavior"]) == run:
                        models = [each for each in present if each.name in card["files"]]
                        ours.add(path)
                        ours |= {
                            m for m in models if digest(files.read(m)) == card["files"][m.name]
                        }
        return ours


def _stem(behavior: str, tier: int) -> str:
    return f"{file_name(behavior)}-tier{tier}"


def _interface(model: dict[str, bytes], spec: BehaviorSpec) -> dict[str, list[dict[str, Any]]]:
    """List a model's inputs and outputs: an ONNX file's own, or else the behavior's."""
    if ".onnx" not in model:
        return {
            "inputs": [{"name": sensor.name, "shape": sensor.shape} for sensor in spec.sensors],
            "outputs": [{"name": "actions", "shape": [spec.actions.continuous]}],
        }
    graph = onnx.load_from_string(model[".onnx"]).graph
    return {"inputs": list(map(_tensor, graph.input)), "outputs": list(map(_tensor, graph.output))}


def _tensor(value: onnx.ValueInfoProto) -> dict[str, Any]:
    tensor = value.type.tensor_type
    return {
        "name": value.name,
        "shape": [side.dim_param or side.dim_value for side in tensor.shape.dim],
        "type": str(onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type)),
    }
