"""Writes model files from checkpoints, for `playfleet export` and for a run without a learner."""

import re
from dataclasses import replace
from pathlib import Path

from playfleet.core.errors import PlayfleetError, UsageError
from playfleet.core.policy import ReferenceOutputs, Weights
from playfleet.learning.learner import restore_policy
from playfleet.learning.state.format import LearnerCheckpoint
from playfleet.runs.checkpoints.history import history_steps
from playfleet.runs.checkpoints.initial import read_checkpoint
from playfleet.runs.checkpoints.state import Checkpoint
from playfleet.runs.checkpoints.store import CheckpointStore
from playfleet.runs.folder import RunFolder
from playfleet.runs.opening import open_run
from playfleet.runs.references import ALL, LATEST, Reference, Selector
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
            for selector in _each_policy(folder, source.selector, out):
                export_run(folder, behavior, out, selector, plugin, force)
    return 0


def _each_policy(folder: RunFolder, selector: Selector, out: Path | None) -> list[Selector]:
    """Split `@all` into its steps."""
    if selector.text != ALL:
        return [selector]
    if out:
        raise UsageError(
            f"@{ALL} makes a model of each step, and --out names one file. Leave out --out, and "
            "they are written into the behaviors' folders."
        )
    return [Selector(str(step)) for step in history_steps(folder)] or [LATEST]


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
    checkpoint = latest if selector == LATEST else selector.load(folder)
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
        policy = restore_for_export(
            saved.state, folder.show(folder.behavior(name)), settings, latest, plugin
        )
        token = checkpoints.run_token if out else None
        model = make_model(settings, *policy, saved.steps, saved.score.mean_return, token)
        stem = folder.model(name, "")
        if selector.best and saved.best:
            stem = folder.best_model(name, "")
        elif selector.step is not None:
            stem = folder.numbered_model(name, saved.steps, "")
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
    state = read_checkpoint(source).state
    checkpoints = CheckpointStore(folder)
    latest = checkpoints.load()
    settings = RunSettings.model_validate(checkpoints.settings) if latest else None
    policy = restore_for_export(state, folder.show(path), settings, latest, plugin)
    steps = re.search(r"-(\d+)$", path.stem)
    token = checkpoints.run_token if out else None
    model = make_model(settings, *policy, int(steps[1]) if steps else None, None, token)
    _write(folder, path.with_suffix(""), out, model, overwrite=force or bool(latest and not out))


def restore_for_export(
    state: bytes,
    source: str,
    settings: RunSettings | None,
    latest: Checkpoint | None,
    plugin: str | None,
) -> tuple[Weights, ReferenceOutputs]:
    """Load a policy for export, with what the run's `latest` checkpoint knows of the game.

    An earlier one may lack the plugin's version, or be from before the first action mask.
    """
    weights, reference_outputs = restore_policy(state, source)
    spec, announced = weights.spec, ""
    if latest and spec.name in latest.behaviors:
        game = LearnerCheckpoint.from_bytes(
            latest.behaviors[spec.name].state, spec.name
        ).header.spec
        spec, announced = replace(spec, masked=spec.masked or game.masked), game.plugin
    return for_plugin(settings, replace(weights, spec=spec), plugin, announced), reference_outputs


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
