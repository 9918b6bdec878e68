"""Many policies on many games, one pair after another, on one Ray."""

import logging
from collections.abc import Generator, Iterable, Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

from playfleet.core.errors import PlayfleetError, UsageError
from playfleet.runs.outputs import TableFile
from playfleet.settings.arguments import Names, names_in, plain
from playfleet.settings.overrides import Override
from playfleet_cluster.evaluation import policies
from playfleet_cluster.evaluation.local import play_all
from playfleet_cluster.evaluation.results import EvalResult, Row
from playfleet_cluster.evaluation.tasks import EvalTask, make_task
from playfleet_cluster.jobs.evaluate import results_from_jobs
from playfleet_cluster.reporting import console
from playfleet_cluster.runtime.ray_job import is_jobs_api

log = logging.getLogger(__name__)


class Stopped(PlayfleetError):
    """A signal or a fault has ended an evaluation. `rows` are those that it had by then."""

    def __init__(self, message: str, exit_code: int, rows: list[Row]) -> None:
        super().__init__(message)
        self.exit_code, self.rows = exit_code, rows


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
    A pair that fails has its `error` in its row. The files are written after every pair.
    """
    if isinstance(settings, Mapping):
        settings = [Override(key, plain(value), "settings") for key, value in settings.items()]
    overrides = [*settings, *_limit(episodes, steps)]
    episodes = episodes and int(episodes)
    if out and out == episodes_out:
        raise UsageError("--out and --episodes-out name the same file. Give each its own.")
    summaries, details = (TableFile(path) if path else None for path in (out, episodes_out))
    results = str(results_dir)
    names = [n for each in names_in(runs_or_models) for n in policies.expand(each, results)]
    found = [policies.resolve(name, results) for name in names]
    games: Sequence[str | None] = names_in(envs) or (None,)
    pairs = [make_task(policy, env, episodes, overrides) for policy in found for env in games]
    if not pairs:
        raise UsageError("There is nothing to evaluate. Name a run, a checkpoint or a model.")
    with closing(results_of(pairs)) as played:
        return _gather(played, summaries, details)


def _gather(
    results: Iterable[EvalResult], summaries: TableFile | None, details: TableFile | None
) -> list[Row]:
    """A file that cannot be written holds up no pair, and is tried again after the next."""
    rows: list[Row] = []
    episodes: list[Row] = []
    troubles: list[str | None] = []
    try:
        for result in results:
            rows += result.rows
            episodes += result.episodes if details else []
            troubles = [_write(summaries, rows), _write(details, episodes)]
            if result.exit_code > 128:
                raise Stopped(rows[-1]["error"], result.exit_code, rows)
    except PlayfleetError as error:
        if isinstance(error, Stopped) or not rows:
            raise
        raise Stopped(str(error), 1, rows) from error
    if any(troubles):
        raise Stopped(" ".join(filter(None, troubles)), 1, rows)
    return rows


def _write(sheet: TableFile | None, rows: list[Row]) -> str | None:
    """Returns why it could not."""
    try:
        if sheet:
            sheet.write(rows)
    except PlayfleetError as error:
        log.warning("%s", error)
        return str(error)
    return None


def results_of(pairs: Sequence[EvalTask]) -> Generator[EvalResult, None, None]:
    if is_jobs_api(pairs[0].settings.fleet_settings.address):
        return results_from_jobs(pairs)
    return play_all(pairs)


def _limit(episodes: int | None, steps: int | None) -> list[Override]:
    if (episodes is None) == (steps is None):
        raise UsageError("Give either --episodes or --steps.")
    if episodes is not None and not (0 < episodes < 2**62 and episodes == int(episodes)):
        raise UsageError(f"--episodes is {episodes}. Give a count from 1 up.")
    if steps is not None and steps < 1:
        raise UsageError(f"--steps is {steps}. Give a count from 1 up.")
    return [Override("behaviors.*.max_steps", plain(steps), "--steps")] if steps else []
