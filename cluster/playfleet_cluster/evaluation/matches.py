"""Plans the legs of a match, and turns their results into pairings and rows.

Each pair of policies plays two legs with the same seeds, one on each side. Nothing is started here.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from itertools import combinations

from playfleet.comparison.ratings import Pairing
from playfleet.comparison.standings import Standings
from playfleet.core.errors import UsageError
from playfleet.engines import engine_kind
from playfleet.inference.policies import EvalPolicy
from playfleet.settings.behavior import SelfPlaySettings
from playfleet.settings.overrides import Override
from playfleet.settings.schema import RunSettings
from playfleet_cluster.evaluation.results import GAME_COLUMNS, EvalResult, Row
from playfleet_cluster.evaluation.tasks import EvalTask, make_task

FORMAT_VERSION = 1
SEED_STRIDE = 1000  # between pairs, whose games must be independent for the ratings' intervals

Pair = tuple[int, int]  # two policies, by their places in a list


@dataclass(slots=True)
class Match:
    """Some pairs of policies on one game. Play its `legs` in order, and `add` each result."""

    policies: Sequence[EvalPolicy]
    pairs: Sequence[Pair]
    legs: Sequence[EvalTask]  # two for each pair
    _results: list[EvalResult] = field(default_factory=list)

    @classmethod
    def plan(
        cls,
        policies: Sequence[EvalPolicy],
        env: str | None,
        games: int,
        overrides: Sequence[Override],
        pairs: Iterable[Pair] | None = None,
    ) -> "Match":
        """Plan `games` for each of the `pairs`, or for every pair. Raises UsageError.

        Without `env`, the game is that of the first policy that has a run.
        """
        if len(policies) < 2:
            raise UsageError("A match needs two policies. Name another, such as random.")
        if not (2 <= games < 2**62 and games == int(games)):
            raise UsageError(f"--episodes is {games}. Give a count from 2 up, for the two sides.")
        host = next((each for each in policies if each.trained_with), policies[0])
        game = make_task(host, env, int(games) // 2, overrides)
        _set_teams(game.settings, host.trained_with)
        pairs = list(combinations(range(len(policies)), 2) if pairs is None else pairs)
        legs = []
        for number, (a, b) in enumerate(pairs):
            settings = game.settings.model_copy(deep=True)
            settings.env_settings.seed += number * SEED_STRIDE
            for first, second, count in (a, b, games - games // 2), (b, a, games // 2):
                policy = replace(policies[first], lessons=host.lessons)
                legs.append(EvalTask(policy, game.env, settings, int(count), policies[second]))
        return cls(policies, pairs, legs)

    def add(self, result: EvalResult) -> None:
        """Take the result of the next leg."""
        self._results.append(result)

    def standings(self) -> Standings:
        """Rate the policies by the pairs that have finished."""
        pairings = [_pairing(pair, legs) for pair, legs in self._played() if not _error(legs)]
        return Standings([policy.name for policy in self.policies], pairings)

    def rows(self) -> list[Row]:
        """Make a row for each side of each pair that has played. One that failed has no score."""
        standings, rows = self.standings(), []
        for pair, legs in self._played():
            pairing, error, first = _pairing(pair, legs), _error(legs), legs[0].rows[0]
            for side in pairing, pairing.reversed():
                rows.append(
                    {
                        "policy": standings.names[side.policy],
                        "opponent": standings.names[side.opponent],
                        "games": len(side.points),
                        "wins": side.points.count(1),
                        "draws": side.points.count(0.5),
                        "losses": side.points.count(0),
                        **_estimates(None if error else side, standings),
                        **{key: first[key] for key in ("env", *GAME_COLUMNS, "seed")},
                        "actions": self._actions(),
                        "incidents": sum(leg.rows[0]["incidents"] for leg in legs),
                        "error": error,
                        "format_version": FORMAT_VERSION,
                    }
                )
        return rows

    def games(self) -> list[Row]:
        """Make a row for each game, from the view of the policy that had the first side."""
        return [
            {"policy": game["policy"], "opponent": leg.opponent and leg.opponent.name}
            | {key: game[key] for key in ("env", "engine", "slot", "points", "length", "truncated")}
            | {"format_version": FORMAT_VERSION}
            for leg, result in zip(self.legs, self._results, strict=False)
            for game in result.episodes
        ]

    def repeats_itself(self) -> list[Pair]:
        """The pairs whose games on each side may all be one and the same, as far as can be seen."""

        def is_uniform(leg: EvalResult) -> bool:
            kinds = {(game["points"], game["length"]) for game in leg.episodes}
            return len(leg.episodes) > 1 and len(kinds) == 1

        return [
            pair
            for pair, legs in self._played()
            if self._actions() == "deterministic" and all(map(is_uniform, legs))
            if all(self.policies[each].has_weights for each in pair)
        ]

    def _played(self) -> list[tuple[Pair, list[EvalResult]]]:
        """Each pair with its results. One whose second leg is still to come is left out."""
        legs = [self._results[start : start + 2] for start in range(0, len(self._results), 2)]
        played = zip(self.pairs, legs, strict=False)
        return [(pair, both) for pair, both in played if len(both) == 2 or _error(both)]

    def _actions(self) -> str:
        is_best = self.legs[0].settings.behavior("").network_settings.deterministic
        return "deterministic" if is_best else "sampled"


def _set_teams(settings: RunSettings, trained: RunSettings | None) -> None:
    """Give `self_play` to the behaviors that take sides: those that had it in the run, or all."""
    fleet = settings.fleet_settings
    uses = engine_kind(fleet.engine).uses
    if uses is not None and "self_play" not in uses:
        raise UsageError(
            f"The {fleet.engine} engine has no teams, so its policies cannot play each other. "
            "Compare them with `playfleet eval`."
        )
    neutral: set[str] = set()
    if trained and trained.fleet_settings.engine == fleet.engine:
        fleet.teams = fleet.teams or trained.fleet_settings.teams
        if any(behavior.self_play for behavior in trained.behaviors.values()):
            neutral = {name for name, each in trained.behaviors.items() if not each.self_play}
    for name, behavior in [*settings.behaviors.items(), ("", settings.default_settings)]:
        if behavior and name not in neutral:
            behavior.self_play = SelfPlaySettings()


def _pairing(pair: Pair, legs: Sequence[EvalResult]) -> Pairing:
    """Sort each leg's games by their places, so that those with the same seed line up."""
    first, second, *_ = (
        [game["points"] for game in sorted(games, key=lambda game: (game["engine"], game["slot"]))]
        for games in (*(leg.episodes for leg in legs), [])
    )
    return Pairing(*pair, first, [1 - points for points in second])


def _error(legs: Sequence[EvalResult]) -> str | None:
    return next((leg.rows[0]["error"] for leg in legs if leg.rows[0]["error"]), None)


def _estimates(side: Pairing | None, standings: Standings) -> Row:
    columns = (
        *("win_rate", "score", "score_ci_low", "score_ci_high", "within_noise"),
        *("score_first_side", "score_second_side", "rating", "rating_ci_low", "rating_ci_high"),
    )
    if side is None:
        return dict.fromkeys(columns)
    values = (
        *(side.points.count(1) / len(side.points), *side.score(), side.winner is None),
        *(sum(points) / len(points) for points in (side.first_side, side.second_side)),
        *standings.ratings.interval(side.policy),
    )
    return dict(zip(columns, values, strict=True))
