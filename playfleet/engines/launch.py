"""The order to start one life of one engine."""

from dataclasses import dataclass
from pathlib import Path

from playfleet.core.engine import Parameters
from playfleet.engines import engine_kind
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
        if self.by_hand:
            return _moved_editor_port(self.settings) or of_the_editor
        fixed = self.settings.fixed_port
        return 0 if fixed is None else fixed + self.index


def name_editor_port(settings: RunSettings) -> str:
    """Sentences to add to a request to press Play. An editor on another port never connects."""
    kind = engine_kind(settings.fleet_settings.engine)
    port = _moved_editor_port(settings) or kind.editor_port
    if port is None or not kind.connects_by_port(settings):
        return ""
    if settings.fixed_port in (None, port):
        return f" It must use port {port}."
    return f" It must use port {port}: base_port is for builds, and only --base-port moves this."


def _moved_editor_port(settings: RunSettings) -> int | None:
    """Only --base-port moves it. As in ML-Agents, a file's `base_port` is meant for builds."""
    return settings.fixed_port if settings.fleet_settings.fixed_ports else None
