"""Reads the past policies that a run has kept, for `RUN@STEP` and `RUN@all`."""

import re
from collections.abc import Collection, Mapping
from pathlib import Path

from playfleet.core.errors import UsageError
from playfleet.runs.checkpoints.manifest import FileRef
from playfleet.runs.checkpoints.state import BehaviorCheckpoint, Checkpoint
from playfleet.runs.checkpoints.store import CheckpointStore
from playfleet.runs.folder import RunFolder
from playfleet.runs.names import file_name


def load_at(run: RunFolder, step: int, folder: str = "") -> Checkpoint | None:
    """Load each behavior's policy at a step, with the latest lessons. None without a checkpoint.

    With the name of a behavior's `folder`, the step must be one of that behavior's.
    """
    store = CheckpointStore(run)
    if not (latest := store.load()):
        return None
    kept = {name: _kept(run, store, name) for name in latest.behaviors}
    behaviors = {
        name: BehaviorCheckpoint(steps, _read(run, kept[name][steps], steps))
        for name, steps in steps_at(run, kept, step, folder).items()
    }
    return Checkpoint(behaviors, latest.lessons)


def history_steps(run: RunFolder, folder: str = "") -> list[int]:
    """List the steps of a run's history, up to its latest policy.

    They are those of the behavior with this `folder`, or else of the one that has learned most.
    Where the history does not reach back, as in a run of an older release or of mlagents-learn,
    the numbered checkpoints stand in.
    """
    store = CheckpointStore(run)
    histories: dict[str, list[int]] = {}
    if not store.load():
        histories = {name: sorted(models) for name, models in numbered_models(run).items()}
    for name, entry in store.entries.items():
        kept, first = _kept(run, store, name), min(entry.history, default=entry.steps)
        wanted = {*entry.history, entry.steps}
        histories[name] = sorted(steps for steps in kept if steps < first or steps in wanted)
    named = [steps for name, steps in histories.items() if folder in ("", name, file_name(name))]
    return max(named, key=max, default=[])


def numbered_models(run: RunFolder) -> dict[str, dict[int, Path]]:
    """Find the numbered .onnx files, by their folder's name and their step."""
    found = {folder.name: _numbered(folder, ".onnx") for folder in run.behavior_folders()}
    return {name: models for name, models in found.items() if models}


def steps_at(
    run: RunFolder, kept: Mapping[str, Collection[int]], step: int, folder: str = ""
) -> dict[str, int]:
    """Choose each behavior's step for `RUN@STEP`. Raises UsageError if none has kept that step.

    Behaviors count their own steps. So one that lacks the step gets the policy that was most
    nearly as far through its training.
    """
    named = [steps for name, steps in kept.items() if folder in (name, file_name(name))]
    leaders = named or list(kept.values())
    leader = next((steps for steps in leaders if step in steps), None)
    if leader is None:
        listed = ", ".join(map(str, sorted(max(leaders, key=max))))
        raise UsageError(f"{run} has kept no policy of step {step}. Name one of: {listed}.")
    progress = step / max(*leader, 1)

    def nearest(steps: Collection[int]) -> int:
        wanted = step if step in steps else progress * max(steps)
        return min(steps, key=lambda each: abs(each - wanted))

    return {name: nearest(steps) for name, steps in kept.items()}


def _kept(run: RunFolder, store: CheckpointStore, name: str) -> dict[int, FileRef | Path]:
    """Every policy of a behavior that is still on disk, by its step."""
    entry = store.entries[name]
    named = entry.history | ({entry.best.steps: entry.best.state} if entry.best else {})
    numbered = _numbered(run.behavior(name), ".pt")
    return {
        **{steps: path for steps, path in numbered.items() if steps < entry.steps},
        **{steps: file for steps, file in named.items() if (run.path / file.path).exists()},
        entry.steps: entry.state,
    }


def _numbered(folder: Path, suffix: str) -> dict[int, Path]:
    pattern = re.compile(rf"{re.escape(folder.name)}-(\d+){re.escape(suffix)}")
    return {int(m[1]): path for path in folder.glob("*") if (m := pattern.fullmatch(path.name))}


def _read(run: RunFolder, file: FileRef | Path, steps: int) -> bytes:
    try:
        return run.read(file) if isinstance(file, Path) else file.read(run)
    except (OSError, ValueError) as error:
        raise UsageError(
            f"The policy of step {steps} in {run} cannot be read: {error}. Name another step."
        ) from error
