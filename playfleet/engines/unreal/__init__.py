"""Unreal's Learning Agents, 5.5 to 5.8. Each part is imported when it is first used."""

from __future__ import annotations

from typing import TYPE_CHECKING, NoReturn

from playfleet.core.errors import UsageError
from playfleet.engines.builds.unreal_package import UnrealPackageKind, package_root

if TYPE_CHECKING:
    from collections.abc import Mapping
    from pathlib import Path

    from playfleet.core.policy import ReferenceOutputs, Weights
    from playfleet.engines.launch import Launch
    from playfleet.engines.unreal.collector import UnrealCollector
    from playfleet.engines.unreal.game import UnrealGame
    from playfleet.settings.schema import RunSettings


class Unreal(UnrealPackageKind):
    """The engine for Learning Agents, whose games run the policy themselves and send batches."""

    runs_policy = True
    reports_own_faults = True
    editor_port = 48491
    samples_actions = True
    uses = ("transport", "listen_host", "base_port", "no_graphics", "no_graphics_monitor")

    def check_settings(self, settings: RunSettings) -> None:
        """Raise UsageError for an algorithm or a feature that the protocol cannot carry."""
        from playfleet.engines.unreal.refusals import check

        check(settings)

    def connects_by_port(self, settings: RunSettings) -> bool:
        """Whether the transport is a socket, and not shared memory."""
        return settings.fleet_settings.transport != "shm"

    def is_implied_by(self, settings: RunSettings) -> bool:
        """Whether the user chose a `transport`, which no other engine has."""
        return "transport" in settings.fleet_settings.model_fields_set

    def recognizes_build(self, path: Path) -> bool:
        """Recognize any Unreal package. Schola is asked first."""
        return package_root(path) is not None

    def make_collector(self, index: int, serial: int, seed: list[int]) -> UnrealCollector:
        """Make the collector that receives whole batches, and sends weights back."""
        from playfleet.engines.unreal.collector import UnrealCollector

        return UnrealCollector(index, serial)

    def start_for_training(self, launch: Launch) -> UnrealGame:
        """Open the transport, and launch the game unless it is played in the editor."""
        from playfleet.engines.unreal.game import UnrealGame

        return UnrealGame(launch, launch.port(self.editor_port))

    def model_files(
        self, weights: Weights, probe: ReferenceOutputs, metadata: Mapping[str, str]
    ) -> dict[str, bytes]:
        """Return the four snapshots: policy, critic, encoder and decoder."""
        from playfleet.engines.unreal.model import model_files

        return model_files(weights)

    def loaded_by(self, weights: Weights) -> str:
        """Name the engine. A snapshot fits only the networks that the game itself has made."""
        return "Unreal's Learning Agents 5.5 to 5.8, in the game that it was trained with"

    def read_model(self, path: Path) -> bytes | None:
        """Read four snapshots, given one of them or their folder."""
        from playfleet.engines.unreal.model import read_model

        return read_model(path)

    def start(self, launch: Launch) -> NoReturn:
        """Raise UsageError: such a game cannot be stepped, as `doctor` and `replay` would."""
        raise UsageError(
            "A game with Learning Agents picks its own actions, so playfleet can neither play it "
            "at random nor replay it. To try it out, train it with a small --max-steps."
        )


UNREAL = Unreal()
