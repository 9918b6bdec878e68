"""Monitors one launch of a game for crashes and timeouts, and gathers an incident's evidence."""

import shlex
import time
from collections import deque
from typing import NoReturn

from playfleet.core.engine import Answer, EngineGone, EngineState, EngineStatus, Exchange
from playfleet.core.incident import Incident, Kind
from playfleet.engines.diagnostics import action_log, evidence
from playfleet.engines.launch import Launch
from playfleet.engines.process import GameProcess, Usage
from playfleet.system import describe_exit

_MAX_CHECK_GAP = 0.5  # seconds; a longer gap means that we were suspended, or not playing
_USAGE_INTERVAL = 2.0
_MIN_SPINNING_SHARE = 0.1  # of a core; low, because a crowded machine gives a busy loop little more
_QUITTING_SECONDS = 5.0


class Watch:
    """Detects that a game has crashed or hung.

    The thread that talks to the game reports to `connected`, `heard` and `answered`. The thread
    that plays calls `check`, which raises. Only time spent waiting for the game counts toward a
    timeout.
    """

    def __init__(self, launch: Launch, process: GameProcess | None, start_hint: str) -> None:
        """`process` is None if we launched none. `start_hint` is advice if it never connects."""
        self._launch, self._process, self._start_hint = launch, process, start_hint
        self._hang_timeout = launch.settings.hang_timeout
        self._action_log = action_log.ActionLogWriter(launch)
        self._recent: deque[evidence.RecentExchange] = deque(maxlen=5)
        self._exchanges = 0
        self._connected = self._playing = self._frozen = self._down = False
        self._awaiting_game = True
        self._started = self._wait_began = self._checked = time.monotonic()
        self._waited = 0.0
        self._halfway: tuple[float, Usage] | None = None  # time and usage at half the timeout
        self._usage, self._usage_due = Usage(), 0.0
        self._memory = evidence.MemoryHistory()
        if process is not None:
            self._measure(process)  # a game may crash before the first check

    @property
    def playing(self) -> bool:
        """Whether the game has asked for a decision."""
        return self._playing

    @property
    def down(self) -> bool:
        """Whether the game has failed, been stopped or been closed."""
        return self._down

    def connected(self) -> None:
        """Note that the game has connected, which restarts the start-up timeout."""
        self._connected, self._waited, self._wait_began = True, 0.0, time.monotonic()

    def heard(self, exchange: Exchange) -> None:
        """Note an exchange from the game. The timeout pauses until it is answered."""
        self._awaiting_game, self._wait_began = False, time.monotonic()
        self._exchanges += 1
        self._recent.append(evidence.RecentExchange(self._exchanges, time.time(), exchange))
        if self._playing or any(reports.deciding for reports in exchange.reports):
            self._playing, self._waited = True, 0.0

    def answered(self, answer: Answer) -> None:
        """Note the answer to the last exchange, and add it to the action log."""
        last = self._recent[-1]
        last.answer = answer
        self._action_log.add(last.exchange, answer)
        self._wait_began, self._awaiting_game = time.monotonic(), True

    def check(self) -> None:
        """Raise EngineGone if the game has exited or timed out. An editor never times out."""
        now = time.monotonic()
        if self._awaiting_game:
            self._waited += min(now - self._checked, now - self._wait_began, _MAX_CHECK_GAP)
        self._checked = now
        if self._process is None:
            if not self._launch.by_hand and self._waited >= self._timeout and self._awaiting_game:
                self._timed_out()
            return
        if (code := self._process.exit_code()) is not None:
            self._exited(describe_exit(code))
        self._measure(self._process)
        if self._waited < self._timeout / 2:
            self._halfway = None
        elif self._halfway is None:
            self._halfway = now, self._process.usage()
        elif self._waited >= self._timeout and self._awaiting_game:
            self._froze(self._process, *self._halfway)

    def said_goodbye(self, cause: str = "") -> NoReturn:
        """Raise EngineGone for a game that has disconnected. For an editor it is no incident."""
        if self._process is not None:
            code = self._process.exit_code(wait=1.0)
            self._exited(describe_exit(code) if code else "quit by itself", cause)
        if not self._launch.by_hand:
            self._exited("hung up", cause)
        self._down = True
        raise EngineGone

    def fail(self, kind: Kind, predicate: str, stack_of: int | None = None) -> NoReturn:
        """Raise EngineGone with an `incident`."""
        raise EngineGone(self.incident(kind, predicate, stack_of))

    def incident(self, kind: Kind, predicate: str, stack_of: int | None = None) -> Incident:
        """Mark the game as down, and make the incident `Engine N <predicate>` with evidence.

        `stack_of` is the id of a process whose native stack should be captured.
        """
        self._down = True
        message = f"Engine {self._launch.index} {predicate}"
        files = {
            "diagnosis.txt": self._diagnosis(message),
            "exchanges.txt": evidence.describe_exchanges(list(self._recent)),
            action_log.FILE_NAME: self._action_log.contents(kind, message),
        }
        if self._process is not None:
            files["memory.csv"] = self._memory.table()
            files["log.txt"] = self._process.end_of(self._process.log)
            files["output.txt"] = self._process.end_of(self._process.output)
        if stack_of is not None:
            files["pid.txt"] = f"{stack_of}\n".encode()
            files["stack.txt"] = evidence.native_stack(stack_of)
        return Incident(kind, message, {name: data for name, data in files.items() if data})

    def status(self, notices: list[str]) -> EngineStatus:
        """Return the game's state and memory use, with these notices."""
        process = self._process
        if self._down or (process is not None and process.exit_code() is not None):
            return EngineStatus(EngineState.DOWN, notices=notices)
        state = EngineState.PLAYING if self._playing else EngineState.STARTING
        if process is not None:
            self._measure(process)
            memory, log_bytes = self._usage.memory, process.unbounded_bytes
            return EngineStatus(state, process.pid, memory, notices, log_bytes)
        if not self._launch.by_hand:
            return EngineStatus(state, notices=notices)
        if not self._connected:
            state = EngineState.AWAITED
        elif self._waited >= self._hang_timeout:
            state = EngineState.SILENT
        return EngineStatus(state, notices=notices)

    def close(self) -> None:
        """End the process, after the game has been asked to quit.

        A game that is playing gets a few seconds to quit by itself. Any other is killed at once.
        """
        self._down = True
        self._action_log.close()
        if self._process is not None:
            self._process.end(_QUITTING_SECONDS if self._playing and not self._frozen else 0.0)

    @property
    def _timeout(self) -> float:
        to_start = self._launch.settings.env_settings.timeout_wait
        return self._hang_timeout if self._playing else to_start

    def _measure(self, process: GameProcess) -> None:
        now = time.monotonic()
        if now >= self._usage_due:
            age = now - self._started
            self._usage = process.usage(routine=True)
            self._usage_due = now + min(age, _USAGE_INTERVAL)
            if self._usage.memory:
                self._memory.add(age, self._usage.memory)

    def _exited(self, how: str, cause: str = "") -> NoReturn:
        process = self._process
        if self._launch.watched and self._playing and process and process.exit_code() == 0:
            self._down = True
            raise EngineGone  # its window was closed
        clue = f": {cause.rstrip('.')}" if cause else ""
        output = process.end_of(process.output) if process else b""
        if process and process.exit_code() and (raised := evidence.last_exception(output)):
            clue = f"; the last exception in its output was '{raised}'"
        if self._playing:
            self.fail(Kind.ENGINE_CRASH, f"{how} after {self._exchanges:,} exchanges{clue}.")
        stage = "asked for a decision" if self._connected else "connected"
        if not clue and (last_output := evidence.last_line(output)):
            clue = f"; its last output was '{last_output}'"
        self.fail(Kind.ENGINE_START, f"{how} at start-up, before it {stage}{clue}.")

    def _froze(self, process: GameProcess, then: float, before: Usage) -> NoReturn:
        self._frozen = True
        usage = process.usage()
        share = (usage.cpu_seconds - before.cpu_seconds) / max(time.monotonic() - then, 1e-3)
        doing = (
            f"{'spinning' if share >= _MIN_SPINNING_SHARE else 'blocked'} ({share:.0%} of a core)"
        )
        self._timed_out("suspended" if usage.suspended else doing, usage.largest)

    def _timed_out(self, doing: str = "", stack_of: int | None = None) -> NoReturn:
        limit, state = f"{self._timeout:g} s", f", and was {doing}" if doing else ""
        if self._playing:
            silence = f"sent nothing for {limit} after our answer to exchange {self._exchanges:,}"
            self.fail(Kind.ENGINE_HANG, f"{silence}{state}.", stack_of)
        if self._connected:
            fault = f"connected but asked for no decision within {limit}{state}"
            hint = "check that the scene has an active agent that is set to train"
        else:
            fault, hint = f"did not connect within {limit}{state}", self._start_hint
        remedy = f"{hint}, or raise --timeout-wait" if hint else "raise --timeout-wait"
        self.fail(Kind.ENGINE_START, f"{fault}: {remedy}.", stack_of)

    def _diagnosis(self, message: str) -> bytes:
        now = time.monotonic()
        waiting = "playfleet, for the game" if self._awaiting_game else "the game, for playfleet"
        waited = now - self._wait_began
        since = evidence.timestamp(time.time() - waited)
        facts = {
            "Waiting": f"{waiting}, since {since} ({waited:.2f} s)",
            "Uptime": f"{now - self._started:.1f} s, {self._exchanges:,} exchanges",
            "Seed": str(self._launch.seed),
        }
        if self._process is not None:
            code = self._process.exit_code()
            outcome = "was still running" if code is None else describe_exit(code)
            facts["Process"] = f"{self._process.pid}, which {outcome}"
            facts["Last measured"] = (
                f"{self._usage.memory / 1e6:.0f} MB, {self._usage.cpu_seconds:.1f} s of CPU"
            )
            facts["Command"] = shlex.join(self._process.command)
        lines = [message, "", *(f"{name}: {fact}" for name, fact in facts.items()), ""]
        return "\n".join(lines).encode(errors="replace")
