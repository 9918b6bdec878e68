"""The settings of a whole run."""

from contextlib import suppress
from difflib import get_close_matches
from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import Field, ValidationError, field_validator, model_validator

from playfleet.core.errors import PlayfleetError
from playfleet.core.tags import ELO
from playfleet.settings.behavior import BehaviorSettings
from playfleet.settings.inheritance import inherit, mark_explicit, merged
from playfleet.settings.parameters import ParameterSettings, as_curriculum
from playfleet.settings.values import (
    AnyCase,
    Block,
    Count,
    Duration,
    Exact,
    Flag,
    Name,
    NotNegative,
    Place,
    Positive,
    Size,
    SizeOrUnset,
    SizeOrZero,
    refusal,
    setting,
)

if TYPE_CHECKING:
    from playfleet.core.engine import Sampler
    from playfleet.core.specs import BehaviorSpec

DEFAULT_BASE_PORT = 5005

ImageLayout = Literal["channels_first", "channels_last", "vector"]
Autoreset = Literal["next_step", "same_step", "disabled"]


class EnvSettings(Block):
    """The `env_settings` block: which game runs, how many copies, and their restart limits."""

    env_path: Place | None = setting(None, "The built game. Without one, the Editor is awaited.")
    env_args: list[str] | None = setting(None, "Arguments for the game.")
    base_port: Annotated[int, Field(ge=1, le=65535), Exact] = setting(
        DEFAULT_BASE_PORT, "The first build's port. At 5005, free ports are picked instead."
    )
    num_envs: Size = setting(1, "Games to run at once. More than one needs `env_path`.")
    num_areas: Size = setting(1, "Training areas in each game that replicates them.")
    timeout_wait: Size = setting(60, "Seconds that a game may take to start.")
    seed: SizeOrUnset = setting(-1, "Seeds the games and the learner; -1 draws one.")
    max_lifetime_restarts: SizeOrUnset = setting(10, "Restarts for each engine; -1 for no limit.")
    restarts_rate_limit_n: SizeOrUnset = setting(
        1, "Restarts for each engine within the period; -1 for no limit."
    )
    restarts_rate_limit_period_s: SizeOrZero = setting(60, "That period, in seconds.")


class EngineSettings(Block):
    """The `engine_settings` block: the graphics and time settings that each game is sent."""

    width: SizeOrUnset = setting(84, "Width of the game's window, not of its cameras.")
    height: SizeOrUnset = setting(84, "Height of the game's window, not of its cameras.")
    quality_level: SizeOrUnset = setting(5, "Index into the game's quality levels.")
    time_scale: float = setting(20.0, "Game seconds for each real second.", ge=0, le=3.4e38)
    target_frame_rate: SizeOrUnset = setting(-1, "Most frames in a second; -1 for no limit.")
    capture_frame_rate: SizeOrUnset = setting(60, "Frames in a game second; 0 follows the clock.")
    no_graphics: Flag = setting(False, "Render nothing. Cameras then see nothing.")
    no_graphics_monitor: Flag = setting(False, "Render in the first game only.")


class CheckpointSettings(Block):
    """The `checkpoint_settings` block: the run's folder, and how the run starts."""

    run_id: Name = setting("ppo", "Names the run and its folder.")
    results_dir: Annotated[Place, Field(min_length=1)] = setting(
        "results", "The folder that holds the runs, or a URI such as `s3://bucket/runs`."
    )
    initialize_from: Place | None = setting(None, "A run whose weights this one starts from.")
    resume: Flag = setting(False, "Continue the run.")
    auto_resume: Flag = setting(False, "Continue the run if it exists, and start it otherwise.")
    force: Flag = setting(False, "Replace the run if it exists.")
    inference: Flag = setting(False, "Act without learning, up to `max_steps`.")
    load_model: Flag = setting(False, "No effect.")
    train_model: Flag = setting(False, "No effect.")


class TorchSettings(Block):
    """The `torch_settings` block, which chooses the learner's device."""

    device: Annotated[str | None, AnyCase] = setting(
        None, "The learner's device, such as `cpu` or `cuda:1`; a GPU if null and there is one."
    )


class FleetSettings(Block):
    """The `fleet_settings` block: the keys that ML-Agents does not have."""

    engine: Annotated[Name, AnyCase] = setting(
        "unity", "`unity`, `unreal`, `schola`, `godot` or `gym`. Left out, the build decides."
    )
    transport: Annotated[Literal["socket", "shm"], AnyCase] = setting(
        "socket", "How a game with Unreal's Learning Agents connects."
    )
    in_process: Flag | None = setting(
        None, "Step Gymnasium environments inside the worker. Null: Gymnasium's own classic ones."
    )
    autoreset: Annotated[Autoreset | None, AnyCase] = setting(
        None, "When a Gymnasium vector environment resets a copy. Null: as it declares."
    )
    image_layouts: dict[Name, Annotated[ImageLayout, AnyCase]] = setting(
        {}, "Gymnasium, Schola: `channels_first`, `channels_last` or `vector`, by observation."
    )
    teams: dict[Name, SizeOrZero] = setting(
        {}, "PettingZoo with `self_play`: the number of each agent's or behavior's team."
    )
    reproducible: Flag = setting(False, "Give the same weights however the processes are timed.")
    score: Name | None = setting(
        None, "The statistic that is the score, such as `is_success`. Null: the return, or the ELO."
    )
    scores: dict[Name, Name] = setting({}, "The same by behavior; these come first.")
    target_return: float | None = setting(
        None, "End the run once every behavior's best score has reached this."
    )
    target_returns: dict[Name, float] = setting({}, "The same by behavior; these come first.")
    time_limit: Duration | None = setting(
        None, "End the run after this long, resumes included: seconds, or like `90m` or `8h`."
    )
    hang_timeout: Positive | None = setting(
        None, "Seconds of silence after which a game is replaced; `timeout_wait` if null."
    )
    max_lag: SizeOrZero = setting(1, "Buffers that collection may run ahead of learning.")
    recovery_interval: Positive = setting(30.0, "Seconds between the learner's recovery points.")
    history_size: Annotated[Size, Field(ge=2)] = setting(
        24, "The most policies of each behavior that `RUN@all` names, from first to last."
    )
    recycle_after_steps: Count | None = setting(None, "Restart each game after this many steps.")
    recycle_above_mb: Positive | None = setting(None, "Restart a game that uses more memory.")
    address: Name | None = setting(
        None, "A Ray cluster: `auto`, `HOST:6379`, or its Jobs API as `http://HOST:8265`."
    )
    engine_cpus: NotNegative = setting(1.0, "On a cluster, the CPUs reserved for each engine.")
    engine_gpus: NotNegative = setting(0.0, "The same for GPUs; 0.25 puts four engines on one.")
    engine_resources: dict[Name, Positive] = setting({}, "The same for Ray's custom resources.")
    learner_cpus: NotNegative = setting(1.0, "On a cluster, the CPUs reserved for the learner.")
    ship_build: Flag = setting(True, "Copy the build to the nodes. If false, it is there already.")
    listen_host: Name = setting("127.0.0.1", "The address on which games are awaited.")
    fixed_ports: Flag = setting(
        False, "Use `base_port` even at 5005, and for an editor too. `--base-port` sets this."
    )
    inherit_defaults: Flag = setting(True, "If false, `default_settings` serves only the unlisted.")
    side_channels: list[str] = setting([], "Classes, as `module:Class` or `path/file.py:Class`.")
    statistics_sinks: list[str] = setting([], "Classes, named in the same way.")
    wandb: Name | None = setting(
        None, "Log to this Weights & Biases `PROJECT` or `ENTITY/PROJECT`."
    )
    mlflow: Place | None = setting(None, "Log to the MLflow server at this tracking URI.")
    format_version: Size = setting(1, "The version of this file's format.")

    @field_validator("format_version")
    @classmethod
    def _readable(cls, version: int) -> int:
        if version != 1:
            raise refusal(f"The file has format {version}, and this playfleet reads 1. Upgrade it.")
        return version


class RunSettings(Block):
    """A whole validated config, with `default_settings` merged into each behavior."""

    default_settings: BehaviorSettings | None = setting(
        None, "A behavior's keys. Listed behaviors inherit them, and unlisted ones use them."
    )
    behaviors: dict[Name, BehaviorSettings] = setting({}, "By the game's name for each behavior.")
    environment_parameters: dict[Name, ParameterSettings] | None = setting(
        None, "By name: a number, a sampler, or a `curriculum`."
    )
    env_settings: EnvSettings = setting(EnvSettings, "Which games run, and how many.")
    engine_settings: EngineSettings = setting(EngineSettings, "Sent to each game.")
    checkpoint_settings: CheckpointSettings = setting(CheckpointSettings, "The run and its folder.")
    torch_settings: TorchSettings = setting(TorchSettings, "Where the learner computes.")
    fleet_settings: FleetSettings = setting(FleetSettings, "Keys that ML-Agents does not have.")
    debug: Flag = setting(False, "Show tracebacks and detailed logs.")

    def behavior(self, name: str) -> BehaviorSettings:
        """Return a behavior's settings. Raises PlayfleetError if the config has none for it."""
        if name in self.behaviors:
            return self.behaviors[name]
        if self.default_settings or not self.behaviors:
            return self.default_settings or BehaviorSettings()
        listed = ", ".join(f"'{known}'" for known in self.behaviors)
        near = get_close_matches(name, self.behaviors, n=1)
        cure = f"Rename '{near[0]}' to '{name}'" if near else f"Add '{name}'"
        raise PlayfleetError(
            f"The game has the behavior '{name}', and the config has only {listed}. "
            f"{cure} under behaviors, or add default_settings."
        )

    def behavior_for(self, spec: "BehaviorSpec") -> BehaviorSettings:
        """Like `behavior`, but merged over any defaults that came with the game's own model."""
        settings = self.behavior(spec.name)
        if not spec.own:
            return settings
        explicit = settings.model_dump(exclude_unset=True, exclude_none=True)
        try:
            return BehaviorSettings.model_validate(merged(spec.own.defaults, explicit))
        except ValidationError as error:
            fault = error.errors()[0]
            raise PlayfleetError(
                f"{spec.name}: the game's settings and the config together give a wrong "
                f"{'.'.join(map(str, fault['loc']))}. {fault['msg']}"
            ) from None

    def scored_statistic(self, behavior: str) -> str | None:
        """The statistic that is a behavior's score, or None for the usual one: return or ELO."""
        name = self.fleet_settings.scores.get(behavior, self.fleet_settings.score)
        return None if name is None or name.casefold() in ("elo", ELO.casefold()) else name

    def sole_behavior(self, fallback: str) -> str:
        """Choose a behavior name for a game that has none: the config's only one, or `fallback`."""
        if len(self.behaviors) > 1 and fallback not in self.behaviors:
            raise PlayfleetError(
                f"The game does not name its behavior, and the config has several: "
                f"{', '.join(self.behaviors)}. Keep one, or call one '{fallback}'."
            )
        return next(iter(self.behaviors)) if len(self.behaviors) == 1 else fallback

    @property
    def fixed_port(self) -> int | None:
        """The first game's port, if the user has fixed it. Every dumped config holds 5005."""
        port = self.env_settings.base_port
        return port if port != DEFAULT_BASE_PORT or self.fleet_settings.fixed_ports else None

    @property
    def hang_timeout(self) -> float:
        """Seconds of silence after which a game counts as hung."""
        return self.fleet_settings.hang_timeout or float(self.env_settings.timeout_wait)

    def parameter_value(self, name: str, lesson_index: int) -> "float | Sampler":
        """Return what the game is sent for a parameter during one of its lessons."""
        from playfleet.core.engine import Sampler  # It imports numpy, which `check` does without.

        parameters = self.environment_parameters or {}
        sampler = parameters[name].curriculum[lesson_index].value
        distribution = sampler.sampler_parameters
        if sampler.sampler_type == "constant":
            return distribution.numbers()[0]
        seed = distribution.seed
        if seed == -1:
            unseeded = [
                (key, index)
                for key, parameter in parameters.items()
                for index, lesson in enumerate(parameter.curriculum)
                if lesson.value.sampler_parameters.seed == -1
            ]
            seed = (self.env_settings.seed + unseeded.index((name, lesson_index))) % 2**31
        return Sampler(sampler.sampler_type, distribution.numbers(), seed)

    @model_validator(mode="before")
    @classmethod
    def _inherit_defaults(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        defaults, behaviors = data.get("default_settings"), data.get("behaviors")
        if not (isinstance(defaults, dict) and isinstance(behaviors, dict)):
            return data
        # As in ML-Agents, the block is completed first. If it is faulty, its own field says so.
        with suppress(ValidationError):
            if not FleetSettings.model_validate(data.get("fleet_settings", {})).inherit_defaults:
                return data
            defaults = BehaviorSettings.model_validate(defaults).model_dump()
        return data | {"behaviors": {key: inherit(defaults, b) for key, b in behaviors.items()}}

    @model_validator(mode="wrap")
    @classmethod
    def _remember_explicit_keys(cls, data: Any, validate: Any) -> Any:
        """Mark only the user's own keys as set, since only those override a game's defaults."""
        settings = validate(data)
        if isinstance(data, dict):
            defaults = data.get("default_settings")
            mark_explicit(settings.default_settings, defaults)
            inherited = defaults if settings.fleet_settings.inherit_defaults else None
            for name, behavior in settings.behaviors.items():
                mark_explicit(behavior, merged(inherited, data["behaviors"].get(name)))
        return settings

    @field_validator("environment_parameters", mode="before")
    @classmethod
    def _as_curricula(cls, parameters: Any) -> Any:
        if not isinstance(parameters, dict):
            return parameters
        return {name: as_curriculum(name, value) for name, value in parameters.items()}
