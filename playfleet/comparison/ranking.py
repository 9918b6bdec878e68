"""Ranks groups of seeds by their scores at a step that all of them have reached."""

import json
import math
import os
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import median_low
from typing import Any

import numpy as np

from playfleet.comparison.history import BLOCK, History
from playfleet.comparison.statistics import (
    Floats,
    bootstrap_interval,
    difference,
    interquartile_mean,
)

Row = dict[str, Any]
Groups = Mapping[str, Sequence[History]]  # by name

FORMAT_VERSION = 2
SETTING_PREFIX = "setting/"  # before each key that differs
STOPPED_EARLY = "stopped early"
_CUT_SHORT = ("failed", STOPPED_EARLY)  # such a run does not lower the step of the comparison


@dataclass(frozen=True, slots=True)
class Ranking:
    """The groups' order for one behavior at one step, with a result row for each group."""

    behavior: str
    steps: int
    groups: Groups  # best first
    rows: list[Row]  # in the same order


def group_by_settings(
    runs: Sequence[History], taken: Sequence[str] = ()
) -> dict[str, list[History]]:
    """Group the runs that differ only in their seed. No group gets a name that is `taken`."""
    alike: dict[str, list[History]] = {}
    for run in runs:
        behaviors = sorted(run.settings.behaviors) if run.settings else []
        keys = [(name, run.settings_of(name)) for name in behaviors or [""]]
        identity = json.dumps(keys, sort_keys=True) if run.settings else run.name
        alike.setdefault(identity, []).append(run)
    names = [_shared_name(seeds) for seeds in alike.values()]
    uses = Counter([*names, *taken, ""])
    return {
        name if uses[name] == 1 else f"{seeds[0].name} +{len(seeds) - 1}": seeds
        for name, seeds in zip(names, alike.values(), strict=True)
    }


def _shared_name(seeds: Sequence[History]) -> str:
    """Name a group by its runs' common prefix: `walker-seed1` and `walker-seed2` give `walker`."""
    if len(seeds) == 1:
        return seeds[0].name
    start = os.path.commonprefix([run.name for run in seeds])  # noqa: RUF071 (names, not paths)
    return re.sub(r"[-_./\\ ]+(seed|s|run)?[-_= ]?\d*$", "", start)


def rank(groups: Groups, steps: int | None = None) -> list[Ranking]:
    """Rank the groups for each behavior, at `steps` or else at the last step that all reached."""
    behaviors = {behavior for runs in groups.values() for run in runs for behavior in run.curves}
    return [_rank(behavior, groups, steps) for behavior in sorted(behaviors)]


def _rank(behavior: str, all_groups: Groups, steps: int | None) -> Ranking:
    """Rank one behavior. A run with no curves at all is listed as left out."""
    groups = {
        name: kept
        for name, runs in all_groups.items()
        if (kept := [run for run in runs if behavior in run.curves or not run.curves])
    }
    at = steps or _common_step(behavior, [run for runs in groups.values() for run in runs])
    counted = {name: [r for r in runs if _counts(r, behavior, at)] for name, runs in groups.items()}
    # Scores of different lessons cannot be compared. A group is at the lesson of its median run.
    lessons = {
        name: median_low(run.curves[behavior].lesson(at) for run in runs)
        for name, runs in counted.items()
        if runs
    }
    for name, lesson in lessons.items():
        counted[name] = [run for run in counted[name] if run.curves[behavior].lesson(at) == lesson]
    scores = {
        name: np.array([run.curves[behavior].score(at) for run in runs])
        for name, runs in counted.items()
        if runs
    }
    ranked = sorted(
        scores, key=lambda name: (-lessons[name], -float(interquartile_mean(scores[name])))
    )
    groups = {name: groups[name] for name in (*ranked, *groups)}
    settings = _differing_settings(behavior, groups)
    rows = [
        {"behavior": behavior, "rank": position if name in scores else None, "group": name}
        | {"runs": len(counted[name]), "steps": at, "lessons_done": lessons.get(name)}
        | _estimate(name, scores, ranked, lessons)
        | _costs(runs, counted[name], behavior, at)
        | settings[name]
        | {"format_version": FORMAT_VERSION}
        for position, (name, runs) in enumerate(groups.items(), 1)
    ]
    return Ranking(behavior, at, groups, rows)


def _common_step(behavior: str, runs: Sequence[History]) -> int:
    having = [run for run in runs if behavior in run.curves]
    complete = [run for run in having if run.status not in _CUT_SHORT]
    return min(run.curves[behavior].last_step for run in complete or having)


def _counts(run: History, behavior: str, step: int) -> bool:
    curve = run.curves.get(behavior)
    if curve is None or run.status == STOPPED_EARLY:
        return False
    return curve.last_step >= step and math.isfinite(curve.score(step))


def _estimate(
    name: str, scores: Mapping[str, Floats], ranked: Sequence[str], lessons: Mapping[str, int]
) -> Row:
    row: Row = dict.fromkeys(("iqm", "ci_low", "ci_high", "difference", "noise", "verdict"))
    if name not in scores:
        return row
    row["iqm"] = float(interquartile_mean(scores[name]))
    if len(scores[name]) > 1:
        row["ci_low"], row["ci_high"] = map(float, bootstrap_interval(scores[name]))
    if name == ranked[0]:
        return row | {"verdict": "highest"}
    if lessons[name] < lessons[ranked[0]]:
        return row | {"verdict": "earlier lesson"}
    gap, noise = difference(scores[name], scores[ranked[0]])
    verdict = "too few seeds" if noise is None else "worse" if -gap > noise else "within noise"
    return row | {"difference": gap, "noise": noise, "verdict": verdict}


def _costs(runs: Sequence[History], counted: Sequence[History], behavior: str, step: int) -> Row:
    curves = [run.curves[behavior] for run in counted]
    speeds = [curve.steps_per_second for curve in curves if curve.steps_per_second]
    left_out = Counter(
        _why_left_out(run, behavior, step) for run in runs if all(run is not c for c in counted)
    )
    return {
        "seconds": float(np.median([c.seconds_to(step) for c in curves])) if curves else None,
        "steps_per_second": float(np.median(speeds)) if speeds else None,
        "incidents": sum(run.incident_count for run in runs),
        "left_out": ", ".join(f"{count} {why}" for why, count in left_out.items()) or None,
    }


def _why_left_out(run: History, behavior: str, step: int) -> str:
    if _counts(run, behavior, step):
        return "at another lesson"
    return run.status if run.status in _CUT_SHORT else "without a score at this step"


def _differing_settings(behavior: str, groups: Groups) -> dict[str, Row]:
    """Return each group's values, as text, for the keys in which the runs differ."""
    known = {
        name: [run.settings_of(behavior) for run in runs if run.settings]
        for name, runs in groups.items()
    }
    all_settings = [settings for each in known.values() for settings in each]
    keys = [
        k
        for k in dict.fromkeys(k for each in all_settings for k in each)
        if _differs(k, all_settings)
    ]
    return {
        name: {
            SETTING_PREFIX + key: " | ".join(dict.fromkeys(_text(s.get(key)) for s in each)) or None
            for key in keys
        }
        for name, each in known.items()
    }


def _differs(key: str, all_settings: Sequence[Mapping[str, Any]]) -> bool:
    """Whether runs differ in a key. A block that only some have, like `gail`, counts once."""
    block = "" if key.startswith("environment_parameters") else key.rpartition(".")[0]
    having = [settings for settings in all_settings if not block or settings.get(block) == BLOCK]
    if key == "build":  # null where it is not known
        having = [settings for settings in having if settings.get(key)]
    values = {_text(settings.get(key)) for settings in having}
    return len(values) > 1 and not (BLOCK in values and key.startswith("environment_parameters"))


def _text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
