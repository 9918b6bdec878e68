"""Runs a sweep: plans its trials, trains them on Tune, and ranks them."""

import logging
import os
import shlex
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from playfleet.comparison import history
from playfleet.comparison.compare import RankingFiles, explain_missing_curves, rows_of
from playfleet.comparison.history import History
from playfleet.comparison.ranking import STOPPED_EARLY, Ranking, Row, rank
from playfleet.core.errors import PlayfleetError, UsageError
from playfleet.core.scratch import Scratch
from playfleet.runs.opening import open_run
from playfleet.runs.outputs import OutputFile
from playfleet.settings.arguments import Config, config_file, plain
from playfleet.settings.overrides import Override
from playfleet.settings.uris import join_location
from playfleet_cluster.jobs.bundle import as_config
from playfleet_cluster.reporting import console
from playfleet_cluster.runtime.compat import tune_environment
from playfleet_cluster.runtime.local import check_machine, set_ray_environment
from playfleet_cluster.session import ray_session
from playfleet_cluster.sweeps.plan import SweepPlan, Trial, run_location
from playfleet_cluster.sweeps.space import Grid, combinations
from playfleet_cluster.sweeps.state import (
    BEST_CONFIG_FILE,
    REPORT_FILE,
    SweepState,
    conclude_replacement,
    open_sweep,
)
from playfleet_cluster.termination import Interruptions, resume_advice

log = logging.getLogger(__name__)


@console.on_screen()
def sweep(
    config: Config = None,
    *,
    grid: Grid | None = None,
    ranges: Mapping[str, str | Sequence[float | str]] | None = None,
    samples: int = 8,
    seeds: int = 3,
    parallel: int | None = None,
    early_stopping: bool = False,
    metric: str | None = None,
    settings: Mapping[str, Any] | None = None,
    out: str | Path | None = None,
) -> list[Row]:
    """Train every combination with every seed. Returns the rows of `compare`, best first.

    `grid` is like `{"beta": [0.001, 0.01]}`, and `ranges` like `{"epsilon": "0.1:0.3"}`.
    `settings` are keys of the config by their dotted paths, such as `env_settings.env_path`.
    """
    overrides = [Override(key, plain(value), "settings") for key, value in (settings or {}).items()]
    spans = {
        key: ":".join(map(str, span)) if isinstance(span, tuple | list) else str(span)
        for key, span in (ranges or {}).items()
    }
    points = plain(dict(grid or {}))
    search = Search(points, spans, samples, seeds, parallel, early_stopping, metric)
    with config_file(config) as file:
        runner = Sweep(file, overrides, search, out)
    rankings = runner.run()
    runner.announce(rankings)
    return rows_of(rankings)


@dataclass(frozen=True, slots=True)
class Search:
    """What a sweep tries, how many trials run at once, and what they are ranked by."""

    grid: Grid
    ranges: Mapping[str, str]
    samples: int
    seeds: int
    parallel: int | None
    early_stopping: bool
    metric: str | None

    def __post_init__(self) -> None:
        for name in ("samples", "seeds", "parallel"):
            if (count := getattr(self, name)) is not None and count < 1:
                raise UsageError(f"--{name} is {count}. Give a count from 1 up.")
        if both := self.grid.keys() & self.ranges.keys():
            raise UsageError(f"{min(both)} has both a grid and a range. Give one of them.")
        if self.early_stopping and any(k.endswith("max_steps") for k in (*self.grid, *self.ranges)):
            raise UsageError(
                "--early-stopping needs equal budgets. Do not sweep max_steps with it."
            )


class Sweep:
    """One sweep. Creating it checks every trial's settings, and starts nothing."""

    def __init__(
        self,
        config: Path | None,
        overrides: Sequence[Override],
        search: Search,
        out: str | Path | None,
    ) -> None:
        self._search, self._plan = search, SweepPlan(config, overrides)
        seed = self._plan.base.env_settings.seed
        for values in combinations(search.grid, search.ranges, search.samples, search.seeds, seed):
            self._plan.add(values)
        self._trials = self._plan.trials(search.seeds, self._plan.seed_step)
        self._location = run_location(self._plan.base)
        self._resume_hint = resume_advice(self._plan.base.checkpoint_settings)
        self.outputs = RankingFiles(join_location(self._location, REPORT_FILE), out)
        self.best = OutputFile(join_location(self._location, BEST_CONFIG_FILE), [".yaml"])

    def run(self) -> list[Ranking]:
        """Train the trials, write the report and the best config, and return the rankings."""
        for note in self._plan.notes:
            log.warning("%s", note)
        if not self._plan.base.fleet_settings.address:
            check_machine()
        patient = self._plan.base.checkpoint_settings.auto_resume
        with (
            _environment_for_tune(private=not self._plan.base.fleet_settings.address) as original,
            open_run(self._location) as folder,
            folder.locked(patient),
        ):
            state, self._trials = open_sweep(folder, self._plan, self._search.seeds)
            interruptions = Interruptions(folder.stop_request)
            try:
                with interruptions.caught(), Scratch() as scratch:
                    failures = self._train(state, interruptions, scratch, original)
            finally:
                is_in_place = conclude_replacement(state, self._location)
            if not is_in_place:
                raise PlayfleetError(
                    "No trial has a checkpoint, so the sweep that --force was to replace is kept. "
                    "Remove the cause, and repeat the command."
                )
            return self._conclude(state, failures)

    def announce(self, rankings: Sequence[Ranking]) -> None:
        """Tell the user where the best config and the report are."""
        if name := best_combination(rankings):
            log.info("The config of %s is %s.", name, self.best)
        else:
            log.warning("No trial has a score: some agents finished no episode. Raise max_steps.")
        log.info("The report is %s.", self.outputs.report)

    def _train(
        self,
        state: SweepState,
        interruptions: Interruptions,
        scratch: Path,
        environment: dict[str, str],
    ) -> dict[str, str]:
        """Train the trials, and return the error message of each that failed.

        With early stopping, each combination's first seed is trained in a first round. Only the
        combinations that survive it get their other seeds.
        """
        search = self._search
        first_round = len(self._plan.combinations) if search.early_stopping else 0

        def note_early_stop(combination: str) -> None:
            state.stopped_early.append(combination)
            state.save(self._location)

        with ray_session(
            self._plan.base, scratch, interruptions, runtime_env=_quoted_python()
        ) as session:
            # Not at the top: Ray reads its environment variables when it is imported.
            from playfleet_cluster.sweeps import tune
            from playfleet_cluster.sweeps.trainable import TrialContext

            parallel = min(search.parallel or tune.max_parallel(self._trials), len(self._trials))
            if not self._plan.base.fleet_settings.address:
                environment |= tune.local_trial_environment(parallel)
            log.info("%d trials, %d at a time.", len(self._trials), parallel)
            callback = tune.SweepCallback(session.stop_reason, note_early_stop, self._resume_hint)
            for trials, early_stopping in (
                (self._trials[:first_round], True),
                (self._trials[first_round:], False),
            ):
                if remaining := [t for t in trials if t.combination not in state.stopped_early]:
                    context = TrialContext(
                        remaining, early_stopping, search.metric, Path.cwd(), environment, scratch
                    )
                    callback.run(context, parallel)
            return callback.failures

    def _conclude(self, state: SweepState, failures: Mapping[str, str]) -> list[Ranking]:
        groups: dict[str, list[History]] = {}
        for trial in self._trials:
            dropped = trial.combination in state.stopped_early
            if not (dropped and trial.combination in groups):  # its other seeds never began
                run = self._history(trial, dropped, failures.get(trial.name))
                groups.setdefault(trial.combination, []).append(run)
        rankings = rank(groups)
        runs = [run for group in groups.values() for run in group]
        if not any(run.status == "finished" for run in runs):
            raise PlayfleetError(
                f"No trial has finished. Remove the cause, and {self._resume_hint}."
            )
        if not rankings:
            raise PlayfleetError(explain_missing_curves(runs, self._search.metric))
        self.outputs.write(rankings, self._search.metric)
        if name := best_combination(rankings):
            best = self._plan.combinations[name].model_copy(deep=True)
            best.checkpoint_settings.run_id = f"{self._plan.run_id}-best"
            self.best.write(as_config(best).encode())
        return rankings

    def _history(self, trial: Trial, dropped: bool, failure: str | None) -> History:
        run = history.read(trial.location, trial.name, self._search.metric)
        run = replace(run, settings=trial.settings, trainer="playfleet")  # also if it never began
        if dropped:
            return replace(run, status=STOPPED_EARLY, message="")
        return replace(run, status="failed", message=failure) if failure else run


@contextmanager
def _environment_for_tune(private: bool) -> Iterator[dict[str, str]]:
    """Set Ray's and Tune's variables, and give the environment as it was before.

    Tune's are restored afterwards, so that the caller's own use of Tune is unaffected.
    """
    original = dict(os.environ)
    set_ray_environment(private)
    os.environ.update(tune_environment())
    try:
        yield dict(original)
    finally:
        for name in tune_environment():
            if name in original:
                os.environ[name] = original[name]
            else:
                del os.environ[name]


def _quoted_python() -> dict[str, str] | None:
    """Return a runtime_env that quotes Python's path, if it needs quoting.

    Ray starts Tune's actors through a shell, and waits for ever if the path has a space.
    """
    quoted = shlex.quote(sys.executable)
    if sys.platform == "win32" or quoted == sys.executable:
        return None
    return {"py_executable": quoted}


def best_combination(rankings: Sequence[Ranking]) -> str | None:
    """Name the combination with the lowest sum of ranks over the behaviors, if any has one."""
    if not any(ranking.rows[0]["rank"] for ranking in rankings):
        return None
    ranks = [{row["group"]: row["rank"] for row in ranking.rows} for ranking in rankings]
    last = max(map(len, ranks)) + 1
    groups = dict.fromkeys(group for each in ranks for group in each)
    return str(min(groups, key=lambda group: sum(each.get(group) or last for each in ranks)))
