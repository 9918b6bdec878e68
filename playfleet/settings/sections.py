"""Where each block of keys sits in a config. Error messages and the reference page use this."""

from collections.abc import Sequence
from dataclasses import dataclass
from difflib import get_close_matches

from playfleet.settings import behavior, parameters, schema
from playfleet.settings.values import Block

KeyPath = tuple[str | int, ...]


@dataclass(frozen=True)
class Section:
    """One place in a config, and the block of keys that is valid there."""

    place: str  # dotted; NAME stands for any name, and N for any index
    block: type[Block]
    when: str = ""  # what selects this block among those at its place
    lenient: bool = False  # ML-Agents drops unknown keys here, so users' files hold some

    @property
    def parts(self) -> list[str]:
        """The place, split at its dots."""
        return self.place.split(".") if self.place else []

    def shared_with(self, path: KeyPath) -> int:
        """Count the leading parts of a path that match this section's place."""
        for index, (part, key) in enumerate(zip(self.parts, path, strict=False)):
            if part not in (key, "NAME", "N"):
                return index
        return min(len(path), len(self.parts))

    def is_at(self, path: KeyPath) -> bool:
        """Return whether a path leads exactly to this section."""
        return self.shared_with(path) == len(path) == len(self.parts)


_BEHAVIOR = "behaviors.NAME"
_SIGNALS = f"{_BEHAVIOR}.reward_signals"
_LESSON = "environment_parameters.NAME.curriculum.N"

SECTIONS = [
    Section("", schema.RunSettings),
    Section(_BEHAVIOR, behavior.BehaviorSettings),
    Section(f"{_BEHAVIOR}.hyperparameters", behavior.PPOHyperparameters, "trainer_type ppo, poca"),
    Section(f"{_BEHAVIOR}.hyperparameters", behavior.SACHyperparameters, "trainer_type sac"),
    Section(f"{_BEHAVIOR}.network_settings", behavior.NetworkSettings, lenient=True),
    Section(f"{_BEHAVIOR}.network_settings.memory", behavior.MemorySettings, lenient=True),
    Section(_SIGNALS, behavior.RewardSignals),
    Section(f"{_SIGNALS}.extrinsic", behavior.RewardSignalSettings),
    Section(f"{_SIGNALS}.curiosity", behavior.CuriositySettings),
    Section(f"{_SIGNALS}.rnd", behavior.RNDSettings),
    Section(f"{_SIGNALS}.gail", behavior.GAILSettings),
    Section(f"{_SIGNALS}.NAME.network_settings", behavior.NetworkSettings, lenient=True),
    Section(f"{_SIGNALS}.NAME.network_settings.memory", behavior.MemorySettings, lenient=True),
    Section(f"{_BEHAVIOR}.behavioral_cloning", behavior.CloningSettings, lenient=True),
    Section(f"{_BEHAVIOR}.self_play", behavior.SelfPlaySettings, lenient=True),
    Section("environment_parameters.NAME", parameters.ParameterSettings),
    Section(_LESSON, parameters.Lesson),
    Section(f"{_LESSON}.completion_criteria", parameters.CompletionCriteria, lenient=True),
    Section(f"{_LESSON}.value", parameters.SamplerSettings),
    *(
        Section(f"{_LESSON}.value.sampler_parameters", block, f"sampler_type {name}")
        for name, block in parameters.DISTRIBUTIONS.items()
    ),
    Section("env_settings", schema.EnvSettings),
    Section("engine_settings", schema.EngineSettings),
    Section("checkpoint_settings", schema.CheckpointSettings),
    Section("torch_settings", schema.TorchSettings, lenient=True),
    Section("fleet_settings", schema.FleetSettings),
]


def dotted(path: Sequence[str | int]) -> str:
    """Join a key path with dots, as messages and `--set` spell it."""
    return ".".join(map(str, path))


def is_lenient(path: KeyPath) -> bool:
    """Return whether ML-Agents would silently drop this key if it is unknown."""
    parent = _as_behavior(path[:-1])
    return any(section.lenient and section.is_at(parent) for section in SECTIONS)


def advice(path: KeyPath) -> str:
    """Suggest where an unknown key belongs, or which key it resembles."""
    key, parent = str(path[-1]), _as_behavior(path[:-1])
    here = [section for section in SECTIONS if section.is_at(parent)]
    if variants := [section.when for section in here if key in section.block.model_fields]:
        return f"It goes with {variants[0]}."
    if home := _home(key, path[:-1]):
        return f"It belongs {home}."
    local = list(dict.fromkeys(name for section in here for name in section.block.model_fields))
    if near := get_close_matches(key.lower(), local, n=1):
        return f"Did you mean '{near[0]}'?"
    everywhere = {name for section in SECTIONS for name in section.block.model_fields}
    if near := get_close_matches(key.lower(), everywhere, n=1, cutoff=0.8):
        return f"Did you mean '{near[0]}', {_home(near[0], path[:-1])}?"
    return f"The keys here are: {', '.join(local)}."


def _home(key: str, parent: KeyPath) -> str | None:
    """The nearest section that has the key, with the user's own names filled in."""
    homes = [section for section in SECTIONS if key in section.block.model_fields]
    if not homes:
        return None
    near = _as_behavior(parent)
    home = max(homes, key=lambda section: (section.shared_with(near), -len(section.parts)))
    shared = home.shared_with(near)
    place = [*near[:shared], *home.parts[shared:]]
    if near != parent and shared:
        place[:2] = ["default_settings"]
    return f"under {dotted(place)}" if place else "at the top level"


def _as_behavior(path: KeyPath) -> KeyPath:
    return ("behaviors", "NAME", *path[1:]) if path[:1] == ("default_settings",) else path
