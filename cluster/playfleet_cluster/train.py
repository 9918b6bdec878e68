"""A training run from start to end: check it, open its folder, run it on Ray, and report."""

import logging
import socket
from contextlib import suppress
from secrets import token_hex

import psutil

from playfleet.core.errors import PlayfleetError
from playfleet.engines.launch import editor_port_hint
from playfleet.runs import files, replacement
from playfleet.runs.checkpoints.store import CheckpointStore
from playfleet.runs.folder import RunFolder
from playfleet.runs.metrics.parquet import do_without_pandas
from playfleet.runs.metrics.sinks import open_sinks
from playfleet.runs.names import check_length, check_run_id
from playfleet.runs.opening import open_run
from playfleet.runs.summary import Summary
from playfleet.runs.writer import RunWriter
from playfleet.settings.schema import RunSettings, TorchSettings
from playfleet.settings.uris import join_location, parse_location
from playfleet_cluster.evaluation import inference
from playfleet_cluster.evaluation.runner import Evaluation
from playfleet_cluster.evaluation.tasks import EvalTask
from playfleet_cluster.reporting import console, view
from playfleet_cluster.reporting.advice import advise
from playfleet_cluster.reporting.run_logger import RunLogger
from playfleet_cluster.runtime.local import check_machine, set_ray_environment
from playfleet_cluster.runtime.ray_job import keep_results_out_of_the_job
from playfleet_cluster.session import ray_session
from playfleet_cluster.termination import Interruptions, RunResult, resume_advice
from playfleet_cluster.training import limits
from playfleet_cluster.training.folder_setup import open_for_inference, open_for_training
from playfleet_cluster.training.lockstep import LockstepState
from playfleet_cluster.training.preflight import (
    RunPlan,
    prepare,
    resolve,
)
from playfleet_cluster.training.state import TrainingState
from playfleet_cluster.workers.workload import Workload

log = logging.getLogger(__name__)


def train(settings: RunSettings, notes: list[str]) -> int:
    """Train in this process, and return the exit code. Raises PlayfleetError if the run fails.

    `notes` are warnings from reading the config, which are shown first.
    """
    check_run_id(settings.checkpoint_settings.run_id)
    set_ray_environment(private=not settings.fleet_settings.address)
    do_without_pandas()
    if not settings.fleet_settings.address:
        check_machine()
    with console.on_screen():
        for note in notes:
            log.warning("%s", note)
        if settings.checkpoint_settings.inference:
            return _infer(settings)
        settings = keep_results_out_of_the_job(resolve(settings))
        names = settings.checkpoint_settings
        location = join_location(parse_location(names.results_dir), names.run_id)
        check_length(location, settings.behaviors)
        with open_run(location) as folder, folder.locked(patient=names.auto_resume):
            try:
                return _train_in(folder, settings)
            except Exception as error:
                if not isinstance(error, PlayfleetError) and folder.logs.exists():
                    console.keep_error(folder.logs, error)
                raise


def _train_in(folder: RunFolder, settings: RunSettings) -> int:
    if replacement.is_under_way(folder):  # an earlier --force was killed half way
        replacement.conclude(folder)
        folder.store_changes()
    checkpoints = CheckpointStore(folder)
    plan = prepare(settings, folder, checkpoints)
    sinks = open_sinks(settings, checkpoints.token_to_save, folder.read_summary)
    interruptions = Interruptions(folder.stop_request)
    with interruptions.caught():
        resumed = plan.checkpoint.behaviors and folder.configuration.exists()
        old_configuration = folder.read(folder.configuration) if resumed else None
        summary = open_for_training(folder, plan)
        with console.in_file(folder.logs):
            if settings.fleet_settings.address or folder.is_remote:
                log.info("The run is kept in %s.", _describe_location(folder, settings))
            logger = RunLogger(folder, RunWriter(folder, checkpoints, settings, sinks), summary)
            result = _run_training(plan, logger, interruptions)
            if old_configuration and _steps_taken(logger).items() <= plan.checkpoint.steps.items():
                # The resume got nowhere. Evaluation takes its game from this file.
                logger.writer.replace_configuration(old_configuration)
                logger.revert(plan.on_disk or plan.checkpoint)
            return _conclude(result, logger, settings)


def _run_training(plan: RunPlan, logger: RunLogger, interruptions: Interruptions) -> RunResult:
    """Train from the plan's checkpoint. No process is started if a limit is reached already."""
    settings = plan.settings
    logger.restore(plan.checkpoint)
    logger.start_new_game(plan.changed_games)
    for name in plan.checkpoint.behaviors:
        with suppress(PlayfleetError):  # the config may have dropped it
            logger.set_max_steps(name, settings.behavior(name).max_steps)
    for name, entry in logger.summary().behaviors.items():
        log.info("%s resumes at step %d of %d.", name, entry.steps, entry.max_steps)
    if plan.finished:
        log.info("This run has reached its limit. Raise max_steps to train it further.")
        return RunResult("finished", 0)

    state_type = LockstepState if settings.fleet_settings.reproducible else TrainingState
    result = (
        limits.at_target(settings, plan.bests_in(plan.checkpoint))
        or limits.out_of_time(settings, logger.seconds)
        or _run_on_ray(state_type(plan, logger), interruptions)
    )
    if result.status == "finished" and not _steps_taken(logger):
        cause = "The time limit was reached before any step was learned, so there is no model."
        return RunResult.failure(PlayfleetError(f"{cause} Raise --time-limit."))
    return result


def _infer(settings: RunSettings) -> int:
    """`train --inference`: an evaluation that is recorded like a run, without checkpoints."""
    settings = settings.model_copy(update={"torch_settings": TorchSettings()})  # no learner
    settings = keep_results_out_of_the_job(resolve(settings))
    inference.use_engine_action_mode(settings)
    env = settings.env_settings.env_path
    task = EvalTask(inference.load_policy(settings), env, settings, episodes=None)
    # Either may be refused, before anything is changed. The summary is read only at the end.
    sinks, _ = open_sinks(settings, token_hex(8), lambda: folder.read_summary()), task.build
    with inference.open_records_folder(settings) as folder:
        interruptions = Interruptions(folder.stop_request)
        with interruptions.caught():
            summary = open_for_inference(folder, settings)
            with console.in_file(folder.logs):
                log.info("Acting with %s, without learning.", task.policy.name)
                writer = RunWriter(folder, CheckpointStore(folder), settings, sinks)
                logger = RunLogger(folder, writer, summary, activity="Not Training")
                result = _run_on_ray(Evaluation(task, logger, recorded=True), interruptions)
                return _conclude(result, logger, settings)


def _run_on_ray(workload: Workload, interruptions: Interruptions) -> RunResult:
    """Run the workload under the live view. Every way in which it can end becomes a result."""
    settings, logger, folder = workload.settings, workload.logger, workload.logger.folder

    def stop_check() -> RunResult | None:
        if error := folder.storage_error():
            return RunResult.failure(error)
        return limits.out_of_time(settings, logger.seconds)

    logger.watch_build(workload.build.hash)
    logger.publish()
    try:
        if not settings.env_settings.env_path:
            port = editor_port_hint(settings)
            log.info("No --env was given. Press Play in the Editor when it is awaited.%s", port)
        with (
            console.live(lambda: logger.published),
            ray_session(settings, folder.logs, interruptions) as session,
        ):
            result = session.run(workload, stop_check)
            logger.publish()  # the last reading, before Ray's shutdown can pass for idle time
        if result.status == "finished":  # whoever stops a run wants no wait
            workload.build.hash().result()
        return result
    except KeyboardInterrupt:
        return RunResult("interrupted", 130, "Stopped by a second Ctrl-C, without saving.")
    except SystemExit:  # from Ray's own signal handler, while it connects
        return RunResult.by_signal("SIGTERM")
    except Exception as error:
        return RunResult.failure(error)


def _conclude(result: RunResult, logger: RunLogger, settings: RunSettings) -> int:
    """Write the last records, tell the user how the run ended, and return its exit code."""
    folder = logger.folder
    summary = _write_final_summary(result, logger, settings)
    files.delete(folder.stop_request)
    saved = logger.writer.has_checkpoint
    if replacement.is_under_way(folder):
        _keep_the_old_run(folder, saved)
    if result.status == "finished":
        _name_shortfalls(result, summary, settings)
    for line in view.result_lines(summary):
        log.info("%s", line)
    if saved:
        _export_missing_models(summary, folder)
    details = result.error and folder.show(console.keep_error(folder.logs, result.error))
    folder.sync()

    message = result.message or "Finished."
    if saved and result.status != "finished":
        message += (
            f" To go on from the last checkpoint, {resume_advice(settings.checkpoint_settings)}."
        )
    where = f"The run is in {_describe_location(folder, settings)}."
    if result.error is None:
        log.info("%s %s", message, where)
        return result.exit_code
    if settings.fleet_settings.address:
        log.info("%s", where)
    if not isinstance(result.error, PlayfleetError):
        message += f"\nThis is a fault in playfleet. Please report it, with {details}."
    raise PlayfleetError(message) from result.error


def _write_final_summary(result: RunResult, logger: RunLogger, settings: RunSettings) -> Summary:
    logger.flush_behaviors()
    summary = logger.summary()
    summary.status, summary.message, summary.pid = result.status, result.message, None
    summary.ended_by = result.limit if result.status == "finished" else None
    summary.advice = advise(summary, settings, psutil.cpu_count() or 1)
    logger.writer.flush()
    logger.writer.summary(summary)
    logger.writer.close()
    return summary


def _keep_the_old_run(folder: RunFolder, saved: bool) -> None:
    """Undo a `--force` whose run never saved. On a full disk, the next command does it."""
    with suppress(OSError), folder.write_lock:
        replacement.conclude(folder)
    if not saved:
        log.info("This run has no checkpoint, so the one that --force was to replace is kept.")


def _name_shortfalls(result: RunResult, summary: Summary, settings: RunSettings) -> None:
    """Warn of behaviors that never appeared, and of targets that were not reached."""
    for name in settings.behaviors.keys() - summary.behaviors.keys():
        log.warning("%s is in the config, but no agent of the game had it.", name)
    if result.limit == "target_return" or settings.checkpoint_settings.inference:
        return
    for name, target in limits.targets(settings, summary.behaviors).items():
        best = summary.behaviors[name].best if name in summary.behaviors else None
        if not best or best.score < target:
            log.warning("%s has not reached its target of %g.", name, target)


def _export_missing_models(summary: Summary, folder: RunFolder) -> None:
    """Export the last recovery point of a run that has ended without its learner."""
    for name, entry in summary.behaviors.items():
        if entry.steps and not folder.has_model(name, entry.steps):
            from playfleet_cluster.export import export_run  # which imports torch

            try:
                export_run(folder, name, None)
            except (PlayfleetError, OSError) as error:
                log.warning("Could not write the model of %s: %s", name, error)


def _steps_taken(logger: RunLogger) -> dict[str, int]:
    return {name: each.steps for name, each in logger.summary().behaviors.items() if each.steps}


def _describe_location(folder: RunFolder, settings: RunSettings) -> str:
    """Name the folder, and on a cluster its host too, which may not be the reader's machine."""
    if settings.fleet_settings.address and not folder.is_remote:
        return f"{folder.path.absolute()} on {socket.gethostname()}"
    return str(folder)
