"""Which files in a run's folder are the run's own. It may also hold notes, or nested runs."""

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from playfleet.runs import files
from playfleet.runs.folder import (
    BEST,
    CHECKPOINT_FILES,
    INCIDENT_FOLDERS,
    MODEL_ENDINGS,
    OUR_EVENTS,
    RunFolder,
    model_files,
)
from playfleet.runs.names import file_name

_PARTS = r"_?part-\d+\.parquet"
_LOGS = (
    r"(Player|Godot|Gym|Schola)-.*\.log(\.\d+)?|(playfleet|ray)\.log.*|error-\d+\.txt"
    r"|(timers|training_status)\.json"
)


def models(run: RunFolder) -> list[Path]:
    """The run's model files. All at the top count, since a behavior could overwrite any of them."""
    return [*_matching(run.path, f".+({MODEL_ENDINGS})"), *_models_below(run)]


def checkpoints(run: RunFolder) -> list[Path]:
    """The run's checkpoint files, manifests first so that none outlasts its files."""
    own = sorted(_matching(run.checkpoints, CHECKPOINT_FILES), key=lambda p: p.suffix != ".json")
    return own + _in_behavior_folders(run, r"NAME-\d+\.pt|checkpoint\.pt")


def statistics(run: RunFolder) -> list[Path]:
    """The run's TensorBoard event files and Parquet files."""
    events = _in_behavior_folders(run, r"events\.out\.tfevents\..*")
    return [*events, *_matching(run.episodes, _PARTS), *_matching(run.metrics, _PARTS)]


def results(run: RunFolder) -> list[Path]:
    """The files that only `--force` may delete. A run that took no step has none."""
    summary, recorded = run.read_summary(), statistics(run)
    if summary and not any(behavior.steps for behavior in summary.behaviors.values()):
        recorded = [path for path in recorded if path.suffix not in (".parquet", OUR_EVENTS)]
    return [*models(run), *checkpoints(run), *recorded]


def delete_results(
    run: RunFolder, spared: Iterable[Path] = (), behaviors: Iterable[str] = ()
) -> None:
    """Delete the checkpoints, statistics and models, also those of `behaviors` with no folder."""
    folders, keep = run.behavior_folders(), set(spared)
    stems = {*folders, *(run.path / file_name(name) for name in behaviors)}
    latest = [path for stem in stems for path in model_files(stem)]
    records = *statistics(run), *_matching(run.path, re.escape(run.distributions.name))
    for path in (*checkpoints(run), *latest, *_models_below(run), *records):
        if path not in keep:
            run.backlog.delete(path)
    _remove_if_empty([run.checkpoints, run.episodes, run.metrics, *folders])


def delete_logs(run: RunFolder) -> None:
    """Delete the logs and incidents, except any that another program holds open."""
    for incident in run.incidents.glob(INCIDENT_FOLDERS):
        with suppress(OSError):
            files.delete_folder(incident, files.BRIEF_SECONDS)
    for path in _matching(run.logs, _LOGS):
        with suppress(OSError):
            files.delete(path, files.BRIEF_SECONDS)
    _remove_if_empty([run.logs, run.incidents])


def delete_run(run: RunFolder) -> None:
    """Delete all of the run's own files, and leave any others."""
    summary = run.read_summary()
    delete_results(run, behaviors=summary.behaviors if summary else ())
    delete_logs(run)
    run.backlog.delete(run.summary)


def set_aside(run: RunFolder, paths: Sequence[Path]) -> None:
    """Move these files into a new folder, `earlier/N/`."""
    numbers = [int(path.name) for path in run.earlier.glob("*") if path.name.isdecimal()]
    aside = run.earlier / str(max(numbers, default=0) + 1)
    for path in paths:
        files.write(aside / path.relative_to(run.path), run.read(path))
    for path in paths:
        files.delete(path)


def _models_below(run: RunFolder) -> list[Path]:
    return _in_behavior_folders(run, rf"(NAME-\d+|{BEST})({MODEL_ENDINGS})")


def _in_behavior_folders(run: RunFolder, pattern: str) -> list[Path]:
    """The files in behaviors' folders that match. NAME stands for the folder's name."""
    return [
        path
        for folder in run.behavior_folders()
        for path in _matching(folder, pattern.replace("NAME", re.escape(folder.name)))
    ]


def _matching(folder: Path, pattern: str) -> list[Path]:
    return sorted(path for path in folder.glob("*") if re.fullmatch(pattern, path.name))


def _remove_if_empty(folders: Iterable[Path]) -> None:
    for folder in folders:
        with suppress(OSError):
            folder.rmdir()
