"""Writes model files from checkpoints, for `playfleet export` and for a run without a learner."""

import re
from pathlib import Path

from playfleet.core.errors import PlayfleetError, UsageError
from playfleet.learning.learner import restore_policy
from playfleet.learning.state.format import LearnerCheckpoint
from playfleet.runs.checkpoints.initial import read_checkpoint
from playfleet.runs.checkpoints.state import Checkpoint
from playfleet.runs.checkpoints.store import CheckpointStore
from playfleet.runs.folder import RunFolder
from playfleet.runs.opening import open_run
from playfleet.runs.references import LATEST, Reference, Selector
from playfleet.settings.schema import RunSettings
from playfleet_cluster.reporting import console
from playfleet_cluster.training.export import for_plugin, is_from_the_same_run, make_model


def export(
    source: Reference,
    behavior: str | None,
    out: Path | None,
    plugin: str | None = None,
    force: bool = False,
) -> int:
    """Export a run or a checkpoint file, and return the exit code."""
    with console.on_screen():
        if source.names_a_file:
            with source.open_enclosing_run() as (folder, path):
                _export_file(folder, path, source, out, plugin, force)
            return 0
        with open_run(source.location) as folder:
            if not out and folder.is_live():
                raise UsageError(f"{folder} is training, and writes its own models. Give --out.")
            folder.list_remote()
            export_run(folder, behavior, out, source.selector, plugin, force)
    return 0


def export_run(
    folder: RunFolder,
    behavior: str | None,
    out: Path | None,
    selector: Selector = LATEST,
    plugin: str | None = None,
    force: bool = False,
) -> None:
    """Export one behavior of a run, or all of them, to `out` or else into the run's folder."""
    checkpoints = CheckpointStore(folder)
    latest = checkpoints.load()
    checkpoint = latest if selector == LATEST else selector.load(checkpoints)
    if checkpoint is None:
        folder.refuse_a_sweep()
        raise UsageError(f"{folder} holds no checkpoint of playfleet's. Name a run or a .pt file.")
    names = list(checkpoint.behaviors) if behavior is None else [behavior]
    if not checkpoint.behaviors.keys() >= set(names) or (out and len(names) > 1):
        known = ", ".join(f"'{name}'" for name in checkpoint.behaviors)
        raise UsageError(f"{folder} has the behaviors {known}. Choose one with --behavior.")
    settings = RunSettings.model_validate(checkpoints.settings)
    for name in names:
        saved = checkpoint.behaviors[name]
        weights, reference_outputs = restore_policy(saved.state, folder.show(folder.behavior(name)))
        policy = (
            for_plugin(settings, weights, plugin, _game_plugin(latest, name)),
            reference_outputs,
        )
        token = checkpoints.run_token if out else None
        model = make_model(settings, *policy, saved.steps, saved.score.mean_return, token)
        is_best = selector.best and saved.best
        stem = folder.best_model(name, "") if is_best else folder.model(name, "")
        _write(folder, stem, out, model, overwrite=force or not out)
        if not out and selector == LATEST and folder.numbered(name, saved.steps).exists():
            _write(folder, folder.numbered_model(name, saved.steps, ""), None, model, True)


def _export_file(
    folder: RunFolder,
    path: Path,
    source: Reference,
    out: Path | None,
    plugin: str | None,
    force: bool,
) -> None:
    """Export one checkpoint file. `folder` is the run that the file at `path` may belong to."""
    weights, reference_outputs = restore_policy(read_checkpoint(source).state, folder.show(path))
    checkpoints = CheckpointStore(folder)
    latest = checkpoints.load()
    settings = RunSettings.model_validate(checkpoints.settings) if latest else None
    policy = (
        for_plugin(settings, weights, plugin, _game_plugin(latest, weights.spec.name)),
        reference_outputs,
    )
    steps = re.search(r"-(\d+)$", path.stem)
    token = checkpoints.run_token if out else None
    model = make_model(settings, *policy, int(steps[1]) if steps else None, None, token)
    _write(folder, path.with_suffix(""), out, model, overwrite=force or bool(latest and not out))


def _game_plugin(latest: Checkpoint | None, behavior: str) -> str:
    """Return the game's plugin version in the latest checkpoint. Older ones may lack it."""
    if latest is None or behavior not in latest.behaviors:
        return ""
    state = latest.behaviors[behavior].state
    return LearnerCheckpoint.from_bytes(state, behavior).header.spec.plugin


def _write(
    folder: RunFolder, stem: Path, out: Path | None, model: dict[str, bytes], overwrite: bool
) -> None:
    """Write a model's files. `out` is the path, or the common prefix if there are several."""
    if out:
        folder, stem = RunFolder(out.parent), out.with_suffix("")
    contents = {
        out if out and len(model) == 1 else Path(f"{stem}{suffix}"): content
        for suffix, content in model.items()
    }
    for path, content in contents.items():
        if not overwrite and _would_be_lost(folder, path, content):
            raise UsageError(
                f"{folder.show(path)} is there already, and no --out of this run has written it. "
                "Give another --out, or replace it with --force."
            )
    for path, content in contents.items():
        _write_file(folder, path, content)


def _would_be_lost(folder: RunFolder, path: Path, content: bytes) -> bool:
    """Whether `path` holds something other than an earlier export of the same behavior and run."""
    if not path.is_file():
        return False
    try:
        existing = folder.read(path)
    except OSError:
        return True
    return existing not in (b"", content) and not is_from_the_same_run(existing, content)


def _write_file(folder: RunFolder, path: Path, content: bytes) -> None:
    try:
        folder.write(path, content)
    except OSError as error:
        raise PlayfleetError(
            f"{folder.show(path)} cannot be written: {error.strerror or error}. Give another --out."
        ) from error
    print(f"Wrote {folder.show(path)}")
