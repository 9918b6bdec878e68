"""Plays evaluation tasks one after another, on a Ray that this process starts or joins."""

import logging
from collections.abc import Generator, Sequence
from contextlib import closing

from playfleet.core.scratch import Scratch
from playfleet.engines.launch import editor_port_hint
from playfleet.runs.checkpoints.store import CheckpointStore
from playfleet.runs.folder import RunFolder
from playfleet.runs.summary import Summary
from playfleet.runs.writer import RunWriter
from playfleet_cluster.evaluation.match_runner import MatchLeg
from playfleet_cluster.evaluation.results import EvalResult, result_of
from playfleet_cluster.evaluation.runner import Evaluation
from playfleet_cluster.evaluation.tasks import EvalTask, sharing_builds
from playfleet_cluster.reporting import console
from playfleet_cluster.reporting.run_logger import RunLogger
from playfleet_cluster.runtime.local import check_machine
from playfleet_cluster.session import RaySession, ray_session
from playfleet_cluster.termination import Interruptions, RunResult

log = logging.getLogger(__name__)


def play_all(tasks: Sequence[EvalTask]) -> Generator[EvalResult, None, None]:
    """Yield each task's result as it ends. A machine or a build that is unfit is refused first."""
    if not tasks[0].settings.fleet_settings.address:
        check_machine()
    tasks = sharing_builds(tasks)
    for task in tasks:
        task.build.hash()
    return _play_all(tasks)


def _play_all(tasks: Sequence[EvalTask]) -> Generator[EvalResult, None, None]:
    """Logs and evidence go to a temporary folder, which is kept if anything went wrong."""
    scratch, keep = Scratch(), True
    interruptions = Interruptions(RunFolder(scratch.path).stop_request)
    try:
        with (
            interruptions.caught(),
            ray_session(tasks[0].settings, scratch.path, interruptions) as session,
        ):
            keep = False
            for number, task in enumerate(tasks, 1):
                log.info("Evaluating %s (%d of %d).", task, number, len(tasks))
                evaluation, result = play(session, task, RunFolder(scratch.path / str(number)))
                keep |= bool(evaluation.logger.incident_count or result.error)
                yield result_of(evaluation, result)
    finally:
        if keep:
            scratch.keep()
            log.info("The games' logs and the evidence are kept in %s.", scratch.path)
        else:
            scratch.remove()


def play(session: RaySession, task: EvalTask, folder: RunFolder) -> tuple[Evaluation, RunResult]:
    """Play one task on a session that is open already. Its logs go into the new `folder`."""
    folder.logs.mkdir(parents=True)
    if not task.env:
        port = editor_port_hint(task.settings)
        log.info("There is no build. Press Play in the Editor when it is awaited.%s", port)
    with closing(RunWriter(folder, CheckpointStore(folder), task.settings)) as writer:
        logger = RunLogger(folder, writer, Summary())
        evaluation = MatchLeg(task, logger) if task.opponent else Evaluation(task, logger, False)
        result = session.run(evaluation)
    if result.error:
        log.warning("%s failed: %s", task, result.message)
        console.keep_error(folder.logs, result.error)
    return evaluation, result
