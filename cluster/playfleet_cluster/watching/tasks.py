"""Sets up an evaluation's game to be watched: one of it, drawn, and at real speed."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from playfleet.core.engine import EngineGone
from playfleet.core.errors import PlayfleetError, UsageError
from playfleet.core.scratch import Scratch
from playfleet.engines import engine_kind
from playfleet.engines.launch import Launch
from playfleet.inference.policies import EvalPolicy
from playfleet.settings.overrides import Override
from playfleet.settings.schema import RunSettings
from playfleet.watching.footage import Footage, View, open_footage
from playfleet.watching.playback import WeightsFor
from playfleet_cluster.evaluation.tasks import EvalTask, make_task

# These replace the run's own, which were chosen for speed. The user's flags replace them in turn.
_FOR_WATCHING = {
    "env_settings.num_areas": 1,
    "engine_settings.no_graphics": False,
    "engine_settings.no_graphics_monitor": False,
    "engine_settings.width": 1280,
    "engine_settings.height": 720,
    "engine_settings.time_scale": 1.0,
    "engine_settings.target_frame_rate": 60,
    "engine_settings.capture_frame_rate": 0,  # the game follows the clock
}


def watching_task(policy: EvalPolicy, env: str | None, overrides: Sequence[Override]) -> EvalTask:
    """Resolve and check the settings for watching a policy. Raises UsageError."""
    defaults = [Override(key, value) for key, value in _FOR_WATCHING.items()]
    if policy.trained_with:
        _refuse_external_acting(policy.trained_with)
    task = make_task(policy, env, None, [*defaults, *overrides])
    _refuse_external_acting(task.settings)
    return task


def _refuse_external_acting(settings: RunSettings) -> None:
    if engine_kind(engine := settings.fleet_settings.engine).runs_policy:
        raise UsageError(
            f"A game of the {engine} engine runs the policy itself, so playfleet cannot play it at "
            "real speed. Load the run's model in the editor, and press Play there."
        )


def weights_of(task: EvalTask) -> WeightsFor:
    """Return the function that gives each behavior the task's policy."""
    return lambda spec: task.policy.weights(spec, task.deterministic(spec.name))


@contextmanager
def footage_of(task: EvalTask, view: View) -> Iterator[Footage]:
    """Launch the task's game. A fault of the game is a PlayfleetError, and its logs are kept.

    Raises EngineGone if a person has ended the game.
    """
    settings = task.settings.model_copy(deep=True)
    settings.env_settings.env_path = task.build.program
    with Scratch() as logs:
        seed = settings.env_settings.seed % 2**31
        launch = Launch(settings, 0, seed, logs, task.parameters, watched=True)
        try:
            with open_footage(launch, weights_of(task), view) as footage:
                yield footage
        except EngineGone as gone:
            if not gone.incident:
                raise
            for name, content in gone.incident.evidence.items():
                (logs / name).write_bytes(content)
            raise PlayfleetError(f"{gone} The evidence is in {logs}.") from None
