"""`playfleet export`."""

import re
from pathlib import Path

from cluster import console
from cluster.models import make_model
from playfleet.core.errors import PlayfleetError, UsageError
from playfleet.learning.learner import restore_policy
from playfleet.runs import files
from playfleet.runs.checkpoints import Checkpoints
from playfleet.runs.folder import RunFolder
from playfleet.runs.origins import read_checkpoint
from playfleet.settings.schema import RunSettings


def export(source: Path, behavior: str | None, out: Path | None) -> int:
    with console.on_screen():
        if source.is_dir():
            export_run(RunFolder(source), behavior, out)
        else:
            _export_file(source, out)
    return 0


def export_run(folder: RunFolder, behavior: str | None, out: Path | None) -> None:
    checkpoints = Checkpoints(folder)
    checkpoint = checkpoints.load()
    if checkpoint is None:
        raise UsageError(
            f"{folder.path} holds no checkpoint of playfleet's. Name a run or a .pt file."
        )
    names = list(checkpoint.behaviors) if behavior is None else [behavior]
    if not checkpoint.behaviors.keys() >= set(names) or (out and len(names) > 1):
        known = ", ".join(f"'{name}'" for name in checkpoint.behaviors)
        raise UsageError(f"{folder.path} has the behaviors {known}. Choose one with --behavior.")
    settings = RunSettings.model_validate(checkpoints.settings)
    for name in names:
        saved = checkpoint.behaviors[name]
        policy = restore_policy(saved.state, str(folder.behavior(name)))
        model = make_model(settings, *policy, saved.steps, saved.score.mean)
        _write(out or folder.model(name), model)
        if not out and (numbered := folder.numbered(name, saved.steps)).exists():
            _write(numbered.with_suffix(".onnx"), model)


def _export_file(source: Path, out: Path | None) -> None:
    policy = restore_policy(read_checkpoint(source).state, str(source))
    checkpoints = Checkpoints(RunFolder(source.absolute().parent.parent))
    settings = RunSettings.model_validate(checkpoints.settings) if checkpoints.load() else None
    steps = re.search(r"-(\d+)$", source.stem)
    model = make_model(settings, *policy, int(steps[1]) if steps else None, None)
    _write(out or source.with_suffix(".onnx"), model)


def _write(path: Path, model: bytes) -> None:
    try:
        files.write(path, model)
    except OSError as error:
        raise PlayfleetError(
            f"{path} cannot be written: {error.strerror}. Give another --out."
        ) from error
    print(f"Wrote {path}")
