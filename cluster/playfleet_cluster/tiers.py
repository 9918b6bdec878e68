"""`playfleet export --tiers`: measures a run's history, and writes models of graded strength."""

import logging
import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from playfleet.comparison.ratings import Interval
from playfleet.comparison.tiers import IsAhead, choose_tiers, ladder, ruled_out_with
from playfleet.core.errors import PlayfleetError, UsageError
from playfleet.inference import policies
from playfleet.inference.policies import EvalPolicy
from playfleet.runs.checkpoints.history import history_steps
from playfleet.runs.checkpoints.store import CheckpointStore
from playfleet.runs.references import ALL, Reference, Selector
from playfleet.settings.overrides import Override
from playfleet.settings.schema import RunSettings
from playfleet_cluster.evaluate import ResultFiles, evaluate_all
from playfleet_cluster.evaluation.matches import Match
from playfleet_cluster.evaluation.results import Row
from playfleet_cluster.evaluation.tasks import make_task
from playfleet_cluster.match import play_match, warn_of_repeats
from playfleet_cluster.tier_files import Tier, TierFiles

log = logging.getLogger(__name__)

EPISODES = 100  # for each policy or pair of the history; the chosen ones then play twice as many
CONFIRMATIONS = 3  # at most, since each is another chance for equal policies to differ by luck
CONFIRMATION_SEED_OFFSET = 1_000_000


class Strengths(NamedTuple):
    """How strong some policies are, and the details of each for its card."""

    intervals: list[Interval]
    is_ahead: IsAhead
    details: list[dict[str, Any]]

    @property
    def values(self) -> list[float]:
        """Each policy's strength, without its interval."""
        return [each.value for each in self.intervals]

    def choose(self, count: int, without: Collection[int] = ()) -> list[int]:
        """Choose up to `count` of them, weakest first."""
        return choose_tiers(self.values, self.is_ahead, count, without)


@dataclass(frozen=True, slots=True)
class Measurement:
    """How a run's policies are measured. `by` is "score", "matches", or None to let the run say."""

    by: str | None = None
    episodes: int = EPISODES
    env: str | None = None
    overrides: Sequence[Override] = ()


def export_tiers(
    run: Reference,
    count: int,
    out: Path,
    how: Measurement,
    *,
    behavior: str | None = None,
    plugin: str | None = None,
    force: bool = False,
) -> list[Tier]:
    """Write `count` tiers, or as many as the history can give, and return them, weakest first.

    Nothing is written if fewer than two differ.
    """
    if count < 2 or how.episodes < 2:
        flag, given = ("--tiers", count) if count < 2 else ("--episodes", how.episodes)
        raise UsageError(f"{flag} is {given}. Give a count from 2 up.")
    if run.selector.text not in ("", ALL):
        run.whole_run()
    with run.open() as folder:
        checkpoints = CheckpointStore(folder)
        if not (latest := checkpoints.load()):
            folder.refuse_a_sweep()
            raise UsageError(f"{folder} holds no checkpoint of playfleet's. Name a trained run.")
        settings = RunSettings.model_validate(checkpoints.settings)
        has_self_play = any(settings.behavior(name).self_play for name in latest.behaviors)
        how = replace(how, by=how.by or ("matches" if has_self_play else "score"))
        names = list(latest.behaviors) if behavior is None else [behavior]
        if not latest.behaviors.keys() >= set(names) or (how.by == "score" and len(names) > 1):
            known = ", ".join(f"'{name}'" for name in latest.behaviors)
            raise UsageError(f"{folder} has the behaviors {known}. Choose one with --behavior.")
        leader = max(names, key=lambda name: latest.behaviors[name].steps)
        best = latest.behaviors[leader].best
        steps = sorted({*history_steps(folder, leader), *([best.steps] if best else [])})
    if len(steps) < count:
        raise UsageError(
            f"{run.name} cannot give {count} tiers: its history has only {len(steps)} of the "
            "policies that it went through. Ask for fewer, or train for more updates."
        )
    if how.by == "score" and (statistic := settings.scored_statistic(leader)):
        how = replace(how, overrides=[Override("fleet_settings.score", statistic), *how.overrides])
    files = TierFiles(out, names, settings, latest, checkpoints.run_token, plugin)
    files.check(count, force)
    history = [_policy_at(run, step, leader) for step in steps]

    log.info("Measuring %d policies by %s.", len(history), how.by)
    tiers = _confirmed_tiers(history, count, partial(_measure, how, leader))
    if tiers:
        files.write(tiers)
    return tiers


def _confirmed_tiers(
    history: Sequence[EvalPolicy],
    count: int,
    measure: Callable[[Sequence[EvalPolicy], int], Strengths],
) -> list[Tier]:
    """Choose tiers, and measure them again on other seeds. Returns none, or at least two.

    The later figures decide and are recorded, since the first ones favor whatever was lucky. If a
    tier is then no different from another, the choice is made again without it.
    """
    first = measure(history, 0)
    tiers: list[Tier] = []
    ruled_out: set[int] = set()
    for confirmation in range(1, CONFIRMATIONS + 1):
        chosen = first.choose(count, without=ruled_out)
        if len(chosen) <= max(len(tiers), 1):
            break
        candidates = [history[n] for n in chosen]
        log.info("Confirming %s on other seeds.", ", ".join(each.name for each in candidates))
        again = measure(candidates, confirmation)
        kept = again.choose(count)
        if len(kept) > max(len(tiers), 1):
            tiers = [Tier(candidates[n], again.intervals[n], again.details[n]) for n in kept]
        for failed in set(range(len(chosen))) - set(kept):
            log.info("%s did not hold as a tier on these seeds.", candidates[failed].name)
            _, nearest = min((abs(again.values[n] - again.values[failed]), n) for n in kept)
            confirmed = {chosen[n] for n in kept}
            ruled_out |= ruled_out_with(first.values, chosen[failed], chosen[nearest], confirmed)
    return tiers


def _policy_at(run: Reference, step: int, behavior: str) -> EvalPolicy:
    name = run.name[: -len(f"@{ALL}")] if run.name.lower().endswith(f"@{ALL}") else run.name
    return policies.read(Reference(run.location, f"{name}@{step}", Selector(str(step), behavior)))


def _measure(
    how: Measurement, behavior: str, candidates: Sequence[EvalPolicy], confirmation: int
) -> Strengths:
    """Measure a whole history if `confirmation` is 0, and else a few policies, on new seeds."""
    if confirmation:
        seed = make_task(candidates[0], how.env, 1, how.overrides).settings.env_settings.seed
        other_seed = Override("env_settings.seed", seed + confirmation * CONFIRMATION_SEED_OFFSET)
        how = replace(how, episodes=2 * how.episodes, overrides=[*how.overrides, other_seed])
    if how.by == "score":
        return _by_score(candidates, how, behavior)
    return _by_matches(candidates, how, None if confirmation else ladder(len(candidates)))


def _by_score(candidates: Sequence[EvalPolicy], how: Measurement, behavior: str) -> Strengths:
    tasks = [make_task(policy, how.env, how.episodes, how.overrides) for policy in candidates]
    rows = _complete(evaluate_all(tasks, ResultFiles()))
    if len(rows) > len(tasks):
        rows = [row for row in rows if row["behavior"] == behavior]
    if len(rows) < len(tasks):
        raise PlayfleetError(f"The game showed no agent of {behavior} in time. Raise --episodes.")
    intervals = [Interval(r["score"], r["score_ci_low"], r["score_ci_high"]) for r in rows]

    def is_ahead(above: int, below: int) -> bool:
        first, second = intervals[above], intervals[below]
        margin = math.hypot(first.value - first.low, second.value - second.low)
        return first.value - second.value > margin

    details = [
        {
            "measured_by": row.get("scored_by", "score"),
            **_conditions(row),
            "episodes": row["episodes"],
        }
        for row in rows
    ]
    return Strengths(intervals, is_ahead, details)


def _by_matches(
    candidates: Sequence[EvalPolicy], how: Measurement, pairs: Sequence[tuple[int, int]] | None
) -> Strengths:
    match = Match.plan(candidates, how.env, how.episodes, how.overrides, pairs)
    rows = _complete(play_match(match, ResultFiles()))
    standings = match.standings()
    if pairs is None:  # the games that decide
        warn_of_repeats(match)

    def is_ahead(above: int, below: int) -> bool:
        """Go by their own games if all have played all, since a rating can hide a circle."""
        if pairs is None and (pairing := standings.between(above, below)):
            return pairing.winner == above
        return standings.ratings.difference(above, below).low > 0

    details = [
        {
            "measured_by": "matches",
            **_conditions(rows[0]),
            "matches": [
                {key: row[key] for key in ("opponent", "wins", "draws", "losses")}
                for row in rows
                if row["policy"] == policy.name
            ],
        }
        for policy in candidates
    ]
    intervals = [standings.ratings.interval(n) for n in range(len(candidates))]
    return Strengths(intervals, is_ahead, details)


def _complete(rows: list[Row]) -> list[Row]:
    if error := next((row["error"] for row in rows if row["error"]), None):
        raise PlayfleetError(f"No tiers are written, since a measurement failed: {error}")
    return rows


def _conditions(row: Row) -> Row:
    return {key: row[key] for key in ("actions", "seed")}
