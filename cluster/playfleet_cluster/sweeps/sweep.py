"""A sweep from its plan to its ranking."""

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
from playfleet.comparison.compare import Outputs, rows_of, why_no_curve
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
from playfleet_cluster.runtime.local import check_machine, set_ray_environment
from playfleet_cluster.session import ray_session
from playfleet_cluster.sweeps._compat import tune_environment
from playfleet_cluster.sweeps.plan import SweepPlan, Trial, place_of
from playfleet_cluster.sweeps.space import Grid, combinations
from playfleet_cluster.sweeps.state import BEST, REPORT, SweepState, begin, conclude_replacement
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
        job = Sweep(file, overrides, search, out)
    rankings = job.run()
    job.announce(rankings)
    return rows_of(rankings)


@dataclass(frozen=True, slots=True)
class Search:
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
    def __init__(
        self,
        config: Path | None,
        overrides: Sequence[Override],
        search: Search,
        out: str | Path | None,
    ) -> None:
        """Checks everything, and starts nothing."""
        self._search, self._plan = search, SweepPlan(config, overrides)
        seed = self._plan.base.env_settings.seed
        for values in combinations(search.grid, search.ranges, search.samples, search.seeds, seed):
            self._plan.add(values)
        self._trials = self._plan.trials(search.seeds, self._plan.seed_step)
        self._place = place_of(self._plan.base)
        self._way_on = resume_advice(self._plan.base.checkpoint_settings)
        self.outputs = Outputs(join_location(self._place, REPORT), out)
        self.best = OutputFile(join_location(self._place, BEST), [".yaml"])

    def run(self) -> list[Ranking]:
        for note in self._plan.notes:
            log.warning("%s", note)
        if not self._plan.base.fleet_settings.address:
            check_machine()
        patient = self._plan.base.checkpoint_settings.auto_resume
        with (
            _environment_for_tune(private=not self._plan.base.fleet_settings.address) as original,
            open_run(self._place) as folder,
            folder.locked(patient),
        ):
            record, self._trials = begin(folder, self._plan, self._search.seeds)
            interruptions = Interruptions(folder.stop_request)
            try:
                with interruptions.caught(), Scratch() as scratch:
                    failures = self._train(record, interruptions, scratch, original)
            finally:
                has_begun = conclude_replacement(record, self._place)
            if not has_begun:
                raise PlayfleetError(
                    "No trial has a checkpoint, so the sweep that --force was to replace is kept. "
                    "Remove the cause, and repeat the command."
                )
            return self._conclude(record, failures)

    def announce(self, rankings: Sequence[Ranking]) -> None:
        if name := winner(rankings):
            log.info("The config of %s is %s.", name, self.best)
        else:
            log.warning("No trial has a score: some agents finished no episode. Raise max_steps.")
        log.info("The report is %s.", self.outputs.report)

    def _train(
        self,
        record: SweepState,
        interruptions: Interruptions,
        scratch: Path,
        environment: dict[str, str],
    ) -> dict[str, str]:
        """With early stopping, first seeds go ahead, and the others follow those that last."""
        search = self._search
        ahead = len(self._plan.combinations) if search.early_stopping else 0

        def drop(combination: str) -> None:
            record.stopped_early.append(combination)
            record.save(self._place)

        with ray_session(
            self._plan.base, scratch, interruptions, runtime_env=_quoted_python()
        ) as session:
            from playfleet_cluster.sweeps import (
                tune,  # Ray reads its environment when it is imported
            )
            from playfleet_cluster.sweeps.trainable import TrialContext

            parallel = min(search.parallel or tune.room_for(self._trials), len(self._trials))
            if not self._plan.base.fleet_settings.address:
                environment |= tune.share_of_this_machine(parallel)
            log.info("%d trials, %d at a time.", len(self._trials), parallel)
            steward = tune.SweepCallback(session.stop_reason, drop, self._way_on)
            for trials, judged in ((self._trials[:ahead], True), (self._trials[ahead:], False)):
                if left := [t for t in trials if t.combination not in record.stopped_early]:
                    errand = TrialContext(
                        left, judged, search.metric, Path.cwd(), environment, scratch
                    )
                    steward.run(errand, parallel)
            return steward.failures

    def _conclude(self, record: SweepState, failures: Mapping[str, str]) -> list[Ranking]:
        groups: dict[str, list[History]] = {}
        for trial in self._trials:
            dropped = trial.combination in record.stopped_early
            if not (dropped and trial.combination in groups):  # its other seeds never began
                run = self._history(trial, dropped, failures.get(trial.name))
                groups.setdefault(trial.combination, []).append(run)
        rankings = rank(groups)
        runs = [run for group in groups.values() for run in group]
        if not any(run.status == "finished" for run in runs):
            raise PlayfleetError(f"No trial has finished. Remove the cause, and {self._way_on}.")
        if not rankings:
            raise PlayfleetError(why_no_curve(runs, self._search.metric))
        self.outputs.write(rankings, self._search.metric)
        if name := winner(rankings):
            best = self._plan.combinations[name].model_copy(deep=True)
            best.checkpoint_settings.run_id = f"{self._plan.run_id}-best"
            self.best.write(as_config(best).encode())
        return rankings

    def _history(self, trial: Trial, dropped: bool, failure: str | None) -> History:
        run = history.read(trial.place, trial.name, self._search.metric)
        run = replace(run, settings=trial.settings, trainer="playfleet")  # also if it never began
        if dropped:
            return replace(run, status=STOPPED_EARLY, message="")
        return replace(run, status="failed", message=failure) if failure else run


@contextmanager
def _environment_for_tune(private: bool) -> Iterator[dict[str, str]]:
    """Gives the environment as it was. The caller's own use of Tune is as before afterwards."""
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
    """Ray starts Tune's actors through a shell, and with a space in this path waits for ever."""
    quoted = shlex.quote(sys.executable)
    return (
        None if sys.platform == "win32" or quoted == sys.executable else {"py_executable": quoted}
    )


def winner(rankings: Sequence[Ranking]) -> str | None:
    """The best combination, if any. Behaviors' scales differ, so their ranks are added."""
    if not any(ranking.rows[0]["rank"] for ranking in rankings):
        return None
    ranks = [{row["group"]: row["rank"] for row in ranking.rows} for ranking in rankings]
    last = max(map(len, ranks)) + 1
    groups = dict.fromkeys(group for each in ranks for group in each)
    return str(min(groups, key=lambda group: sum(each.get(group) or last for each in ranks)))
