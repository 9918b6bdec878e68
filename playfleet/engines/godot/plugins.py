"""The two generations of the Godot RL Agents plugin, which read a model by different rules.

No plugin tells its version. The new rule came in the same merge as `agent_policy_names`.
"""

from playfleet.core.errors import UsageError
from playfleet.core.specs import BehaviorSpec

OLD, NEW = PLUGINS = "before-2024-04", "since-2024-04"  # as checkpoints store them
OLD_KEY = "obs"  # the only observation that plugins before April 2025 feed to a model


def check_plugin(spec: BehaviorSpec) -> None:
    """Raise UsageError unless the spec names one of the two generations."""
    if spec.plugin not in PLUGINS:
        raise UsageError(
            f"--plugin {spec.plugin} names no Godot plugin. Give {NEW} if the game's sync.gd "
            f"contains agent_policy_names, and {OLD} if it does not."
        )


def assumed_plugin(spec: BehaviorSpec) -> str | None:
    """Return a warning if the spec names no generation, and it matters which one reads it.

    Both read continuous actions alike.
    """
    if spec.plugin or not spec.actions.branches:
        return None
    return (
        f"{spec.name}: the checkpoint does not name the game's Godot plugin, so the model is for "
        "those since April 2024. If the game's sync.gd does not contain agent_policy_names, it "
        f"misreads the discrete actions: export with --plugin {OLD}."
    )
