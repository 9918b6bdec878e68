"""`playfleet train`."""

import asyncio
import logging
import os
import shutil
from collections.abc import Callable
from contextlib import closing, suppress

from cluster import console, view
from cluster.books import Books
from cluster.ending import Ending, Interruptions
from cluster.joining import Ray, open_ray
from cluster.start import Start, prepare, resolve
from playfleet.core.errors import PlayfleetError, UsageError
from playfleet.runs import files
from playfleet.runs.checkpoints import Checkpoints
from playfleet.runs.folder import RunFolder
from playfleet.runs.sinks import StatisticsSink
from playfleet.runs.summary import Summary
from playfleet.runs.writer import Writer
from playfleet.settings.loading import dump
from playfleet.settings.plugins import load_class
from playfleet.settings.schema import RunSettings

log = logging.getLogger(__name__)


def train(settings: RunSettings, notes: list[str]) -> int:
    names = settings.checkpoint_settings
    folder = RunFolder.of(names.results_dir, names.run_id)
    with console.on_screen():
        for note in notes:
            log.warning("%s", note)
        settings, checkpoints = resolve(settings), Checkpoints(folder)
        with folder.claimed():
            start, sinks = prepare(settings, folder, checkpoints), _make_sinks(settings)
            interruptions = Interruptions(folder.stop_request)
            with interruptions.caught():
                summary = _open(folder, start)
                with console.in_file(folder.logs):
                    books = Books(folder, Writer(folder, checkpoints, settings, sinks), summary)
                    ending = _train(start, books, interruptions)
                    return _conclude(ending, books, settings)


def _make_sinks(settings: RunSettings) -> list[StatisticsSink]:
    sinks = []
    for reference in settings.fleet_settings.statistics_sinks:
        kind = load_class(reference)
        try:
            sinks.append(kind(settings.model_dump(mode="json")))
        except Exception as error:
            raise UsageError(
                f"The statistics sink {reference} could not be made: {error!r}. "
                "Its constructor is given one argument, the run's settings as a dict."
            ) from error
    return sinks


def _open(folder: RunFolder, start: Start) -> Summary:
    """The first changes to the folder."""
    before = Summary.read(folder.summary) if start.resuming else None
    if not start.resuming:
        folder.clear()
    elif not before and not folder.checkpoints.exists() and not folder.originals.exists():
        for path in [*folder.path.glob("*.onnx"), *folder.path.glob("*.yaml")]:
            files.write(folder.originals / path.name, path.read_bytes())
        if folder.logs.exists():
            shutil.copytree(folder.logs, folder.originals / folder.logs.name)
    summary = before.carried_over() if before else Summary()
    summary.seed, summary.pid = start.settings.env_settings.seed, os.getpid()
    files.write(folder.summary, summary.model_dump_json(indent=2).encode())
    files.write(folder.configuration, dump(start.settings).encode())
    return summary


def _train(start: Start, books: Books, interruptions: Interruptions) -> Ending:
    books.go_back_to(start.checkpoint)
    for name, entry in books.summary.behaviors.items():
        with suppress(PlayfleetError):  # the config may have dropped it
            entry.max_steps = start.settings.behavior(name).max_steps
        log.info("%s resumes at step %d of %d.", name, entry.steps, entry.max_steps)
    try:
        if start.finished:
            return _already_finished(start, books.folder)
        if not start.settings.env_settings.env_path:
            log.info("No --env was given. Press Play in the Editor when it is awaited.")
        with (
            closing(open_ray(start.settings, books.folder.logs)) as ray,
            console.live(books.summary),
        ):
            ray.connect()
            interruptions.catch()  # Ray has put in a handler of its own
            return _coordinate(start, books, lambda: interruptions.pending() or _casualty(ray))
    except KeyboardInterrupt:
        return Ending("interrupted", 130, "Stopped by a second Ctrl-C, without saving.")
    except SystemExit:  # that handler of Ray's
        return Ending.by_signal("SIGTERM")
    except Exception as error:
        return Ending.failure(error)


def _coordinate(start: Start, books: Books, outside: Callable[[], Ending | None]) -> Ending:
    from cluster.coordinator import Coordinator
    from cluster.run import Run

    return asyncio.run(Coordinator(Run(start, books), outside).train())


def _casualty(ray: Ray) -> Ending | None:
    if casualty := ray.casualty():
        return Ending.failure(PlayfleetError(f"Ray's {casualty} has died, and the actors with it."))
    return None


def _already_finished(start: Start, folder: RunFolder) -> Ending:
    from cluster.commands.export import export_run

    log.info("This run has reached its limit. Raise max_steps to train it further.")
    steps = start.checkpoint.steps.items()
    for name in (n for n, s in steps if not folder.numbered(n, s).with_suffix(".onnx").exists()):
        export_run(folder, name, None)
    return Ending("finished", 0)


def _conclude(ending: Ending, books: Books, settings: RunSettings) -> int:
    summary, folder = books.summary, books.folder
    for name in books.pages:
        books.close_page(name)
    summary.status, summary.message, summary.pid = ending.status, ending.message, None
    books.writer.flush()
    books.writer.summary(summary)
    books.writer.close()
    files.delete(folder.stop_request)
    if ending.status == "finished":
        for name in settings.behaviors.keys() - summary.behaviors.keys():
            log.warning("%s is in the config, but no agent of the game had it.", name)
    for line in view.result_lines(summary):
        log.info("%s", line)
    saved = any(folder.checkpoints.glob("*.json"))
    resume = " To go on from the last checkpoint, repeat the command with --resume." * saved
    if ending.error is None:
        log.info(
            "%s The run is in %s.",
            f"{ending.message}{resume}" if ending.message else "Finished.",
            folder.path,
        )
        return ending.exit_code
    details = console.keep_error(folder.logs, ending.error)
    ours = not isinstance(ending.error, PlayfleetError)
    report = f"\nThis is a fault in playfleet. Please report it, with {details}." * ours
    raise PlayfleetError(f"{ending.message}{resume}{report}") from ending.error
