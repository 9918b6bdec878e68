"""A command's first changes to its run folder, once every check has passed."""

import os
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from playfleet.core.errors import PlayfleetError
from playfleet.runs import contents, files, replacement
from playfleet.runs.folder import RunFolder
from playfleet.runs.summary import Resume, Summary
from playfleet.settings.loading import dump
from playfleet.settings.schema import RunSettings
from playfleet_cluster.reporting import provenance
from playfleet_cluster.training.preflight import RunPlan


def open_for_training(folder: RunFolder, plan: RunPlan) -> Summary:
    """Make the folder ready to start, resume or replace its run. Returns the first summary."""
    with _naming_write_errors(folder):
        before = folder.read_summary() if plan.resuming else None
        if plan.resuming:
            folder.fetch_records()
            if not (before or folder.checkpoints.exists() or folder.originals.exists()):
                _keep_mlagents_files(folder)
        elif contents.results(folder):
            replacement.begin(folder)
        else:
            contents.delete_run(folder)
        summary = before.carried_over() if before else Summary()
        summary.saved = bool(plan.checkpoint.behaviors)
        if summary.saved and not plan.finished:
            steps, changes = plan.checkpoint.steps, list(plan.changed_settings)
            summary.add_resume(Resume(time=time.time(), steps=steps, changes=changes))
        return _begin(folder, plan.settings, summary)


def open_for_inference(folder: RunFolder, settings: RunSettings) -> Summary:
    """Make the folder ready for the records of `--inference`. Returns the first summary."""
    with _naming_write_errors(folder):
        return _begin(folder, settings, Summary())


def _keep_mlagents_files(folder: RunFolder) -> None:
    """Copy the files of an mlagents-learn run that resuming it will replace."""
    for path in [*folder.path.glob("*.onnx"), *folder.path.glob("*.yaml")]:
        files.write(folder.originals / path.name, folder.read(path))
    if folder.logs.exists():
        shutil.copytree(folder.logs, folder.originals / folder.logs.name)


def _begin(folder: RunFolder, settings: RunSettings, summary: Summary) -> Summary:
    summary.seed, summary.pid = settings.env_settings.seed, os.getpid()
    summary.versions = provenance.versions()
    files.write(folder.summary, summary.model_dump_json(indent=2).encode())
    if not replacement.is_under_way(folder):
        files.write(folder.configuration, dump(settings).encode())
    folder.logs.mkdir(exist_ok=True)
    folder.begin()
    return summary


@contextmanager
def _naming_write_errors(folder: RunFolder) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        with suppress(OSError):
            replacement.conclude(folder)
        raise PlayfleetError(
            f"{folder} cannot be written to: {error}. Free some space, fix the folder's "
            "permissions, or close the program that holds the file open."
        ) from error
