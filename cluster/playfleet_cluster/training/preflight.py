"""Everything that is checked and read before a run starts a process or changes a file."""

import io
import logging
import multiprocessing
import pkgutil
import secrets
from collections.abc import Mapping
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from playfleet.core.errors import PlayfleetError, UsageError
from playfleet.core.learning import Demonstrations, InitialState
from playfleet.engines import engine_kind
from playfleet.engines.builds.build import Build, locate
from playfleet.engines.support import images, unused_settings
from playfleet.policy.header import Header, outline
from playfleet.runs import contents
from playfleet.runs.checkpoints.initial import (
    InitialStates,
    read_mlagents_run,
    read_mlagents_status,
)
from playfleet.runs.checkpoints.state import Best, BuildId, Checkpoint
from playfleet.runs.checkpoints.store import CheckpointStore
from playfleet.runs.folder import RunFolder
from playfleet.settings.behavior import GAILSettings
from playfleet.settings.loading import changes
from playfleet.settings.plugins import load_class
from playfleet.settings.schema import RunSettings
from playfleet.settings.uris import without_credentials
from playfleet_cluster.training import limits
from playfleet_cluster.training.game_changes import game_change, reward_change

log = logging.getLogger(__name__)

BEST_IS_KEPT = "Any best model so far is kept as BEHAVIOR/BEHAVIOR-STEP."


@dataclass(frozen=True)
class RunPlan:
    """What a run starts from: its settings, its build, and its checkpoint or initial weights."""

    settings: RunSettings  # with the seed drawn and the build found
    build: Build
    demonstrations: Demonstrations
    resuming: bool
    checkpoint: Checkpoint  # empty, unless one of ours is resumed
    initial_states: InitialStates
    on_disk: Checkpoint | None = None  # `checkpoint` before any outdated scores were reset
    changed_games: tuple[str, ...] = ()  # the behaviors whose scores those were
    changed_settings: tuple[str, ...] = ()  # since the checkpoint

    @cached_property
    def unfinished(self) -> set[str]:
        """The resumed behaviors that have steps left. The run waits for them to appear."""
        settings = self.settings
        return {
            name
            for name, saved in self.checkpoint.behaviors.items()
            if (name in settings.behaviors or settings.default_settings)
            and saved.steps < settings.behavior(name).max_steps
        }

    @property
    def finished(self) -> bool:
        """Whether a resumed run has no steps left to train."""
        return bool(self.checkpoint.behaviors) and not self.unfinished and not self.missing

    @property
    def missing(self) -> set[str]:
        """Behaviors in the config that the resumed run has not trained."""
        return self.settings.behaviors.keys() - self.checkpoint.behaviors.keys()

    def bests_in(self, checkpoint: Checkpoint) -> dict[str, Best | None]:
        """Return the best policy's record for each behavior that the config still has.

        A behavior that the config has gained since the checkpoint gets None.
        """
        settings = self.settings
        return dict.fromkeys(self.missing if self.checkpoint.behaviors else ()) | {
            name: saved.best
            for name, saved in checkpoint.behaviors.items()
            if name in settings.behaviors or settings.default_settings or not settings.behaviors
        }

    def initial_state(self, behavior: str, checkpoint: Checkpoint) -> InitialState | None:
        """Return the state that a behavior's learner starts from, or None for new weights."""
        if saved := checkpoint.behaviors.get(behavior):
            changed = behavior in self.changed_games and checkpoint.steps == self.checkpoint.steps
            source = f"the checkpoint at step {saved.steps}"
            return InitialState(source, saved.state, resume=True, game_changed=changed)
        return self.initial_states.find(behavior, self.settings)


def resolve(settings: RunSettings) -> RunSettings:
    """Check the settings, and return a copy with the build found and the seed drawn.

    It also tries the torch device and the user's side channels. Raises UsageError.
    """
    settings = settings.model_copy(deep=True)
    env, fleet = settings.env_settings, settings.fleet_settings
    engine_kind(fleet.engine).check_settings(settings)
    limits.check_targets(settings)
    _check_reproducible(settings)
    for note in unused_settings.check(settings):
        log.warning("%s", note)
    env.env_path = locate(settings)
    if env.seed == -1:
        env.seed = secrets.randbelow(10_000)
    for reference in fleet.side_channels:
        load_class(reference)
    if settings.torch_settings.device not in (None, "cpu") and not fleet.address:
        # In a process of its own, so that this one holds neither torch nor a GPU's memory.
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            try:
                pool.submit(_try_device, settings.torch_settings.device).result()
            except PlayfleetError as error:
                raise UsageError(str(error)) from None
    return settings


def prepare(settings: RunSettings, folder: RunFolder, checkpoints: CheckpointStore) -> RunPlan:
    """Decide between starting and resuming, and read what either needs. Raises UsageError."""
    checkpoint_settings = settings.checkpoint_settings
    exists = folder.holds_a_run() or bool(contents.models(folder))
    resuming = checkpoint_settings.resume or (checkpoint_settings.auto_resume and exists)
    if not folder.holds_a_run() and folder.holds_a_sweep():
        raise UsageError(
            f"{folder} holds a sweep. Go on with it by playfleet sweep, or choose another --run-id."
        )
    if resuming and not exists:
        raise UsageError(
            f"There is no run to resume in {folder}. Check --run-id and --results-dir, "
            "or leave out --resume to start one."
        )
    if not (resuming or checkpoint_settings.force) and (results := contents.results(folder)):
        raise _folder_in_use_error(folder, results[0])
    if resuming:
        checkpoint, initial_states = _resume(settings, folder, checkpoints)
    else:
        checkpoint, initial_states = Checkpoint(), _read_initial_states(settings)
    build, demonstrations = Build(settings), _read_demonstrations(settings)
    plan = RunPlan(settings, build, demonstrations, resuming, checkpoint, initial_states)
    plan = replace(plan, changed_settings=_changed_settings(checkpoints, settings))
    if not checkpoint.behaviors or plan.finished:
        return plan
    return _without_old_scores(plan, RunSettings.model_validate(checkpoints.settings), folder)


def _folder_in_use_error(folder: RunFolder, result: Path) -> UsageError:
    if contents.checkpoints(folder):
        return UsageError(
            f"{folder} already holds a run. Continue it with --resume, "
            "replace it with --force, or choose another --run-id."
        )
    return UsageError(
        f"{folder} already holds a run's results, such as {folder.show(result)}. "
        "Choose another --run-id, or give them up with --force."
    )


def _without_old_scores(plan: RunPlan, before: RunSettings, folder: RunFolder) -> RunPlan:
    """Reset the scores of behaviors whose game or rewards have changed.

    An old score says nothing about the new game, and must not count toward `target_return`.
    """
    checkpoint, build = plan.checkpoint, plan.checkpoint.build
    if build == BuildId() and (summary := folder.read_summary()) and summary.format_version == 1:
        build = BuildId(hash=summary.build_hash)  # such a run stored it only in its summary
    changed = game_change(before, plan.settings, checkpoint.lessons, plan.build.is_same(build))
    outdated = []
    for name in checkpoint.behaviors:
        if why := changed or reward_change(before, plan.settings, name):
            log.info("%s: %s, so its score starts anew. %s", name, why, BEST_IS_KEPT)
            outdated.append(name)
    unscored = checkpoint.unscored(outdated)
    return replace(plan, checkpoint=unscored, on_disk=checkpoint, changed_games=tuple(outdated))


def _resume(
    settings: RunSettings, folder: RunFolder, checkpoints: CheckpointStore
) -> tuple[Checkpoint, InitialStates]:
    """Load our latest checkpoint, and mlagents-learn's files for behaviors that it lacks."""
    checkpoint, from_mlagents = checkpoints.load(), read_mlagents_run(folder, resume=True)
    if checkpoint:
        headers = {
            name: Header.of(outline(io.BytesIO(saved.state), name), f"The checkpoint of {name}")
            for name, saved in checkpoint.behaviors.items()
        }
        _keep_image_layouts(checkpoints, headers, settings)
        _check_changes(checkpoints, headers, settings)
    if checkpoint or from_mlagents:
        return checkpoint or read_mlagents_status(folder), InitialStates(from_mlagents, {})
    _refuse_to_start_over(folder)
    log.warning("%s has no checkpoint yet, so it starts at step 0.", folder)
    return Checkpoint(), _read_initial_states(settings)


def _read_initial_states(settings: RunSettings) -> InitialStates:
    return InitialStates.read(settings, engine_kind(settings.fleet_settings.engine).read_model)


def _check_reproducible(settings: RunSettings) -> None:
    fleet = settings.fleet_settings
    for key in ("time_limit", "recycle_after_steps", "recycle_above_mb"):
        if fleet.reproducible and getattr(fleet, key):
            raise UsageError(
                f"--reproducible cannot be combined with {key}, whose effect depends on how the "
                "processes are timed. Leave out one of them."
            )


def _try_device(device: str | None) -> None:
    pkgutil.resolve_name("playfleet.learning.backend.device:choose_device")(device)


def _refuse_to_start_over(folder: RunFolder) -> None:
    """Raise UsageError if a run without a checkpoint has results that step 0 would replace.

    A run that was killed before its first checkpoint has nothing to lose, and may start again.
    """
    summary, models = folder.read_summary(), contents.models(folder)
    killed_early = summary is not None and summary.status == "running" and not summary.saved
    if not contents.results(folder) or (killed_early and not models):
        return
    if stray := next(
        (p for p in contents.checkpoints(folder) if p.parent != folder.checkpoints), None
    ):
        raise UsageError(
            f"{folder} has lost the manifests in its checkpoints folder, and cannot be resumed. "
            f"Restore them, or start a new run with init_path: {folder.show(stray.parent)}"
        )
    if models and not folder.behavior_folders():
        raise UsageError(
            f"{folder} has models and no checkpoint, as the copy of a cluster's run does. Resume "
            "it with the --address that trained it, or copy its whole folder here."
        )
    raise UsageError(
        f"{folder} has {'models' if models else 'statistics'} and no checkpoint, so it cannot be "
        "resumed. Restore its checkpoints folder and .pt files, or choose another --run-id."
    )


def _keep_image_layouts(
    checkpoints: CheckpointStore, headers: Mapping[str, Header], settings: RunSettings
) -> None:
    """Go on reading images as the run did. A run of 0.1.0 stores that only in its policies."""
    fleet, stored = settings.fleet_settings, checkpoints.settings.get("fleet_settings", {})
    if "image_layouts" in stored:
        fleet.image_layouts = stored["image_layouts"] | fleet.image_layouts
    else:
        images.keep_layouts(settings, [header.spec for header in headers.values()])


def _check_changes(
    checkpoints: CheckpointStore, headers: Mapping[str, Header], settings: RunSettings
) -> None:
    """Log the settings that a resume changes, and refuse a network that the weights do not fit."""
    for name, header in headers.items():
        if name in settings.behaviors or settings.default_settings or not settings.behaviors:
            header.check_resumable_with(settings.behavior_for(header.spec))
    for change in _changed_settings(checkpoints, settings):
        log.info("Changed since the checkpoint: %s", change)


def _changed_settings(checkpoints: CheckpointStore, settings: RunSettings) -> tuple[str, ...]:
    if not checkpoints.in_use:
        return ()
    before = RunSettings.model_validate(checkpoints.settings)
    found = changes(before.model_dump(mode="json"), settings.model_dump(mode="json"))
    return tuple(without_credentials(c) for c in found if not c.startswith("env_settings.seed"))


def _read_demonstrations(settings: RunSettings) -> Demonstrations:
    paths = set()
    for behavior in filter(None, [*settings.behaviors.values(), settings.default_settings]):
        if behavior.behavioral_cloning:
            paths.add(behavior.behavioral_cloning.demo_path)
        paths |= {
            s.demo_path for s in behavior.reward_signals.values() if isinstance(s, GAILSettings)
        }
    engine = engine_kind(settings.fleet_settings.engine)
    return {path: engine.read_demonstrations(path) for path in sorted(paths)}
