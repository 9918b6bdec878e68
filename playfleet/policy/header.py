"""A checkpoint's header. It is read without torch, so that it can be checked before a run."""

import pickle
import zipfile
from typing import IO, Annotated, Any

from pydantic import BaseModel, ConfigDict, Field

from playfleet.core.errors import UsageError
from playfleet.core.policy import Squash
from playfleet.core.specs import BehaviorSpec
from playfleet.settings.behavior import BehaviorSettings, NetworkSettings

FORMAT_VERSION = 3
MAX_FILE_BYTES = 4 * 2**30
_MAX_OUTLINE_BYTES = 2**24  # it holds the tensors' names and shapes, and none of their values

_Counter = Annotated[int, Field(ge=0, lt=2**63)]


class Header(BaseModel):
    """The game, the network and the counts that a checkpoint's tensors belong to."""

    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")

    spec: BehaviorSpec
    trainer_type: str
    network: NetworkSettings
    shared_critic: bool
    squash: Squash
    steps: _Counter
    updates: _Counter
    columns: dict[str, dict[str, int]]  # a weight's name -> what its columns read, as in Dense
    normalized_critics: bool = False  # see `Model`
    target_networks: bool = True  # of SAC's critics
    reuse: float | None = Field(None, gt=0, allow_inf_nan=False)  # what a resume takes `auto` for

    @classmethod
    def of(cls, content: dict[str, Any], source: str) -> "Header":
        """Parse the header from a file's content, or from its `outline`."""
        try:
            return cls.model_validate_json(content["header"])
        except (KeyError, ValueError, TypeError) as error:
            raise damaged(source, "its description of itself is missing or invalid") from error

    def check_resumable_with(self, settings: BehaviorSettings) -> None:
        """Raise UsageError if the settings ask for a network that these weights do not fit."""
        shared_critic = getattr(settings.hyperparameters, "shared_critic", False)
        old = self._structural_settings(self.trainer_type, self.shared_critic, self.network)
        new = self._structural_settings(
            settings.trainer_type, shared_critic, settings.network_settings
        )
        old["target_networks"] = self.target_networks
        new["target_networks"] = getattr(settings.hyperparameters, "target_networks", True)
        if changes := [f"{key}: {old[key]} -> {new[key]}" for key in old if old[key] != new[key]]:
            raise UsageError(
                f"{self.spec.name} cannot be resumed with another network ({'; '.join(changes)}). "
                "Undo that, or start a new run with --initialize-from, which takes what fits."
            )

    def _structural_settings(
        self, trainer: str, shared_critic: bool, network: NetworkSettings
    ) -> dict[str, Any]:
        """Return the settings that a resume cannot change."""
        if not self.spec.uses_network_settings:
            network = NetworkSettings()  # they have no effect, so a change does not count
        sensors = self.spec.sensors
        has_image, has_goal = any(len(s.shape) == 3 for s in sensors), any(s.goal for s in sensors)
        return {
            "trainer_type": trainer,
            "shared_critic": shared_critic,
            "normalize": network.normalize,
            "hidden_units": network.hidden_units,
            "num_layers": max(network.num_layers, 1),
            "memory_size": network.memory.memory_size if network.memory else 0,
            "vis_encode_type": network.vis_encode_type if has_image else None,
            "goal_conditioning_type": network.goal_conditioning_type if has_goal else None,
        }


def outline(file: IO[bytes], source: str) -> dict[str, Any]:
    """Read a checkpoint of playfleet or mlagents-learn, without its tensors' values.

    Any other file raises UsageError, after little of it has been read.
    """
    try:
        with zipfile.ZipFile(file) as archive:
            (entry,) = (e for e in archive.infolist() if e.filename.endswith("/data.pkl"))
            if entry.file_size > _MAX_OUTLINE_BYTES or archive.testzip():  # torch ignores checksums
                raise zipfile.BadZipFile
            content = _OutlineUnpickler(archive.open(entry)).load()
    except Exception as error:  # damage surfaces as almost any type
        raise damaged(source, "it is cut short, altered, or another kind of file") from error
    if not isinstance(content, dict) or not (
        is_from_mlagents(content) or "format_version" in content
    ):
        raise damaged(source, "it was not written by playfleet")
    if (version := content.get("format_version", 1)) not in range(1, FORMAT_VERSION + 1):
        raise UsageError(
            f"{source} has checkpoint format {version}, and this playfleet reads up to "
            f"{FORMAT_VERSION}. Upgrade playfleet."
        )
    return content


def is_from_mlagents(content: dict[str, Any]) -> bool:
    """Return whether a loaded file has the keys that mlagents-learn writes."""
    return {"Policy", "global_step"} <= content.keys()


def check_size(size: int, source: str) -> None:
    """Raise UsageError for a file that is too large to be a checkpoint."""
    if size > MAX_FILE_BYTES:
        found = f"it has {size / 2**30:,.1f} GB, and a checkpoint at most {MAX_FILE_BYTES >> 30}"
        raise damaged(source, found)


def damaged(source: str, finding: str) -> UsageError:
    """Make the error for a checkpoint that cannot be loaded."""
    return UsageError(f"{source} cannot be loaded: {finding}. Use another checkpoint.")


class _Placeholder(dict[Any, Any]):
    def __init__(self, *_: object) -> None:
        """Stands for whatever class or function the file names, so none of them runs."""


class _OutlineUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> type:
        return _Placeholder

    def persistent_load(self, storage: object) -> None:
        """A tensor's values are left where they are."""
