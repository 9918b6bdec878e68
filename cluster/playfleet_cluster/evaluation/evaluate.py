"""Many policies on many games, one pair after another, on one Ray."""

from __future__ import annotations

import asyncio
import logging
from collections.abc import Generator, Iterable, Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Any

from playfleet.core.errors import PlayfleetError, UsageError
from playfleet.core.scratch import Scratch
from playfleet.engines.launch import name_editor_port
from playfleet.runs.checkpoints.store import CheckpointStore
from playfleet.runs.folder import RunFolder
from playfleet.runs.names import file_name
from playfleet.runs.outputs import TableFile
from playfleet.runs.summary import Summary
from playfleet.runs.writer import RunWriter
from playfleet.settings.arguments import Names, names_in, plain
from playfleet.settings.overrides import Override
from playfleet_cluster.evaluation import policies
from playfleet_cluster.evaluation.results import EvalResult, Row, result_of
from playfleet_cluster.evaluation.tasks import EvalTask, make_task
from playfleet_cluster.jobs import is_jobs_api
from playfleet_cluster.reporting import console
from playfleet_cluster.reporting.run_logger import RunLogger
from playfleet_cluster.runtime.connect import explained, open_ray, ray_failure
from playfleet_cluster.runtime.local import check_machine
from playfleet_cluster.termination import Interruptions, RunResult, StopCheck

if TYPE_CHECKING:
    from playfleet_cluster.evaluation.runner import Evaluation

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
        from playfleet_cluster.jobs.evaluate import results_from_jobs

        return results_from_jobs(pairs)
    if not pairs[0].settings.fleet_settings.address:
        check_machine()
    for pair in pairs:
        pair.build.hash()  # one that cannot be fetched or shipped is refused up front
    return _play_all(pairs)


def play(pair: EvalTask, books: RunLogger, outside: StopCheck, recorded: bool) -> Evaluation:
    from playfleet_cluster.evaluation.runner import (
        Evaluation,  # Ray reads its environment when it is imported
    )

    trial = Evaluation(pair, books, recorded)
    if asyncio.run(trial.play(outside)).status == "finished":
        _qualify(trial)
    return trial


def _limit(episodes: int | None, steps: int | None) -> list[Override]:
    if (episodes is None) == (steps is None):
        raise UsageError("Give either --episodes or --steps.")
    if episodes is not None and not (0 < episodes < 2**62 and episodes == int(episodes)):
        raise UsageError(f"--episodes is {episodes}. Give a count from 1 up.")
    if steps is not None and steps < 1:
        raise UsageError(f"--steps is {steps}. Give a count from 1 up.")
    return [Override("behaviors.*.max_steps", plain(steps), "--steps")] if steps else []


def _play_all(pairs: Sequence[EvalTask]) -> Generator[EvalResult, None, None]:
    """Logs and evidence go to a temporary folder, which is kept if anything went wrong."""
    temporary, troubled = Scratch(), True
    scratch = temporary.path
    interruptions = Interruptions(RunFolder(scratch).stop_request)
    try:
        with interruptions.caught(), closing(open_ray(pairs[0].settings, scratch)) as ray:
            ray.connect()
            interruptions.catch()  # Ray has put in a handler of its own
            troubled = False
            for number, pair in enumerate(pairs, 1):
                log.info("Evaluating %s (%d of %d).", pair, number, len(pairs))
                folder = RunFolder(scratch / str(number))
                trial = _play_in(folder, pair, lambda: interruptions.pending() or ray_failure(ray))
                trial.result = trial.result and explained(trial.result, ray)
                troubled |= bool(trial.logger.summary.incident_count or _failure(trial))
                yield result_of(trial)
    finally:
        if troubled:
            temporary.keep()
            log.info("The games' logs and the evidence are kept in %s.", scratch)
        else:
            temporary.remove()


def _play_in(folder: RunFolder, pair: EvalTask, outside: StopCheck) -> Evaluation:
    folder.logs.mkdir(parents=True)
    if not pair.env:
        log.info(
            "There is no build. Press Play in the Editor when it is awaited.%s",
            name_editor_port(pair.settings),
        )
    with closing(RunWriter(folder, CheckpointStore(folder), pair.settings)) as writer:
        trial = play(pair, RunLogger(folder, writer, Summary()), outside, recorded=False)
    if error := _failure(trial):
        log.warning("%s failed: %s", pair, RunResult.failure(error).message)
        console.keep_error(folder.logs, error)
    return trial


def _failure(trial: Evaluation) -> BaseException | None:
    return trial.result.error if trial.result else None


def _qualify(trial: Evaluation) -> None:
    """Say what the numbers leave out."""
    networks = trial.task.policy.networks
    if len(networks) > 1:
        for name in sorted(networks.keys() - set(map(file_name, trial.quotas))):
            log.warning("%s has %s, but no agent had it in time.", trial.task.policy.name, name)
    for name, tally in trial.quotas.items():
        if tally.silent_slots:
            log.warning(
                "%s has no score: %d agents finished no episode within the steps, so a mean would "
                "hold only short ones. Give more steps, or use `playfleet eval --episodes`.",
                *(name, tally.silent_slots),
            )
