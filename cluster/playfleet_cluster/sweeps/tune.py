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

from playfleet.core.errors import PlayfleetError
from playfleet.runs.opening import open_run
from playfleet_cluster.sweeps._compat import cpu_limit_environment, quiet_tune, trial_error
from playfleet_cluster.sweeps.handover import handing_over
from playfleet_cluster.sweeps.plan import Trial
from playfleet_cluster.sweeps.trainable import Training, TrialContext
from playfleet_cluster.termination import RunResult, StopCheck

log = logging.getLogger(__name__)

POLL_SECONDS = 0.5


class Unfinished(PlayfleetError):
    def __init__(self, ending: RunResult, way_on: str) -> None:
        super().__init__(f"{ending.message} To go on, {way_on}.")
        self.exit_code = ending.exit_code


class SweepCallback(tune.Callback):
    """Follows the trials for the sweep, and has them save before Tune ends their processes."""

    def __init__(self, outside: StopCheck, on_drop: Callable[[str], None], way_on: str) -> None:
        self.failures: dict[str, str] = {}  # by the trial's name
        self._outside, self._on_drop, self._way_on = outside, on_drop, way_on
        self._trials: Sequence[Trial] = ()
        self._running: dict[str, Trial] = {}  # by Tune's id
        self._ended = 0

    def run(self, errand: TrialContext, parallel: int) -> None:
        self._trials, self._ended = errand.trials, 0
        scheduler = ASHAScheduler("quarter", "score", "max", max_t=4, reduction_factor=2)
        with quiet_tune(), handing_over(errand) as ticket:
            tune.run(
                tune.with_parameters(Training, ticket=ticket),
                config={"number": tune.grid_search(range(len(errand.trials)))},
                scheduler=scheduler if errand.judged else None,
                max_concurrent_trials=parallel,
                resources_per_trial=tune.PlacementGroupFactory([_beside_us()]),
                storage_path=str(errand.scratch),
                trial_dirname_creator=lambda trial: trial.trial_id,
                callbacks=[self],
                raise_on_failed_trial=False,
                verbose=0,
            )

    def on_step_end(self, iteration: int, trials: Any, **info: Any) -> None:
        if ending := self._outside():
            log.info("%s The trials are saving first.", ending.message)
            halt([*self._running.values()])
            raise Unfinished(ending, self._way_on)

    def on_trial_start(self, iteration: int, trials: Any, trial: Any, **info: Any) -> None:
        self._running[trial.trial_id] = started = self._trials[trial.config["number"]]
        log.info("%s has started.", started.name)

    def on_trial_complete(self, iteration: int, trials: Any, trial: Any, **info: Any) -> None:
        ours, result = self._trials[trial.config["number"]], trial.last_result
        if "failure" not in result:
            self._on_drop(ours.combination)
            halt([ours])
            self._end(trial, f"is stopped early: it trails at {result['quarter']}/4 of the steps.")
        else:
            self._end(trial, "has finished.", result["failure"])

    def on_trial_error(self, iteration: int, trials: Any, trial: Any, **info: Any) -> None:
        self._end(trial, "", RunResult.failure(trial_error(trial)).message)

    def _end(self, trial: Any, outcome: str, failure: str = "") -> None:
        self._running.pop(trial.trial_id, None)
        self._ended += 1
        name = self._trials[trial.config["number"]].name
        if failure:
            self.failures[name], outcome = failure, f"has failed. {failure}"
        level = logging.WARNING if failure else logging.INFO
        log.log(level, "(%d of %d) %s %s", self._ended, len(self._trials), name, outcome)


def halt(trials: Sequence[Trial]) -> None:
    """As `playfleet stop` does."""
    with ExitStack() as stack:
        folders = [stack.enter_context(open_run(trial.place)) for trial in trials]
        while folders := [folder for folder in folders if folder.is_live()]:
            for folder in folders:
                folder.ask_to_stop()
            time.sleep(POLL_SECONDS)


def room_for(trials: Sequence[Trial]) -> int:
    """How many of the largest trial the CPUs hold at once."""

    def cpus(trial: Trial) -> float:
        fleet, engines = trial.settings.fleet_settings, trial.settings.env_settings.num_envs
        return fleet.learner_cpus + engines * fleet.engine_cpus

    most = max(map(cpus, trials)) or 1
    return max(1, math.floor(ray.cluster_resources().get("CPU", 0) / most))


def share_of_this_machine(parallel: int) -> dict[str, str]:
    """For the private Ray of a local trial, whose learner would take a thread for every core."""
    cores = max(1, int(ray.cluster_resources()["CPU"]) // parallel)
    return cpu_limit_environment(cores)


def _beside_us() -> dict[str, float]:
    """A trial's coordinator stays on this node, which has the build and the results folder."""
    here = ray.get_runtime_context().get_node_id()
    (address,) = (node["NodeManagerAddress"] for node in ray.nodes() if node["NodeID"] == here)
    return {f"node:{address}": 0.001}
