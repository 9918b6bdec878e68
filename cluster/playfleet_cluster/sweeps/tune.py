"""Runs trials on Ray Tune. Import this once Ray has been opened."""

import logging
import math
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Any

import ray
from ray import tune
from ray.tune.schedulers import ASHAScheduler

from playfleet.comparison import history
from playfleet.comparison.wording import number
from playfleet.core.errors import PlayfleetError
from playfleet.runs.opening import open_run
from playfleet_cluster.runtime.compat import (
    cpu_limit_environment,
    keep_credentials_from_tune,
    quiet_tune,
    trial_error,
)
from playfleet_cluster.sweeps.handover import serve_value
from playfleet_cluster.sweeps.plan import Trial
from playfleet_cluster.sweeps.trainable import TrialContext, TrialTrainable
from playfleet_cluster.termination import RunResult, StopCheck

log = logging.getLogger(__name__)

POLL_SECONDS = 0.5


class SweepInterrupted(PlayfleetError):
    """A signal or the death of Ray has ended the sweep before all trials had finished."""

    def __init__(self, result: RunResult, resume_hint: str) -> None:
        super().__init__(f"{result.message} To go on, {resume_hint}.")
        self.exit_code = result.exit_code


class SweepCallback(tune.Callback):
    """Runs trials on Tune, logs their progress, and lets them save before Tune ends them."""

    def __init__(
        self, stop_check: StopCheck, on_early_stop: Callable[[str], None], resume_hint: str
    ) -> None:
        self.failures: dict[str, str] = {}  # by the trial's name
        self._stop_check, self._on_early_stop, self._resume_hint = (
            stop_check,
            on_early_stop,
            resume_hint,
        )
        self._trials: Sequence[Trial] = ()
        self._metric: str | None = None
        self._running: dict[str, Trial] = {}  # by Tune's id
        self._ended = 0

    def run(self, context: TrialContext, parallel: int) -> None:
        """Run the context's trials to their end, `parallel` at a time."""
        self._trials, self._metric, self._ended = context.trials, context.metric, 0
        scheduler = ASHAScheduler("quarter", "score", "max", max_t=4, reduction_factor=2)
        keep_credentials_from_tune()
        with quiet_tune(), serve_value(context) as ticket:
            tune.run(
                tune.with_parameters(TrialTrainable, ticket=ticket),
                config={"number": tune.grid_search(range(len(context.trials)))},
                scheduler=scheduler if context.early_stopping else None,
                max_concurrent_trials=parallel,
                resources_per_trial=tune.PlacementGroupFactory([_this_node()]),
                storage_path=str(context.scratch),
                trial_dirname_creator=lambda trial: trial.trial_id,
                callbacks=[self],
                raise_on_failed_trial=False,
                verbose=0,
            )

    def on_step_end(self, iteration: int, trials: Any, **info: Any) -> None:
        """If the sweep must stop, let the running trials save and raise SweepInterrupted."""
        if result := self._stop_check():
            log.info("%s The trials are saving first.", result.message)
            stop_trials([*self._running.values()])
            raise SweepInterrupted(result, self._resume_hint)

    def on_trial_start(self, iteration: int, trials: Any, trial: Any, **info: Any) -> None:
        """Note the trial as running, so that a stop reaches it."""
        self._running[trial.trial_id] = started = self._trials[trial.config["number"]]
        log.info("%s has started.", started.name)

    def on_trial_complete(self, iteration: int, trials: Any, trial: Any, **info: Any) -> None:
        """Record that a trial's process has ended, or stop a trial that ASHA has dropped."""
        planned, result = self._trials[trial.config["number"]], trial.last_result
        if "failure" not in result:
            self._on_early_stop(planned.combination)
            stop_trials([planned])
            self._end(trial, f"is stopped early: it trails at {result['quarter']}/4 of the steps.")
        else:
            self._end(trial, "has finished.", result["failure"])

    def on_trial_error(self, iteration: int, trials: Any, trial: Any, **info: Any) -> None:
        """Record the failure of a trial's actor, as opposed to its training process."""
        self._end(trial, "", RunResult.failure(trial_error(trial)).message)

    def _end(self, trial: Any, outcome: str, failure: str = "") -> None:
        self._running.pop(trial.trial_id, None)
        self._ended += 1
        planned = self._trials[trial.config["number"]]
        name = planned.name
        if failure:
            self.failures[name], outcome = failure, f"has failed. {failure}"
        else:
            outcome += last_scores(planned, self._metric)
        level = logging.WARNING if failure else logging.INFO
        log.log(level, "(%d of %d) %s %s", self._ended, len(self._trials), name, outcome)


def last_scores(trial: Trial, metric: str | None) -> str:
    """Return a sentence with what a trial is ranked by, or nothing if it has no such number."""
    try:
        curves = history.read(trial.location, trial.name, metric).curves
    except PlayfleetError:  # the ranking will say why
        return ""
    scores = {name: number(curve.score(curve.last_step)) for name, curve in curves.items()}
    shown = [f"{name} {text}" if len(scores) > 1 else text for name, text in scores.items() if text]
    return f" {metric or 'Score'}: {', '.join(shown)}." if shown else ""


def stop_trials(trials: Sequence[Trial]) -> None:
    """Ask trials to save and end, as `playfleet stop` does, and wait until they have."""
    with ExitStack() as stack:
        folders = [stack.enter_context(open_run(trial.location)) for trial in trials]
        while folders := [folder for folder in folders if folder.is_live()]:
            for folder in folders:
                folder.ask_to_stop()
            time.sleep(POLL_SECONDS)


def max_parallel(trials: Sequence[Trial]) -> int:
    """Return how many trials the cluster has CPUs for, going by the largest trial."""

    def cpus(trial: Trial) -> float:
        fleet, engines = trial.settings.fleet_settings, trial.settings.env_settings.num_envs
        return fleet.learner_cpus + engines * fleet.engine_cpus

    largest = max(map(cpus, trials)) or 1
    return max(1, math.floor(ray.cluster_resources().get("CPU", 0) / largest))


def local_trial_environment(parallel: int) -> dict[str, str]:
    """Limit a local trial's Ray to its share of the CPUs, or its learner would use them all."""
    cores = max(1, int(ray.cluster_resources()["CPU"]) // parallel)
    return cpu_limit_environment(cores)


def _this_node() -> dict[str, float]:
    """Return a resource request that keeps a trial on this node, with the build and results."""
    here = ray.get_runtime_context().get_node_id()
    (address,) = (node["NodeManagerAddress"] for node in ray.nodes() if node["NodeID"] == here)
    return {f"node:{address}": 0.001}
