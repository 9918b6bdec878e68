"""The config that a game sends at the start of a training session."""

import json
from typing import Annotated, Any

import numpy as np
from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError
from pydantic.alias_generators import to_pascal

from playfleet.core.engine import BadMessage
from playfleet.core.errors import PlayfleetError

MAX_CONFIG_BYTES = 16 << 20
MAX_NETWORK_BYTES = 1 << 30
MAX_BATCH_BYTES = 16 << 30

_Count = Annotated[int, Field(ge=1, lt=2**31)]
_Narrowed = Annotated[float, AfterValidator(lambda wide: float(str(np.float32(wide))))]
_One = Field(min_length=1, max_length=1)


class _Keys(BaseModel):
    model_config = ConfigDict(alias_generator=to_pascal, allow_inf_nan=False)


class PPOSettings(_Keys):
    """The game's PPO settings that playfleet uses, with Unreal's defaults."""

    model_config = ConfigDict(extra="allow")

    iteration_num: int = 1_000_000
    iterations_per_gather: _Count = 32
    learning_rate_policy: _Narrowed = 1e-4
    learning_rate_critic: _Narrowed = 1e-3
    learning_rate_decay: _Narrowed = 1.0
    policy_batch_size: _Count = 1024
    policy_window: _Count = 16
    epsilon_clip: _Narrowed = 0.2
    action_entropy_weight: _Narrowed = 0.0
    gae_lambda: _Narrowed = 0.95
    discount_factor: _Narrowed = 0.99
    use_grad_norm_max_clipping: bool = False
    grad_norm_max: _Narrowed = 0.5


class _Network(_Keys):
    id: int
    max_byte_num: Annotated[int, Field(ge=1, le=MAX_NETWORK_BYTES)]


class _Array(_Keys):
    vector_dimension_num: Annotated[int, Field(ge=0, lt=2**31)]


class _Buffer(_Keys):
    max_episode_num: _Count
    max_step_num: _Count
    observations: Annotated[list[_Array], _One]
    actions: Annotated[list[_Array], _One]
    action_modifiers: Annotated[list[_Array], Field(max_length=1)] = []
    memory_states: Annotated[list[_Array], Field(max_length=1)]


class _Schema(_Keys):
    tree: dict[str, Any] = Field(alias="Schema")


class _Schemas(_Keys):
    actions: Annotated[list[_Schema], _One]


class SessionConfig(_Keys):
    """A session's networks, batch layout, action schema and PPO settings."""

    networks: Annotated[list[_Network], Field(min_length=4, max_length=4)]
    replay_buffers: Annotated[list[_Buffer], _One]
    schemas: _Schemas
    ppo: PPOSettings = Field(PPOSettings(), alias="PPOSettings")
    oldest: bool = Field(
        alias="oldest"
    )  # 5.5, which sends no weights versions and reads one "complete"

    @property
    def buffer(self) -> _Buffer:
        """The only replay buffer, which describes a batch."""
        return self.replay_buffers[0]

    @property
    def network_sizes(self) -> list[int]:
        """The bytes of each network, in the order of their ids."""
        return [each.max_byte_num for each in sorted(self.networks, key=lambda each: each.id)]

    def width(self, array: str) -> int:
        """Return the number of values in one step of an array, such as "observations"."""
        return sum(each.vector_dimension_num for each in getattr(self.buffer, array))

    def arrays(self, episodes: int, steps: int) -> dict[str, tuple[str, tuple[int, ...]]]:
        """Return a batch's dtypes and shapes by array name, in the order that a socket sends."""
        observation, memory = self.width("observations"), self.width("memory_states")
        return {
            "EpisodeStarts": ("<i4", (episodes,)),
            "EpisodeLengths": ("<i4", (episodes,)),
            "EpisodeCompletionModes": ("u1", (episodes,)),
            "EpisodeFinalObservations": ("<f4", (episodes, observation)),
            "EpisodeFinalMemoryStates": ("<f4", (episodes, memory)),
            "Observations": ("<f4", (steps, observation)),
            "Actions": ("<f4", (steps, self.width("actions"))),
            "ActionModifiers": ("<f4", (steps, self.width("action_modifiers"))),
            "MemoryStates": ("<f4", (steps, memory)),
            "Rewards": ("<f4", (steps,)),
        }

    def check_counts(self, episodes: int, steps: int) -> None:
        """Raise BadMessage if a batch is larger than the config announced."""
        most = self.buffer
        if not (0 <= episodes <= most.max_episode_num and 0 <= steps <= most.max_step_num):
            raise BadMessage(
                f"a batch of {episodes:,} episodes and {steps:,} steps, having announced at most "
                f"{most.max_episode_num:,} and {most.max_step_num:,}."
            )


def read_json(content: bytes) -> dict[str, Any]:
    """Parse a JSON object. Raises BadMessage."""
    try:
        return dict(json.loads(content))
    except (ValueError, TypeError, RecursionError):
        raise BadMessage("a config that is no JSON object.") from None


def read_config(keys: dict[str, Any]) -> SessionConfig:
    """Validate a config. Raises BadMessage, or PlayfleetError for a session that is not PPO.

    From 5.6 on, some keys lie under `TrainerSettings`. Nothing else shows the version.
    """
    trainer = keys.get("TrainerSettings")
    keys = keys | (trainer if isinstance(trainer, dict) else {}) | {"oldest": trainer is None}
    _refuse_imitation(keys)
    try:
        config = SessionConfig.model_validate(keys)
    except ValidationError as error:
        fault = error.errors()[0]
        place = ".".join(map(str, fault["loc"]))
        raise BadMessage(f"a config whose {place} is wrong: {fault['msg']}.") from None
    widths = map(config.width, ("observations", "actions", "action_modifiers", "memory_states"))
    if (size := 4 * sum(widths) * config.buffer.max_step_num) > MAX_BATCH_BYTES:
        raise BadMessage(
            f"a config for batches of {size:,} bytes, over the limit of {MAX_BATCH_BYTES:,}: lower "
            "MaximumRecordedStepsPerIteration."
        )
    return config


def _refuse_imitation(keys: dict[str, Any]) -> None:
    method = keys.get("TrainerMethod", "PPO")
    match keys.get("ReplayBuffers"):
        case [{"HasCompletions": False}, *_]:
            pass
        case _ if method == "PPO":
            return
    raise PlayfleetError(
        f"The game asks for imitation learning or another kind of session ({method}), and "
        "playfleet serves only Make PPO Trainer. Run that session with Unreal's own trainer; "
        "init_path can then start from its snapshots."
    )
