"""`playfleet train`."""

import asyncio
import logging
import os
import shutil
import socket
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from functools import partial

import psutil

from playfleet.core.errors import PlayfleetError
from playfleet.engines.builds.build import Build
from playfleet.engines.launch import name_editor_port
from playfleet.runs import contents, files, replacement
from playfleet.runs.checkpoints.store import CheckpointStore
from playfleet.runs.folder import RunFolder
from playfleet.runs.metrics.sinks import SinkThread
from playfleet.runs.names import check_length, check_run_id
from playfleet.runs.opening import open_run
from playfleet.runs.summary import Summary
from playfleet.runs.writer import RunWriter
from playfleet.settings.loading import dump
from playfleet.settings.schema import RunSettings, TorchSettings
from playfleet.settings.uris import join_location, parse_location
from playfleet_cluster.evaluation import inference
from playfleet_cluster.evaluation.tasks import EvalTask
from playfleet_cluster.reporting import console, provenance, view
from playfleet_cluster.reporting.advice import advise
from playfleet_cluster.reporting.run_logger import RunLogger
from playfleet_cluster.runtime.connect import RayConnection, explained, open_ray, ray_failure
from playfleet_cluster.runtime.local import check_machine, set_ray_environment
from playfleet_cluster.termination import Interruptions, RunResult, StopCheck, resume_advice
from playfleet_cluster.training import limits
from playfleet_cluster.training.preflight import (
    RunPlan,
    keep_results_out_of_the_job,
    prepare,
    resolve,
)

log = logging.getLogger(__name__)


def train(settings: RunSettings, notes: list[str]) -> int:
    check_run_id(settings.checkpoint_settings.run_id)
    set_ray_environment(private=not settings.fleet_settings.address)
    if not settings.fleet_settings.address:
        check_machine()
    with console.on_screen():
        for note in notes:
            log.warning("%s", note)
        if settings.checkpoint_settings.inference:
            return _infer(settings)
        settings = keep_results_out_of_the_job(resolve(settings))
        names = settings.checkpoint_settings
        check_length(
            join_location(parse_location(names.results_dir), names.run_id), settings.behaviors
        )
        with (
            open_run(join_location(parse_location(names.results_dir), names.run_id)) as folder,
            folder.locked(patient=names.auto_resume),
        ):
            try:
                return _train_in(folder, settings)
            except Exception as error:
                if not isinstance(error, PlayfleetError) and folder.logs.exists():
                    console.keep_error(folder.logs, error)
                raise


def _train_in(folder: RunFolder, settings: RunSettings) -> int:
    if replacement.is_under_way(folder):  # a kill has cut it short
        replacement.conclude(folder)
        folder.store_changes()
    checkpoints = CheckpointStore(folder)
    start = prepare(settings, folder, checkpoints)
    sinks = _sinks(settings)
    interruptions = Interruptions(folder.stop_request)
    with interruptions.caught():
        trained_with = _configuration_of(start, folder)
        with _refusing_what_cannot_be_written(folder):
            summary = _open(folder, start)
        with console.in_file(folder.logs):
            if settings.fleet_settings.address or folder.is_remote:
                log.info("The run is kept in %s.", _whereabouts(folder, settings))
            books = RunLogger(folder, RunWriter(folder, checkpoints, settings, sinks), summary)
            ending = _train(start, books, interruptions)
            steps = {name: entry.steps for name, entry in summary.behaviors.items() if entry.steps}
            if trained_with and steps.items() <= start.checkpoint.steps.items():
                books.writer.replace_configuration(trained_with)
                books.show(start.on_disk or start.checkpoint)
            return _conclude(ending, books, settings)


def _configuration_of(start: RunPlan, folder: RunFolder) -> bytes | None:
    """Evaluation takes its game from this file, so a resume that gets nowhere puts it back."""
    resumed = start.checkpoint.behaviors and folder.configuration.exists()
    return folder.read(folder.configuration) if resumed else None


def _infer(settings: RunSettings) -> int:
    settings = settings.model_copy(update={"torch_settings": TorchSettings()})  # no learner
    settings = keep_results_out_of_the_job(resolve(settings))
    inference.act_as_shipped(settings)
    env = settings.env_settings.env_path
    pair = EvalTask(inference.policy_of(settings), env, settings, episodes=None)
    sinks, build = _sinks(settings), pair.build  # either may be refused, before anything is changed
    with inference.records_folder(settings) as folder:
        interruptions = Interruptions(folder.stop_request)
        with interruptions.caught():
            with _refusing_what_cannot_be_written(folder):
                summary = _begin(folder, settings, Summary())
            with console.in_file(folder.logs):
                log.info("Acting with %s, without learning.", pair.policy.name)
                books = RunLogger(
                    folder, RunWriter(folder, CheckpointStore(folder), settings, sinks), summary
                )
                books.activity = "Not Training"
                job = partial(inference.infer, pair, books)
                return _conclude(
                    _on_ray(settings, build, books, interruptions, job), books, settings
                )


def _sinks(settings: RunSettings) -> list[SinkThread]:
    return [
        SinkThread(reference, settings) for reference in settings.fleet_settings.statistics_sinks
    ]


def _whereabouts(folder: RunFolder, settings: RunSettings) -> str:
    """On a cluster, this command may be running on another machine than its reader."""
    if settings.fleet_settings.address and not folder.is_remote:
        return f"{folder.path.absolute()} on {socket.gethostname()}"
    return str(folder)


@contextmanager
def _refusing_what_cannot_be_written(folder: RunFolder) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        with suppress(OSError):
            replacement.conclude(folder)
        raise PlayfleetError(
            f"{folder} cannot be written to: {error}. Free some space, mend the folder's "
            "permissions, or close the program that holds the file open."
        ) from error


def _open(folder: RunFolder, start: RunPlan) -> Summary:
    """The first changes to the folder."""
    before = folder.read_summary() if start.resuming else None
    if start.resuming:
        folder.fetch_records()
    elif contents.results(folder):
        replacement.begin(folder)
    else:
        contents.delete_run(folder)
    if start.resuming and not (before or folder.checkpoints.exists() or folder.originals.exists()):
        for path in [*folder.path.glob("*.onnx"), *folder.path.glob("*.yaml")]:
            files.write(folder.originals / path.name, folder.read(path))
        if folder.logs.exists():
            shutil.copytree(folder.logs, folder.originals / folder.logs.name)
    summary = before.carried_over() if before else Summary()
    summary.saved = bool(start.checkpoint.behaviors)
    return _begin(folder, start.settings, summary)


def _begin(folder: RunFolder, settings: RunSettings, summary: Summary) -> Summary:
    summary.seed, summary.pid = settings.env_settings.seed, os.getpid()
    summary.versions = provenance.versions()
    files.write(folder.summary, summary.model_dump_json(indent=2).encode())
    if not replacement.is_under_way(folder):
        files.write(folder.configuration, dump(settings).encode())
    folder.logs.mkdir(exist_ok=True)
    folder.begin()
    return summary


def _train(start: RunPlan, books: RunLogger, interruptions: Interruptions) -> RunResult:
    books.restore(start.checkpoint)
    for name, entry in books.summary.behaviors.items():
        with suppress(PlayfleetError):  # the config may have dropped it
            entry.max_steps = start.settings.behavior(name).max_steps
        log.info("%s resumes at step %d of %d.", name, entry.steps, entry.max_steps)
    if start.finished:
        log.info("This run has reached its limit. Raise max_steps to train it further.")
        return RunResult("finished", 0)
    settings, job = start.settings, partial(_coordinate, start, books)
    ended = limits.at_target(settings, start.bests_in(start.checkpoint))
    ended = ended or limits.out_of_time(settings, books.seconds)
    ending = ended or _on_ray(settings, start.build, books, interruptions, job)
    if ending.status == "finished" and not any(e.steps for e in books.summary.behaviors.values()):
        cause = "The time limit was reached before any step was learned, so there is no model."
        return RunResult.failure(PlayfleetError(f"{cause} Raise --time-limit."))
    return ending


def _on_ray(
    settings: RunSettings,
    build: Build,
    books: RunLogger,
    interruptions: Interruptions,
    job: Callable[[StopCheck], RunResult],
) -> RunResult:
    books.summary.build_hash = None  # a resume may have another build
    build.hash().add_done_callback(lambda read: setattr(books.summary, "build_hash", read.result()))
    try:
        if not settings.env_settings.env_path:
            log.info(
                "No --env was given. Press Play in the Editor when it is awaited.%s",
                name_editor_port(settings),
            )
        with closing(open_ray(settings, books.folder.logs)) as ray, console.live(books.summary):
            ray.connect()
            interruptions.catch()  # Ray has put in a handler of its own
            ending = job(
                lambda: (
                    interruptions.pending()
                    or _casualty(ray, books.folder)
                    or limits.out_of_time(settings, books.seconds)
                )
            )
            ending = explained(ending, ray)
            books.refresh()  # the last reading, before Ray's shutdown can pass for idle time
        if ending.status == "finished":  # whoever stops a run wants no wait
            books.summary.build_hash = build.hash().result()
        return ending
    except KeyboardInterrupt:
        return RunResult("interrupted", 130, "Stopped by a second Ctrl-C, without saving.")
    except SystemExit:  # that handler of Ray's
        return RunResult.by_signal("SIGTERM")
    except Exception as error:
        return RunResult.failure(error)


def _coordinate(start: RunPlan, books: RunLogger, outside: StopCheck) -> RunResult:
    from playfleet_cluster.coordinator import Coordinator
    from playfleet_cluster.training.lockstep import LockstepState
    from playfleet_cluster.training.state import TrainingState

    kind = LockstepState if start.settings.fleet_settings.reproducible else TrainingState
    return asyncio.run(Coordinator(kind(start, books), outside).train())


def _casualty(ray: RayConnection, folder: RunFolder) -> RunResult | None:
    if trouble := folder.storage_error():
        return RunResult.failure(trouble)
    return ray_failure(ray)


def _export_missing_models(summary: Summary, folder: RunFolder) -> None:
    """A run that ends without its learner has a recovery point, and no model of it."""
    for name, entry in summary.behaviors.items():
        if entry.steps and not folder.has_model(name, entry.steps):
            from playfleet_cluster.export import export_run

            try:
                export_run(folder, name, None)
            except (PlayfleetError, OSError) as error:
                log.warning("Could not write the model of %s: %s", name, error)


def _keep_the_old_run(folder: RunFolder, saved: bool) -> None:
    """Should this fail, on a full disk, the next command does it."""
    with suppress(OSError), folder.write_lock:
        replacement.conclude(folder)
    if not saved:
        log.info("This run has no checkpoint, so the one that --force was to replace is kept.")


def _name_missed_targets(summary: Summary, settings: RunSettings) -> None:
    for name, target in limits.targets(settings, summary.behaviors).items():
        best = summary.behaviors[name].best if name in summary.behaviors else None
        if not best or best.score < target:
            log.warning("%s has not reached its target of %g.", name, target)


def _conclude(ending: RunResult, books: RunLogger, settings: RunSettings) -> int:
    summary, folder = books.summary, books.folder
    for name in books.behaviors:
        books.flush_behavior(name)
    summary.status, summary.message, summary.pid = ending.status, ending.message, None
    summary.ended_by = ending.limit if ending.status == "finished" else None
    summary.seconds = round(books.seconds, 3)
    summary.advice = advise(summary, settings, psutil.cpu_count() or 1)
    books.writer.flush()
    books.writer.summary(summary)
    books.writer.close()
    files.delete(folder.stop_request)
    saved = books.writer.has_checkpoint
    if replacement.is_under_way(folder):
        _keep_the_old_run(folder, saved)
    if ending.status == "finished":
        for name in settings.behaviors.keys() - summary.behaviors.keys():
            log.warning("%s is in the config, but no agent of the game had it.", name)
        if ending.limit != "target_return" and not settings.checkpoint_settings.inference:
            _name_missed_targets(summary, settings)
    for line in view.result_lines(summary):
        log.info("%s", line)
    if saved:
        _export_missing_models(summary, folder)
    resume = f" To go on from the last checkpoint, {resume_advice(settings.checkpoint_settings)}."
    resume *= saved and ending.status != "finished"
    details = ending.error and folder.show(console.keep_error(folder.logs, ending.error))
    folder.sync()
    where = f"The run is in {_whereabouts(folder, settings)}."
    if ending.error is None:
        log.info("%s %s", f"{ending.message}{resume}" if ending.message else "Finished.", where)
        return ending.exit_code
    if settings.fleet_settings.address:
        log.info("%s", where)
    ours = not isinstance(ending.error, PlayfleetError)
    report = f"\nThis is a fault in playfleet. Please report it, with {details}." * ours
    raise PlayfleetError(f"{ending.message}{resume}{report}") from ending.error
