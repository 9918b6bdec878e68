"""An action schema, flattened into heads that each have a log-probability of their own."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

Schema = dict[str, Any]


class ActionHead(NamedTuple):
    """One head's columns in the parameter, action and modifier vectors.

    An exclusive choice has several columns in each, and every other head has one.
    """

    parameters: range  # of the distribution: the mean or the logits
    actions: range
    masks: range  # of the modifiers
    needs: tuple[int, ...]  # action columns that must be 1: the Or branches that lead here
    log_std: int = 0


class _Place(NamedTuple):
    parameter: int
    action: int
    modifier: int


_ORIGIN = _Place(0, 0, 0)


@dataclass(slots=True)
class Heads:
    """A schema's heads by distribution: normal, Bernoulli (switches) and categorical (choices)."""

    normal: list[ActionHead] = field(default_factory=list)
    switches: list[ActionHead] = field(default_factory=list)
    choices: list[ActionHead] = field(default_factory=list)
    widths: _Place = _ORIGIN

    @staticmethod
    def of(schema: Schema) -> "Heads":
        """Flatten a schema. Raises ValueError or KeyError for one that is not understood."""
        heads = Heads()
        heads.widths = heads._add(schema, _ORIGIN, ())
        return heads

    def _add(self, node: Schema, start: _Place, needs: tuple[int, ...]) -> _Place:
        """Add the heads of a node and its children, and return the columns after it."""
        kind, size = node["Type"].removeprefix("Named"), node["VectorSize"]
        at = start._replace(modifier=start.modifier + 1)  # past the flag that says "modified"
        if kind == "Continuous":
            for index, head in enumerate(_one_by_one(at, size, needs)):
                self.normal.append(head._replace(log_std=at.parameter + size + index))
            return _Place(at.parameter + 2 * size, at.action + size, at.modifier + 2 * size)
        if kind in ("DiscreteExclusive", "DiscreteInclusive"):
            self._add_discrete(kind, at, size, needs)
            return _Place(*(column + size for column in at))
        if kind in ("OrExclusive", "OrInclusive"):
            return self._add_or(node, at, needs)
        for child in _children(node):
            at = self._add(child, at, needs)
        return at

    def _add_or(self, node: Schema, start: _Place, needs: tuple[int, ...]) -> _Place:
        children, end = _children(node), start.action + node["VectorSize"]
        count = len(children)
        at = start._replace(modifier=start.modifier + count)
        for index, child in enumerate(children):
            if node["Type"] == "OrExclusive":  # its children share their action columns
                at = at._replace(action=start.action)
            at = self._add(child, at, (*needs, end - count + index))
        choice = _Place(at.parameter, end - count, start.modifier)
        self._add_discrete(node["Type"], choice, count, needs)
        return _Place(at.parameter + count, end, at.modifier)

    def _add_discrete(self, kind: str, at: _Place, size: int, needs: tuple[int, ...]) -> None:
        if kind.endswith("Inclusive"):
            self.switches += _one_by_one(at, size, needs)
        elif size:
            self.choices.append(_head(at, size, needs))


def describe(node: Schema) -> str:
    """Summarize a schema for messages: `And(Continuous 2, 3 x DiscreteExclusive 4)`."""
    if node["Type"] == "Array":
        return f"{node['Num']} x {describe(node['Element'])}"
    if "Element" in node or "Elements" in node:
        return f"{node['Type']}({', '.join(map(describe, _children(node)))})"
    return f"{node['Type']} {node['VectorSize']}"


def _children(node: Schema) -> list[Schema]:
    match node["Type"]:
        case "Null":
            return []
        case "And" | "OrExclusive" | "OrInclusive":
            return sorted(node["Elements"].values(), key=lambda child: int(child["Index"]))
        case "Array":
            return [node["Element"]] * int(node["Num"])
        case "Encoding":
            return [node["Element"]]
    raise ValueError(f"the action type '{node['Type']}' is unknown")


def _head(at: _Place, size: int, needs: tuple[int, ...]) -> ActionHead:
    parameters, actions, masks = (range(column, column + size) for column in at)
    return ActionHead(parameters, actions, masks, needs)


def _one_by_one(at: _Place, size: int, needs: tuple[int, ...]) -> list[ActionHead]:
    return [_head(_Place(*(column + index for column in at)), 1, needs) for index in range(size)]
