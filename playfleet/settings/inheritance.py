"""Merges a behavior's keys over defaults, and remembers which of them the user set."""

from typing import Any

from playfleet.settings.values import Block


def inherit(defaults: dict[str, Any], behavior: Any) -> Any:
    """Merge a behavior over `default_settings`, without the keys that its trainer cannot take."""
    if not isinstance(behavior, dict):
        return behavior
    base = str(defaults.get("trainer_type", "ppo")).lower()
    trainer = str(behavior.get("trainer_type", base)).lower()
    if (trainer == "sac") != (base == "sac"):  # Even buffer_size means something else there.
        defaults = defaults | {"hyperparameters": {}}
    elif trainer == "poca":
        defaults = merged(defaults, {"hyperparameters": {"shared_critic": False}})
    return merged(defaults, behavior)


def mark_explicit(block: Any, explicit: Any) -> None:
    """Leave only the keys of `explicit` marked as set, in this block and all below it."""
    if isinstance(block, Block | dict) and isinstance(explicit, dict):
        if isinstance(block, Block):
            block.model_fields_set.intersection_update(explicit)
        for key, value in dict(block).items():
            mark_explicit(value, explicit.get(key))


def merged(base: Any, over: Any) -> Any:
    """Merge `over` into `base` recursively, without changing either."""
    if not (isinstance(base, dict) and isinstance(over, dict)):
        return over
    return base | {key: merged(base.get(key), value) for key, value in over.items()}
