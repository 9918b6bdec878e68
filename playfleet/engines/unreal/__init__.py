"""Unreal's Learning Agents, 5.5 to 5.8. Each part is imported when it is first used."""

from __future__ import annotations

from typing import TYPE_CHECKING, NoReturn

from playfleet.core.errors import UsageError
from playfleet.engines.unreal.builds import Packaged

if TYPE_CHECKING:
    from pathlib import Path

    from playfleet.core.policy import Weights
    from playfleet.engines import ExternalActing
    from playfleet.engines.launch import Launch
    from playfleet.engines.unreal.collector import UnrealCollector
    from playfleet.engines.unreal.game import UnrealGame
    from playfleet.settings.schema import RunSettings


class Unreal(Packaged):
    samples_actions = True
    uses = ("transport", "listen_host", "base_port", "no_graphics", "no_graphics_monitor")

    def check(self, settings: RunSettings) -> None:
        from playfleet.engines.unreal.refusals import check

        check(settings)

    def collector(self, index: int, serial: int) -> UnrealCollector:
        from playfleet.engines.unreal.collector import UnrealCollector

        return UnrealCollector(index, serial)

    def connect(self, launch: Launch) -> UnrealGame:
        from playfleet.engines.unreal.game import UnrealGame

        return UnrealGame(launch)

    def model_files(self, weights: Weights) -> dict[str, bytes]:
        from playfleet.engines.unreal.model import model_files

        return model_files(weights)

    def read_model(self, path: Path) -> bytes | None:
        from playfleet.engines.unreal.model import read_model

        return read_model(path)

    def start(self, launch: Launch) -> NoReturn:
        raise UsageError(
            "A game with Learning Agents picks its own actions, so playfleet can neither play it "
            "at random nor replay it. To try it out, train it with a small --max-steps."
        )


UNREAL: ExternalActing = Unreal()
