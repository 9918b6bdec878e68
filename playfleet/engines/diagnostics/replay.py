"""Playing an incident's record to a new life of the game, to meet the fault again."""

import shlex
import sys
import time
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path

from playfleet.core.engine import Answer, Engine, EngineGone, EngineState, Exchange, NeedsRestart
from playfleet.core.errors import PlayfleetError, UsageError
from playfleet.core.incident import Incident, Kind
from playfleet.core.scratch import Scratch
from playfleet.engines import engine_kind
from playfleet.engines.diagnostics.action_log import ActionLog, checksum, read_record
from playfleet.engines.launch import Launch, name_editor_port
from playfleet.engines.support.guard import start_engine

Say = Callable[[str], None]


def replay(incident_dir: Path, *, env_path: str | None, editor: bool, say: Say) -> bool:
    """Whether the recorded fault came again. `env_path` replaces the build that had it."""
    record = read_record(incident_dir)
    with Scratch() as logs:
        launch = _launch(record, env_path, editor, logs)
        env = launch.settings.env_settings
        say(f"The incident: {record.message}")
        if record.cut:
            say(f"Its record was cut by its size limit, after {record.kept:,} exchanges.")
        game = f"the Editor: press Play.{name_editor_port(launch.settings)}"
        if env.env_path is not None:
            game = shlex.join([env.env_path, *(env.env_args or ())])
        say(f"Replaying {record.kept:,} exchanges with seed {launch.seed} to {game}")
        try:
            return _play(launch, _Script(record, say), record, say)
        except NeedsRestart:  # the recorded life went on, so the game never got those parameters
            say("The game takes parameters only at launch. Starting again, without the later ones.")
            return _play(launch, _Script(record, say, sends_parameters=False), record, say)


class _Script:
    """A driver that answers from the record for as long as the game's requests fit it."""

    def __init__(self, record: ActionLog, say: Say, sends_parameters: bool = True) -> None:
        self._entries, self._say, self._sends_parameters = record.entries(), say, sends_parameters
        self._answer = Answer([])
        self.answered = 0
        self.diverged = self.over = False

    def observe(self, exchange: Exchange) -> bool:
        entry = next(self._entries, None)
        if entry is None:
            self.over = True
            return False
        place = f"exchange {self.answered + 1:,}"
        asked = [
            (len(reports.ids), reports.spec.actions.continuous, len(reports.spec.actions.branches))
            for reports in exchange.reports
            if reports.deciding
        ]
        recorded = [(*a.continuous.shape, a.discrete.shape[1]) for a in entry.answer.actions]
        if not self.diverged and checksum(exchange) != entry.checksum:
            self.diverged = True
            self._say(f"The game diverged at {place}: its observations or rewards differ.")
        if asked != recorded and not entry.answer.reset:
            self.diverged = self.over = True
            self._say(f"The recorded actions do not fit the agents that ask at {place}.")
        self._answer = entry.answer
        if not self._sends_parameters:
            self._answer.parameters = None
        return not self.over

    def act(self) -> Answer:
        self.answered += 1
        return self._answer


def _launch(record: ActionLog, env_path: str | None, editor: bool, logs: Path) -> Launch:
    settings = record.settings
    if editor and env_path:
        raise UsageError("A replay goes to a build or to the Editor. Give --env or --editor.")
    build = None if editor else env_path or settings.env_settings.env_path
    if build is not None:
        build = str(engine_kind(settings.fleet_settings.engine).find_build(build))
    env = settings.env_settings.model_dump() | {"env_path": build, "num_envs": 1}
    fleet = settings.fleet_settings.model_dump()
    if settings.env_settings.env_path is not None or build is not None:
        del env["base_port"], fleet["fixed_ports"]  # the run may still have those ports
    settings = settings.model_validate(
        settings.model_dump() | {"env_settings": env, "fleet_settings": fleet}
    )
    index = 0 if build is None else record.index
    return Launch(settings, index, record.seed, logs, record.parameters)


def _play(launch: Launch, script: _Script, record: ActionLog, say: Say) -> bool:
    try:
        engine = start_engine(launch)
    except EngineGone as gone:
        raise PlayfleetError(str(gone)) from None
    with closing(engine):
        return _follow(engine, script, record, say)


def _follow(engine: Engine, script: _Script, record: ActionLog, say: Say) -> bool:
    try:
        while not script.over:
            engine.play(script, 0.25)
            silent = engine.status().state == EngineState.SILENT
            if silent and not _outlasts_silence(engine, script, say):
                return record.kind == Kind.ENGINE_HANG
    except EngineGone as gone:
        if gone.incident is None:
            say(f"The game was stopped after {script.answered:,} exchanges.")
            return False
        return _met(gone.incident, script, record, say)
    if not script.diverged:
        say(f"The game matched the record for all {script.answered:,} exchanges.")
    if script.answered < record.answers:
        say(f"The replay ends {record.answers - script.answered:,} exchanges before the fault.")
    else:
        say("The fault did not come again: the game went on.")
    return False


def _met(incident: Incident, script: _Script, record: ActionLog, say: Say) -> bool:
    again = incident.kind == record.kind
    place = "at the same exchange"
    if script.answered != record.answers:
        place = f"after {script.answered:,} exchanges, not {record.answers:,}"
    say(f"{f'It came again, {place}' if again else 'Another fault came'}: {incident.message}")
    log = incident.evidence.get("log.txt") or incident.evidence.get("output.txt")
    if log:
        say("\n  ".join(["Its log ends:", *log.decode(errors="replace").splitlines()[-10:]]))
    if (pid := incident.evidence.get("pid.txt")) and _on_terminal():
        _hold(int(pid), say)
    return again


def _outlasts_silence(engine: Engine, script: _Script, say: Say) -> bool:
    """An Editor that is silent may only be at a breakpoint, so on a terminal we wait for it."""
    say(f"The Editor has gone silent after {script.answered:,} exchanges.")
    if _on_terminal():
        with suppress(KeyboardInterrupt):
            say("The replay goes on when it does. Press Ctrl-C when you are done.")
            while engine.status().state == EngineState.SILENT:
                engine.play(script, 0.25)
            return True
    return False


def _hold(pid: int, say: Say) -> None:
    with suppress(KeyboardInterrupt):
        say(f"The frozen game is process {pid}. Attach a debugger; Ctrl-C here ends the game.")
        while True:
            time.sleep(1)


def _on_terminal() -> bool:
    return sys.stdin is not None and sys.stdin.isatty()
