"""Evaluates every policy on every game, in this process or as jobs on a cluster."""

import logging
from collections.abc import Callable, Generator, Iterable, Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

from playfleet.core.errors import PlayfleetError, UsageError
from playfleet.inference import policies
from playfleet.runs.outputs import TableFile
from playfleet.settings.arguments import Names, names_in, plain
from playfleet.settings.overrides import Override
from playfleet_cluster.evaluation.local import play_all
from playfleet_cluster.evaluation.results import EvalResult, Row
from playfleet_cluster.evaluation.tasks import EvalTask, make_task
from playfleet_cluster.jobs.evaluate import results_from_jobs
from playfleet_cluster.reporting import console
from playfleet_cluster.runtime.ray_job import is_jobs_api

log = logging.getLogger(__name__)


class EvaluationStopped(PlayfleetError):
    """A signal or an error has ended the evaluation early. `rows` holds the results so far."""

    def __init__(self, message: str, exit_code: int, rows: list[Row]) -> None:
        super().__init__(message)
        self.exit_code, self.rows = exit_code, rows


class ResultFiles:
    """The files of `--out` and `--episodes-out`. Creating this checks their names."""

    def __init__(
        self, out: str | Path | None = None, episodes_out: str | Path | None = None
    ) -> None:
        if out and out == episodes_out:
            raise UsageError("--out and --episodes-out name the same file. Give each its own.")
        self._files = [TableFile(path) if path else None for path in (out, episodes_out)]
        self.wants_episodes = bool(episodes_out)

    def write(self, result: EvalResult) -> list[str]:
        """Replace the files. Returns the message of each write that fails."""
        errors = []
        for file, rows in zip(self._files, (result.rows, result.episodes), strict=True):
            try:
                if file:
                    file.write(rows)
            except PlayfleetError as error:
                log.warning("%s", error)
                errors.append(str(error))
        return errors


@console.on_screen()
def evaluate(
    runs_or_models: Names,
    envs: Names = (),
    *,
    episodes: int | None = None,
    steps: int | None = None,
    settings: Mapping[str, Any] | Sequence[Override] = (),
    results_dir: str | Path = "results",
    out: str | Path | None = None,
    episodes_out: str | Path | None = None,
) -> list[Row]:
    """Play every policy on every game. Returns a row for each policy, game and behavior.

    `settings` are keys of the config by their dotted paths, such as `env_settings.num_envs`.
    A failed evaluation has an `error` in its row. The files are rewritten after each evaluation.
    """
    overrides = [*as_overrides(settings), *_limit_overrides(episodes, steps)]
    episodes, files = episodes and int(episodes), ResultFiles(out, episodes_out)
    found = policies.resolve_all(names_in(runs_or_models), str(results_dir))
    games: Sequence[str | None] = names_in(envs) or (None,)
    tasks = [make_task(policy, env, episodes, overrides) for policy in found for env in games]
    if not tasks:
        raise UsageError("There is nothing to evaluate. Name a run, a checkpoint or a model.")
    return evaluate_all(tasks, files)


def evaluate_all(tasks: Sequence[EvalTask], files: ResultFiles) -> list[Row]:
    """Play the tasks in order, and return their rows. Raises EvaluationStopped."""
    total = EvalResult([], [])

    def so_far(result: EvalResult) -> EvalResult:
        total.rows.extend(result.rows)
        total.episodes.extend(result.episodes if files.wants_episodes else [])
        return total

    with closing(run_tasks(tasks)) as played:
        return collect_rows(played, so_far, files)


def as_overrides(settings: Mapping[str, Any] | Sequence[Override]) -> Sequence[Override]:
    """Take the `settings` of the Python API, or the overrides that flags have made."""
    if isinstance(settings, Mapping):
        return [Override(key, plain(value), "settings") for key, value in settings.items()]
    return settings


def collect_rows(
    results: Iterable[EvalResult], so_far: Callable[[EvalResult], EvalResult], files: ResultFiles
) -> list[Row]:
    """Collect the rows, and rewrite the files after each result. A failed write stops nothing.

    `so_far` is given each result, and returns the rows and episodes of all results until then.
    """
    rows: list[Row] = []
    write_errors: list[str] = []
    try:
        for result in results:
            total = so_far(result)
            rows, write_errors = total.rows, files.write(total)
            if result.exit_code > 128:
                raise EvaluationStopped(result.rows[-1]["error"], result.exit_code, rows)
    except PlayfleetError as error:
        if isinstance(error, EvaluationStopped) or not rows:
            raise
        raise EvaluationStopped(str(error), 1, rows) from error
    if write_errors:
        raise EvaluationStopped(" ".join(write_errors), 1, rows)
    return rows


def run_tasks(tasks: Sequence[EvalTask]) -> Generator[EvalResult, None, None]:
    """Yield each task's result, from a job if the address is Ray's Jobs API, or else from here."""
    if is_jobs_api(tasks[0].settings.fleet_settings.address):
        return results_from_jobs(tasks)
    return play_all(tasks)


def _limit_overrides(episodes: int | None, steps: int | None) -> list[Override]:
    if (episodes is None) == (steps is None):
        raise UsageError("Give either --episodes or --steps.")
    if episodes is not None and not (0 < episodes < 2**62 and episodes == int(episodes)):
        raise UsageError(f"--episodes is {episodes}. Give a count from 1 up.")
    if steps is not None and steps < 1:
        raise UsageError(f"--steps is {steps}. Give a count from 1 up.")
    return [Override("behaviors.*.max_steps", plain(steps), "--steps")] if steps else []
