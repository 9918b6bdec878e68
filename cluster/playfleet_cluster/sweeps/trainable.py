"""A trial as Tune sees it: the `train` command, in a process beside the sweep's own."""

import json
import math
import os
import subprocess
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any

from ray import tune

from playfleet.comparison import history
from playfleet.runs.opening import open_run
from playfleet.settings import credentials
from playfleet_cluster.jobs.bundle import as_config
from playfleet_cluster.runtime.child_python import main_arguments
from playfleet_cluster.runtime.local_head import RUN_TAG_VARIABLE
from playfleet_cluster.sweeps.handover import Ticket
from playfleet_cluster.sweeps.plan import Trial

QUARTERS = (1, 2)  # of the steps, at which a trial may be stopped
POLL_SECONDS = 1.0
LESSON_BONUS = 1e9  # Tune ranks by one number, and a later lesson beats any score


@dataclass(frozen=True, slots=True)
class TrialContext:
    """What all trials share. Ray's workers have neither the user's folder nor environment.

    The environment and the settings may hold credentials, so Ray is given only a ticket for this.
    """

    trials: Sequence[Trial]
    judged: bool  # at each of QUARTERS
    metric: str | None
    folder: Path
    environment: Mapping[str, str]
    scratch: Path  # which only this user can read


class Training(tune.Trainable):
    def setup(self, config: dict[str, int], ticket: Ticket[TrialContext]) -> None:  # type: ignore[override]
        errand = ticket.redeem()
        os.chdir(errand.folder)  # the settings may hold relative paths
        if errand.judged:  # this process then reads the run, perhaps with the user's AWS_ variables
            os.environ.update({k: v for k, v in errand.environment.items() if k[:4] != "RAY_"})
        self._trial, self._metric = errand.trials[config["number"]], errand.metric
        # Those that a resumed trial has passed were judged then.
        self._quarters = [q for q in QUARTERS if errand.judged and not self._has_passed(q)]
        self._output = errand.scratch / f"{self.trial_id}.txt"
        settings = self._output.with_suffix(".yaml")
        settings.write_text(as_config(self._trial.settings), encoding="utf-8")
        command = [*main_arguments("playfleet_cluster.sweeps.trial_command"), str(settings)]
        command += ["--force" if self._trial.holds_the_earlier_run() else "--auto-resume"]
        mark = (
            {RUN_TAG_VARIABLE: os.environ[RUN_TAG_VARIABLE]}
            if RUN_TAG_VARIABLE in os.environ
            else {}
        )
        with self._output.open("wb") as output:
            self._process = subprocess.Popen(
                [sys.executable, *command],
                env={**errand.environment, **mark, "PYTHONIOENCODING": "utf-8"},
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=output,
            )
        assert self._process.stdin
        with suppress(OSError), self._process.stdin as flags:  # `step` reports an early death
            flags.write(json.dumps(credentials.as_flags(self._trial.settings)).encode())

    def step(self) -> dict[str, Any]:
        """Until the next quarter, or the end."""
        while True:
            code = self._process.poll()
            if self._quarters and (score := self._score(self._quarters[0])) is not None:
                return {"quarter": self._quarters.pop(0), "score": score}
            if code is not None:
                return {"done": True, "failure": self._failure(code) if code else ""}
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(POLL_SECONDS)

    def cleanup(self) -> None:
        """The sweep has let it save. One that is still alive was only just starting."""
        self._process.kill()
        self._process.wait()

    def _marks(self, quarter: int, behaviors: Mapping[str, object]) -> dict[str, int]:
        settings = self._trial.settings
        return {name: settings.behavior(name).max_steps * quarter // 4 for name in behaviors}

    def _has_passed(self, quarter: int) -> bool:
        if self._trial.holds_the_earlier_run():
            return False
        with open_run(self._trial.place) as run:
            summary = run.read_summary()
        behaviors = summary.behaviors if summary else {}
        marks = self._marks(quarter, behaviors)
        return bool(marks) and all(behaviors[name].steps >= mark for name, mark in marks.items())

    def _score(self, quarter: int) -> float | None:
        """At the very step, so that trials are judged alike whenever they are looked at."""
        if not self._has_passed(quarter):
            return None
        curves = history.read(self._trial.place, self._trial.name, self._metric).curves
        marks = self._marks(quarter, curves)
        if not marks or any(curves[name].reach < mark for name, mark in marks.items()):
            return None
        score = fmean(
            curves[name].score(mark) + LESSON_BONUS * curves[name].lesson(mark)
            for name, mark in marks.items()
        )
        return score if math.isfinite(score) else None

    def _failure(self, code: int) -> str:
        said = self._output.read_text(encoding="utf-8", errors="replace")
        _, found, message = f"\n{said}".rpartition("\nplayfleet: ")
        return message.strip() if found else f"Its process ended with {code}."
