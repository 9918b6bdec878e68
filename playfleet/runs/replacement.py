"""`--force`: the old run stays in its place until the new one has a checkpoint.

Until then the new run writes only its logs and its summary. A note, `replacing.json`, holds the
old summary and says which manifests are the old run's, so that the next command can finish or
undo a replacement that was cut short.
"""

from pydantic import ValidationError

from playfleet.runs import contents, files
from playfleet.runs.checkpoints.store import CheckpointStore
from playfleet.runs.folder import RunFolder
from playfleet.runs.summary import Summary
from playfleet.runs.versioning import Versioned


class _Note(Versioned):
    summary: Summary | None = None
    last_manifest: int


def begin(run: RunFolder) -> None:
    """Note the old run's summary and checkpoints, and delete its logs."""
    note = _Note(summary=run.read_summary(), last_manifest=CheckpointStore(run).last_number)
    files.write(run.replacing, note.model_dump_json(indent=1).encode())
    contents.delete_logs(run)


def is_under_way(run: RunFolder) -> bool:
    """Whether a replacement has begun and has not been concluded."""
    return run.replacing.exists()


def conclude(run: RunFolder) -> None:
    """Delete the old run if the new one has a checkpoint, and otherwise restore its summary."""
    if not is_under_way(run):
        return
    checkpoints = CheckpointStore(run)
    try:
        note = _Note.model_validate_json(run.read(run.replacing))
    except ValidationError:  # nothing is deleted on the word of a damaged note
        note = _Note(summary=run.read_summary(), last_manifest=checkpoints.last_number)
    if checkpoints.last_number > note.last_manifest:
        behaviors = note.summary.behaviors if note.summary else ()
        contents.delete_results(run, checkpoints.files_after(note.last_manifest), behaviors)
    elif note.summary:
        files.write(run.summary, note.summary.model_dump_json(indent=2).encode())
    else:
        files.delete(run.summary)
    files.delete(run.replacing)
