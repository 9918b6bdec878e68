"""Everything that an engine needs to launch its game once."""

from dataclasses import dataclass
from pathlib import Path

from playfleet.core.engine import Parameters
from playfleet.engines import engine_kind
from playfleet.settings.schema import RunSettings


@dataclass(frozen=True, slots=True)
class Launch:
    """The arguments of `EngineKind.start`. Each restart of a game gets a new one."""

    settings: RunSettings
    index: int  # which of the fleet's engines
    seed: int
    log_dir: Path  # on the machine that runs the engine
    parameters: Parameters  # they reach the game before its first episode
    watched: bool = False  # a person looks on, so it runs at real speed and sends any pictures

    @property
    def by_hand(self) -> bool:
        """Whether the user starts the game, by pressing Play in an editor."""
        return self.settings.env_settings.env_path is None

    @property
    def draws(self) -> bool:
        """Whether this game should render, given --no-graphics and --no-graphics-monitor."""
        engine = self.settings.engine_settings
        return not (engine.no_graphics or (engine.no_graphics_monitor and self.index > 0))

    def port(self, of_the_editor: int) -> int:
        """Return the port to use, given the editor's usual one. 0 means any free port."""
        if self.by_hand:
            return _moved_editor_port(self.settings) or of_the_editor
        fixed = self.settings.fixed_port
        return 0 if fixed is None else fixed + self.index


def editor_port_hint(settings: RunSettings) -> str:
    """Return a sentence that names the editor's port, to follow a request to press Play.

    An editor that uses another port never connects, and nothing else would show why.
    """
    kind = engine_kind(settings.fleet_settings.engine)
    port = _moved_editor_port(settings) or kind.editor_port
    if port is None or not kind.connects_by_port(settings):
        return ""
    if settings.fixed_port in (None, port):
        return f" It must use port {port}."
    return f" It must use port {port}: base_port is for builds, and only --base-port moves this."


def _moved_editor_port(settings: RunSettings) -> int | None:
    """Return the port that --base-port gives. As in ML-Agents, a config's is for builds."""
    return settings.fixed_port if settings.fleet_settings.fixed_ports else None
