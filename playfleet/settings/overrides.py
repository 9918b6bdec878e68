"""Applies the command line's overrides, such as `--set KEY=VALUE`, to a config."""

from collections.abc import Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from typing import Any

from playfleet.core.errors import UsageError
from playfleet.settings.document import Key, parse

EVERY_BEHAVIOR = "behaviors.*."


@dataclass(frozen=True)
class Override:
    """One key of the config that a flag sets."""

    key: str  # dotted; `behaviors.*.KEY` is that key in every behavior and in default_settings
    value: Any  # text is read as it would be in a file
    flag: str = "--set"  # for messages

    @classmethod
    def from_assignment(cls, assignment: str) -> "Override":
        """Parse `KEY=VALUE`. The value is text, unless it is `null`, a `[list]` or a `{block}`."""
        key, equals, text = assignment.partition("=")
        key, text = key.strip(), text.strip()
        if not equals or "" in key.split("."):
            example = "behaviors.Walker.hyperparameters.beta=0.01"
            raise UsageError(f"--set {assignment}: write KEY=VALUE, such as {example}.")
        is_yaml = text == "null" or text.startswith(("[", "{"))
        return cls(key, parse(text, "--set", []) if is_yaml else text)


def apply(data: dict[str, Any], overrides: Sequence[Override]) -> None:
    """Change `data` in place. A later override wins over an earlier one."""
    for override in overrides:
        if not override.key.startswith(EVERY_BEHAVIOR):
            _check_behavior(data, override)
            _assign(data, override.key, override)
            continue
        behaviors = data.get("behaviors")
        listed = list(behaviors.values()) if isinstance(behaviors, dict) else []
        if not listed and data.get("default_settings") is None:
            data["default_settings"] = {}
        for behavior in [*listed, data.get("default_settings")]:
            if isinstance(behavior, dict):
                _assign(behavior, override.key.removeprefix(EVERY_BEHAVIOR), override)


def _check_behavior(data: dict[str, Any], override: Override) -> None:
    """Refuse an unknown behavior name, since a typo would silently add a behavior."""
    section, _, rest = override.key.partition(".")
    behaviors = data.get("behaviors")
    if section != "behaviors" or not rest or not behaviors or not isinstance(behaviors, dict):
        return
    name, _ = _split(behaviors, rest)
    if name not in behaviors and not data.get("default_settings"):
        near = get_close_matches(name, behaviors, n=1, cutoff=0)[0]
        raise UsageError(
            f"{override.flag} {override.key}: the config has no behavior '{name}'. "
            f"Did you mean '{near}'?"
        )


def _split(block: dict[str, Any], key: str) -> tuple[str, str]:
    """The first name of a dotted key, which may have dots itself if the block has that name."""
    names = [name for name in block if f"{key}.".startswith(f"{name}.")]
    name = max(names, key=len, default=key.partition(".")[0])
    return name, key[len(name) + 1 :]


def _assign(container: Any, key: str, override: Override) -> Any:
    """Set a key below a container, which is returned, or made if there is none."""
    if not key:
        return override.value
    if isinstance(container, list):
        index, _, rest = key.partition(".")
        if index not in map(str, range(len(container))):
            raise UsageError(
                f"{override.flag} {override.key}: '{index}' is no index of a list of "
                f"{len(container)}. The first item is 0."
            )
        container[int(index)] = _assign(container[int(index)], rest, override)
        return container
    block = container if isinstance(container, dict) else {}
    name, rest = _split(block, key)
    value = _assign(block.get(name), rest, override)
    if not rest or name not in block:  # A dict keeps its old key object, and with it the origin.
        items = [(Key.at(override.flag, k) if k == name else k, v) for k, v in block.items()]
        block.clear()
        block.update(items)
    block[Key.at(override.flag, name)] = value
    return block
