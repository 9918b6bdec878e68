"""`playfleet replay`: sends an incident's actions to a new launch of the game."""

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
from playfleet.engines.diagnostics.action_log import ActionLog, checksum, read_action_log
from playfleet.engines.launch import Launch, editor_port_hint
from playfleet.engines.support.guard import start_engine

Say = Callable[[str], None]


def replay(incident_dir: Path, *, env_path: str | None, editor: bool, say: Say) -> bool:
    """Replay an incident, and return whether its fault happened again.

    `env_path` replaces the build that had the fault. `say` prints the progress.
    """
    action_log = read_action_log(incident_dir)
    with Scratch() as logs:
        launch = _launch(action_log, env_path, editor, logs)
        env = launch.settings.env_settings
        say(f"The incident: {action_log.message}")
        if action_log.is_truncated:
            say(f"Its record was cut by its size limit, after {action_log.kept:,} exchanges.")
        game = f"the Editor: press Play.{editor_port_hint(launch.settings)}"
        if env.env_path is not None:
            game = shlex.join([env.env_path, *(env.env_args or ())])
        say(f"Replaying {action_log.kept:,} exchanges with seed {launch.seed} to {game}")
        try:
            return _play(launch, _ReplayHandler(action_log, say), action_log, say)
        except (
            NeedsRestart
        ):  # the original game was not restarted, so it never got these parameters
            say("The game takes parameters only at launch. Starting again, without the later ones.")
            return _play(
                launch, _ReplayHandler(action_log, say, sends_parameters=False), action_log, say
            )


class _ReplayHandler:
    """A handler that answers from the log for as long as the game's requests fit it."""

    def __init__(self, action_log: ActionLog, say: Say, sends_parameters: bool = True) -> None:
        self._entries, self._say, self._sends_parameters = (
            action_log.entries(),
            say,
            sends_parameters,
        )
        self._answer = Answer([])
        self.answered = 0
        self.diverged = self.finished = False

    def observe(self, exchange: Exchange) -> bool:
        entry = next(self._entries, None)
        if entry is None:
            self.finished = True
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
            self.diverged = self.finished = True
            self._say(f"The recorded actions do not fit the agents that ask at {place}.")
        self._answer = entry.answer
        if not self._sends_parameters:
            self._answer.parameters = None
        return not self.finished

    def act(self) -> Answer:
        self.answered += 1
        return self._answer


def _launch(action_log: ActionLog, env_path: str | None, editor: bool, logs: Path) -> Launch:
    settings = action_log.settings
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
    index = 0 if build is None else action_log.index
    return Launch(settings, index, action_log.seed, logs, action_log.parameters)


def _play(launch: Launch, handler: _ReplayHandler, action_log: ActionLog, say: Say) -> bool:
    try:
        engine = start_engine(launch)
    except EngineGone as gone:
        raise PlayfleetError(str(gone)) from None
    with closing(engine):
        return _follow(engine, handler, action_log, say)


def _follow(engine: Engine, handler: _ReplayHandler, action_log: ActionLog, say: Say) -> bool:
    try:
        while not handler.finished:
            engine.play(handler, 0.25)
            silent = engine.status().state == EngineState.SILENT
            if silent and not _wait_for_editor(engine, handler, say):
                return action_log.kind == Kind.ENGINE_HANG
    except EngineGone as gone:
        if gone.incident is None:
            say(f"The game was stopped after {handler.answered:,} exchanges.")
            return False
        return _report_incident(gone.incident, handler, action_log, say)
    if not handler.diverged:
        say(f"The game matched the record for all {handler.answered:,} exchanges.")
    if handler.answered < action_log.answers:
        say(
            f"The replay ends {action_log.answers - handler.answered:,} exchanges before the fault."
        )
    else:
        say("The fault did not come again: the game went on.")
    return False


def _report_incident(
    incident: Incident, handler: _ReplayHandler, action_log: ActionLog, say: Say
) -> bool:
    again = incident.kind == action_log.kind
    place = "at the same exchange"
    if handler.answered != action_log.answers:
        place = f"after {handler.answered:,} exchanges, not {action_log.answers:,}"
    verdict = f"It came again, {place}" if again else "Another fault came"
    say(f"{verdict}: {incident.message}")
    log = incident.evidence.get("log.txt") or incident.evidence.get("output.txt")
    if log:
        say("\n  ".join(["Its log ends:", *log.decode(errors="replace").splitlines()[-10:]]))
    if (pid := incident.evidence.get("pid.txt")) and _on_terminal():
        _hold_for_debugger(int(pid), say)
    return again


def _wait_for_editor(engine: Engine, handler: _ReplayHandler, say: Say) -> bool:
    """On a terminal, wait for a silent Editor, which may only be at a breakpoint.

    Returns whether it went on.
    """
    say(f"The Editor has gone silent after {handler.answered:,} exchanges.")
    if _on_terminal():
        with suppress(KeyboardInterrupt):
            say("The replay goes on when it does. Press Ctrl-C when you are done.")
            while engine.status().state == EngineState.SILENT:
                engine.play(handler, 0.25)
            return True
    return False


def _hold_for_debugger(pid: int, say: Say) -> None:
    with suppress(KeyboardInterrupt):
        say(f"The frozen game is process {pid}. Attach a debugger; Ctrl-C here ends the game.")
        while True:
            time.sleep(1)


def _on_terminal() -> bool:
    return sys.stdin is not None and sys.stdin.isatty()
