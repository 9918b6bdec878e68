"""A trial as Tune sees it: an actor that starts a training process and reports its scores."""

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
from playfleet.core.child_python import main_arguments
from playfleet.runs.opening import open_run
from playfleet.settings import credentials
from playfleet_cluster.jobs.bundle import as_config
from playfleet_cluster.runtime.local_head import RUN_TAG_VARIABLE
from playfleet_cluster.sweeps.handover import Ticket
from playfleet_cluster.sweeps.plan import Trial

QUARTERS = (1, 2)  # of the steps, at which a trial may be stopped
POLL_SECONDS = 1.0
LESSON_BONUS = 1e9  # Tune ranks by one number, and a later lesson beats any score


@dataclass(frozen=True, slots=True)
class TrialContext:
    """What all trials share, including the user's folder and environment, which actors lack.

    The environment and the settings may hold credentials, so Ray is given only a ticket for this.
    """

    trials: Sequence[Trial]
    early_stopping: bool  # whether trials report a score at each of QUARTERS
    metric: str | None
    folder: Path
    environment: Mapping[str, str]
    scratch: Path  # which only this user can read


class TrialTrainable(tune.Trainable):
    """Runs one trial in a subprocess. Each of Tune's iterations is a quarter or the end."""

    def setup(self, config: dict[str, int], ticket: Ticket[TrialContext]) -> None:  # type: ignore[override]
        """Write the trial's config, and start its process."""
        context = ticket.redeem()
        os.chdir(context.folder)  # the settings may hold relative paths
        if context.early_stopping:  # reading the run's scores may need the user's AWS_ variables
            os.environ.update({k: v for k, v in context.environment.items() if k[:4] != "RAY_"})
        self._trial, self._metric = context.trials[config["number"]], context.metric
        # A resumed trial does not report the quarters that it has already passed.
        self._quarters = [q for q in QUARTERS if context.early_stopping and not self._has_passed(q)]
        self._output = context.scratch / f"{self.trial_id}.txt"
        settings = self._output.with_suffix(".yaml")
        settings.write_text(as_config(self._trial.settings), encoding="utf-8")
        command = [*main_arguments("playfleet_cluster.sweeps.trial_command"), str(settings)]
        command += ["--force" if self._trial.holds_the_old_run() else "--auto-resume"]
        environment = {**context.environment, "PYTHONIOENCODING": "utf-8"}
        if RUN_TAG_VARIABLE in os.environ:  # so that the trial is killed along with the sweep's Ray
            environment[RUN_TAG_VARIABLE] = os.environ[RUN_TAG_VARIABLE]
        with self._output.open("wb") as output:
            self._process = subprocess.Popen(
                [sys.executable, *command],
                env=environment,
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=output,
            )
        assert self._process.stdin
        with suppress(OSError), self._process.stdin as flags:  # `step` reports an early death
            flags.write(json.dumps(credentials.as_flags(self._trial.settings)).encode())

    def step(self) -> dict[str, Any]:
        """Wait for the next quarter's score, or for the process to end."""
        while True:
            code = self._process.poll()
            if self._quarters and (score := self._score(self._quarters[0])) is not None:
                return {"quarter": self._quarters.pop(0), "score": score}
            if code is not None:
                return {"done": True, "failure": self._failure(code) if code else ""}
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(POLL_SECONDS)

    def cleanup(self) -> None:
        """Kill the process. The sweep has let it save, so one still alive was only starting."""
        self._process.kill()
        self._process.wait()

    def _milestones(self, quarter: int, behaviors: Mapping[str, object]) -> dict[str, int]:
        settings = self._trial.settings
        return {name: settings.behavior(name).max_steps * quarter // 4 for name in behaviors}

    def _has_passed(self, quarter: int) -> bool:
        if self._trial.holds_the_old_run():
            return False
        with open_run(self._trial.location) as run:
            summary = run.read_summary()
        behaviors = summary.behaviors if summary else {}
        milestones = self._milestones(quarter, behaviors)
        return bool(milestones) and all(
            behaviors[name].steps >= step for name, step in milestones.items()
        )

    def _score(self, quarter: int) -> float | None:
        """Return the score at exactly the quarter's step, so that timing does not affect it."""
        if not self._has_passed(quarter):
            return None
        curves = history.read(self._trial.location, self._trial.name, self._metric).curves
        milestones = self._milestones(quarter, curves)
        if not milestones or any(
            curves[name].last_step < step for name, step in milestones.items()
        ):
            return None
        score = fmean(
            curves[name].score(step) + LESSON_BONUS * curves[name].lesson(step)
            for name, step in milestones.items()
        )
        return score if math.isfinite(score) else None

    def _failure(self, code: int) -> str:
        output = self._output.read_text(encoding="utf-8", errors="replace")
        _, found, message = f"\n{output}".rpartition("\nplayfleet: ")
        return message.strip() if found else f"Its process ended with {code}."
