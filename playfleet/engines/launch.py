"""The order to start one life of one engine."""

from dataclasses import dataclass
from pathlib import Path

from playfleet.core.engine import Parameters
from playfleet.settings.schema import RunSettings


@dataclass(frozen=True, slots=True)
class Launch:
    settings: RunSettings
    index: int  # which of the fleet's engines
    seed: int
    log_dir: Path  # on the machine that runs the engine
    parameters: Parameters  # they reach the game before its first episode

    @property
    def by_hand(self) -> bool:
        """Nothing is launched: someone presses Play in an editor."""
        return self.settings.env_settings.env_path is None

    @property
    def draws(self) -> bool:
        engine = self.settings.engine_settings
        return not (engine.no_graphics or (engine.no_graphics_monitor and self.index > 0))

    def port(self, of_the_editor: int) -> int:
        """0 stands for any free one."""
        if (fixed := self.settings.fixed_port) is not None:
            return fixed + self.index
        return of_the_editor if self.by_hand else 0
