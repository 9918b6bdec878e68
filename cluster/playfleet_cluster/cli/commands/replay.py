"""`playfleet replay`."""

from pathlib import Path

from playfleet.engines.diagnostics import replay as replaying


def replay(incident: Path, env_path: str | None, editor: bool) -> int:
    """Whether or not the fault comes again, the replay has done its job."""
    replaying.replay(incident, env_path=env_path, editor=editor, say=_say)
    return 0


def _say(line: str) -> None:
    print(line, flush=True)
