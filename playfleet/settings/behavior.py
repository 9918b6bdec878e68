"""The settings of one behavior: its trainer, networks and reward signals."""

from importlib.metadata import entry_points
from typing import Annotated, Any, ClassVar, Literal

from pydantic import (
    ConfigDict,
    SerializeAsAny,
    ValidationInfo,
    field_validator,
    model_serializer,
    model_validator,
)

from playfleet.settings.values import (
    AnyCase,
    Block,
    Count,
    CountOrZero,
    Flag,
    Fraction,
    Name,
    NotNegative,
    Place,
    PositiveOrAuto,
    Size,
    SizeOrAuto,
    SizeOrZero,
    refusal,
    setting,
)

Schedule = Annotated[Literal["linear", "constant"], AnyCase]
Encoder = Annotated[Literal["simple", "nature_cnn", "match3", "fully_connected", "resnet"], AnyCase]

_OWN_KEYS = {"buffers_per_update", "max_grad_norm", "prioritized", "target_networks"}


class _WithOwnKeys(Block):
    """One of ML-Agents' blocks, to which playfleet has added keys."""

    @model_serializer(mode="wrap")
    def _keep_to_mlagents_keys(self, dump: Any) -> Any:
        """Omit our own keys from dumps unless they are used, since mlagents-learn refuses them."""
        keys, fields = dump(self), type(self).model_fields
        for key in (_OWN_KEYS & keys.keys()) - self.model_fields_set:
            if keys[key] == fields[key].default:
                del keys[key]
        return keys


class Hyperparameters(_WithOwnKeys):
    """The base of each trainer's `hyperparameters` block."""

    reuse_key: ClassVar[str]  # the key that says how much is learned from each step

    @property
    def reuse(self) -> float | None:
        """The value of that key, or None for `auto`."""
        value = getattr(self, self.reuse_key)
        return None if value == "auto" else float(value)


class PPOHyperparameters(Hyperparameters):
    """The `hyperparameters` block for `trainer_type: ppo`."""

    reuse_key = "num_epoch"

    batch_size: Size = setting(1024, "Steps in each gradient step.")
    buffer_size: Size = setting(10240, "Steps gathered for each update, over all engines.")
    buffers_per_update: Size = setting(
        1, "Each update trains on this many of the latest buffers, its own included."
    )
    learning_rate: NotNegative = setting(3e-4, "Adam's step size.")
    beta: NotNegative = setting(5e-3, "Weight of the entropy bonus.")
    epsilon: NotNegative = setting(0.2, "Clip range of the probability ratio.")
    lambd: Fraction = setting(0.95, "Lambda of the advantage estimate.")
    num_epoch: SizeOrAuto = setting(
        3, "Passes over the buffer in each update. `auto` fills the learner's idle time."
    )
    max_grad_norm: NotNegative = setting(
        0.0, "Longer gradients are cut to this length; 0 for never."
    )
    shared_critic: Flag = setting(False, "Put the value heads on the actor's body. PPO only.")
    learning_rate_schedule: Schedule = setting("linear", "Linear falls to 1e-10 at `max_steps`.")
    beta_schedule: Schedule = setting(
        "linear", "Linear falls to 1e-5. Follows `learning_rate_schedule` unless given."
    )
    epsilon_schedule: Schedule = setting(
        "linear", "Linear moves to 0.1. Follows `learning_rate_schedule` unless given."
    )

    @model_validator(mode="after")
    def _follow_learning_rate_schedule(self) -> "PPOHyperparameters":
        for key in {"beta_schedule", "epsilon_schedule"} - self.model_fields_set:
            setattr(self, key, self.learning_rate_schedule)
        return self


class POCAHyperparameters(PPOHyperparameters):
    """PPO's keys, except that `shared_critic` is refused."""

    shared_critic: Flag = setting(False, "POCA's critic is always separate.", exclude=True)

    @field_validator("shared_critic")
    @classmethod
    def _separate(cls, shared: bool) -> bool:
        if shared:
            raise refusal("POCA's critic is always a separate network. Remove this key.")
        return shared


class PluginHyperparameters(PPOHyperparameters):
    """PPO's keys, plus any others, which a plug-in finds in `model_extra` and checks itself."""

    model_config = ConfigDict(extra="allow")

    num_epoch: Size = setting(3, "Passes over the buffer in each update.")


class SACHyperparameters(Hyperparameters):
    """The `hyperparameters` block for `trainer_type: sac`."""

    reuse_key = "steps_per_update"

    batch_size: Size = setting(128, "Steps in each gradient step.")
    buffer_size: Size = setting(50000, "Capacity of the replay buffer.")
    learning_rate: NotNegative = setting(3e-4, "Adam's step size.")
    learning_rate_schedule: Schedule = setting("constant", "Linear falls to 1e-10 at `max_steps`.")
    buffer_init_steps: CountOrZero = setting(0, "Steps gathered before the first update.")
    tau: Fraction = setting(0.005, "How far the target networks move after each update.")
    target_networks: Flag = setting(
        True, "If false, the critics have batch norms in their place (CrossQ), and `tau` is unused."
    )
    steps_per_update: PositiveOrAuto = setting(
        1.0, "Steps for each gradient step. `auto` fills the learner's idle time."
    )
    save_replay_buffer: Flag = setting(False, "Save the replay buffer, and load it on a resume.")
    init_entcoef: NotNegative = setting(
        1.0, "The entropy temperature at the start, relative to a typical step's reward."
    )
    reward_signal_steps_per_update: PositiveOrAuto = setting(
        1.0, "The same for curiosity, RND and GAIL. Follows `steps_per_update` unless given."
    )

    @model_validator(mode="after")
    def _follow_steps_per_update(self) -> "SACHyperparameters":
        if "reward_signal_steps_per_update" not in self.model_fields_set:
            self.reward_signal_steps_per_update = self.steps_per_update
        return self


TRAINERS: dict[str, type[PPOHyperparameters | SACHyperparameters]] = {
    "ppo": PPOHyperparameters,
    "sac": SACHyperparameters,
    "poca": POCAHyperparameters,
}


class MemorySettings(Block):
    """The `memory` block, which gives a network an LSTM."""

    sequence_length: Size = setting(64, "Steps in each training sequence; at most `batch_size`.")
    memory_size: Size = setting(128, "Twice the LSTM's units.", multiple_of=2)


class NetworkSettings(Block):
    """The `network_settings` block of a behavior or of a reward signal."""

    normalize: Flag = setting(False, "Standardize vector observations by their running moments.")
    hidden_units: Size = setting(128, "Width of each layer.")
    num_layers: SizeOrZero = setting(2, "Layers after the encoders; at least one is built.")
    vis_encode_type: Encoder = setting("simple", "Encoder for cameras and grids.")
    memory: MemorySettings | None = setting(None, "Adds an LSTM.")
    goal_conditioning_type: Annotated[Literal["hyper", "none"], AnyCase] = setting(
        "hyper", "With `hyper`, goal observations produce the last layer's weights."
    )
    deterministic: Flag = setting(False, "Take the most likely action, in training too.")


class RewardSignalSettings(Block):
    """The keys that every reward signal has."""

    gamma: Fraction = setting(0.99, "Discount for each step.")
    strength: float = setting(1.0, "Multiplies the reward.")
    network_settings: NetworkSettings = setting(
        NetworkSettings, "The signal's own network. Not inherited from the behavior's."
    )


class CuriositySettings(RewardSignalSettings):
    """The keys of `curiosity`, and the base of every signal that trains a network."""

    learning_rate: NotNegative = setting(3e-4, "Step size of the signal's own optimizer.")
    encoding_size: Size | None = setting(
        None, "Old name of `network_settings.hidden_units`; used if that block is absent."
    )

    @model_validator(mode="after")
    def _apply_encoding_size(self) -> "CuriositySettings":
        if self.encoding_size and "network_settings" not in self.model_fields_set:
            self.network_settings.hidden_units = self.encoding_size
        return self


class RNDSettings(CuriositySettings):
    """The keys of `rnd`: those of curiosity, with a lower default learning rate."""

    learning_rate: NotNegative = setting(1e-4, "Step size of the signal's own optimizer.")


class GAILSettings(CuriositySettings):
    """The keys of `gail`: those of curiosity, plus demonstrations and their use."""

    use_actions: Flag = setting(False, "Show actions and episode ends to the discriminator.")
    use_vail: Flag = setting(False, "Give the discriminator a variational bottleneck.")
    demo_path: Name = setting(..., "A `.demo` file, or a folder of them.")


class RewardSignals(Block):
    """The `reward_signals` block, with a field for each signal that exists.

    It only validates. A behavior holds the signals that were listed as a dict.
    """

    extrinsic: RewardSignalSettings = setting(None, "The game's reward.")
    curiosity: CuriositySettings = setting(None, "Rewards steps that are hard to predict.")
    rnd: RNDSettings = setting(None, "Rewards unfamiliar observations.")
    gail: GAILSettings = setting(None, "Rewards play that resembles demonstrations.")


class CloningSettings(Block):
    """The `behavioral_cloning` block."""

    demo_path: Name = setting(..., "A `.demo` file, or a folder of them.")
    steps: CountOrZero = setting(0, "Cloning fades out over this many steps; 0 keeps it on.")
    strength: NotNegative = setting(1.0, "Cloning's learning rate, relative to the trainer's.")
    samples_per_update: SizeOrZero = setting(0, "Most demonstration steps in a pass; 0 uses all.")
    num_epoch: Size | None = setting(None, "Passes in each update; 3 if null.")
    batch_size: Size | None = setting(None, "Steps in each gradient step; the trainer's if null.")


class SelfPlaySettings(_WithOwnKeys):
    """The `self_play` block: when snapshots are saved, and opponents and teams swapped."""

    save_steps: Count = setting(20000, "Learner steps between snapshots.")
    team_change: Count = setting(
        100000, "Learner steps before the next team learns. 5 x `save_steps` unless given."
    )
    swap_steps: Count = setting(2000, "Opponent steps between draws of an opponent.")
    window: Size = setting(10, "Snapshots kept.")
    play_against_latest_model_ratio: Fraction = setting(
        0.5, "Chance of facing the current weights rather than a snapshot."
    )
    prioritized: Flag = setting(
        False,
        "Draw the snapshots that are hardest to beat most often, and have the `window` span the "
        "whole run. Not in ML-Agents.",
    )
    initial_elo: float = setting(1200.0, "The rating at the start.")

    @model_validator(mode="after")
    def _follow_save_steps(self) -> "SelfPlaySettings":
        if "team_change" not in self.model_fields_set:
            self.team_change = 5 * self.save_steps
        return self


class BehaviorSettings(Block):
    """One entry under `behaviors`, or the `default_settings` block."""

    trainer_type: Annotated[str, AnyCase] = setting(
        "ppo", "`ppo`, `sac`, `poca`, or an algorithm that another package registers."
    )
    hyperparameters: SerializeAsAny[PPOHyperparameters | SACHyperparameters] = setting(
        dict, "The trainer's own keys.", validate_default=True
    )
    network_settings: NetworkSettings = setting(NetworkSettings, "The actor's and critic's shape.")
    reward_signals: dict[str, SerializeAsAny[RewardSignalSettings]] = setting(
        lambda: {"extrinsic": RewardSignalSettings()},
        "What is rewarded; `extrinsic` unless given. A list without it ignores the game's reward.",
    )
    max_steps: Count = setting(500000, "Steps to learn from, exactly. Schedules end here.")
    time_horizon: Size = setting(64, "Steps after which a trajectory's value is bootstrapped.")
    summary_freq: Count = setting(50000, "Steps between summaries of the statistics.")
    checkpoint_interval: Count = setting(500000, "Steps between checkpoints.")
    keep_checkpoints: SizeOrZero = setting(5, "Checkpoints kept; 0 keeps all.")
    even_checkpoints: Flag = setting(False, "Spread the kept checkpoints evenly over `max_steps`.")
    init_path: Place | None = setting(
        None, "A checkpoint, or a behavior's folder, to start from. Ignored on a resume."
    )
    threaded: Flag = setting(False, "No effect: collection always overlaps learning.")
    self_play: SelfPlaySettings | None = setting(None, "Train against earlier selves.")
    behavioral_cloning: CloningSettings | None = setting(None, "Imitate demonstrations directly.")

    @property
    def checkpoint_every(self) -> int:
        """Steps between checkpoints, with `even_checkpoints` applied."""
        if self.even_checkpoints and self.keep_checkpoints:
            return max(1, self.max_steps // self.keep_checkpoints)
        return self.checkpoint_interval

    def with_reuse(self, value: float) -> "BehaviorSettings":
        """Return a copy in which `value` stands wherever the hyperparameters say `auto`."""
        config = self.hyperparameters
        number = int(value) if config.reuse_key == "num_epoch" else value
        settled = config.model_copy(update={key: number for key, old in config if old == "auto"})
        return self.model_copy(update={"hyperparameters": settled})

    @model_validator(mode="after")
    def _apply_even_checkpoints(self) -> "BehaviorSettings":
        self.checkpoint_interval = self.checkpoint_every
        return self

    @field_validator("trainer_type")
    @classmethod
    def _known_trainer(cls, name: str) -> str:
        if name in TRAINERS:
            return name
        installed = entry_points(group="playfleet.algorithms").names
        if name in installed:
            return name
        known = ", ".join([*TRAINERS, *sorted(installed)])
        if name in ("offline_bc", "online_bc"):
            raise refusal(
                f"The trainer '{name}' no longer exists; ML-Agents removed it too. "
                "Use ppo or sac with a behavioral_cloning block."
            )
        raise refusal(f"'{name}' is no trainer. Use one of: {known}.")

    @field_validator("hyperparameters", mode="wrap")
    @classmethod
    def _by_trainer(cls, value: Any, _union: Any, info: ValidationInfo) -> Any:
        if "trainer_type" not in info.data:
            return PPOHyperparameters()  # Stands in while the trainer's own error is reported.
        return TRAINERS.get(info.data["trainer_type"], PluginHyperparameters).model_validate(value)

    @field_validator("network_settings")
    @classmethod
    def _sequence_fits(cls, network: NetworkSettings, info: ValidationInfo) -> NetworkSettings:
        if network.memory and {"trainer_type", "hyperparameters"} <= info.data.keys():
            length, batch = network.memory.sequence_length, info.data["hyperparameters"].batch_size
            if length > batch:
                message = f"{length} is more than batch_size, {batch}. Lower it, or raise that."
                raise refusal(message, "memory", "sequence_length")
        return network

    @field_validator("reward_signals", mode="wrap")
    @classmethod
    def _by_name(cls, value: Any, _dict: Any) -> dict[str, RewardSignalSettings]:
        signals = {name: signal for name, signal in RewardSignals.model_validate(value) if signal}
        if not signals:
            raise refusal("Nothing is rewarded. List a signal, or remove this block.")
        return signals
