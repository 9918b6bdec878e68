"""Self-play: which team learns, whom it faces, and everyone's ELO rating."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from random import Random
from statistics import fmean

from playfleet.core.lease import Episode
from playfleet.runs.checkpoints.state import Checkpoint, Opponent, Pool
from playfleet.settings.behavior import SelfPlaySettings
from playfleet_cluster.training.history import thin
from playfleet_cluster.training.opponents import FADING, RatedPolicy, Record, draw_evenly


def elo_change(rating: float, opposition: float, result: float) -> float:
    """The change of a rating after one match, whose result is 1, 0.5 or 0.

    The scale of 400 and the K factor of 1 are ML-Agents'.
    """
    return result - 1 / (1 + 10 ** ((opposition - rating) / 400))


@dataclass(slots=True)
class Member:
    """One self-play behavior."""

    settings: SelfPlaySettings
    latest: RatedPolicy
    pool: list[RatedPolicy]
    opponent: RatedPolicy  # plays its teams while they do not learn: `latest`, or from the pool
    teams: set[int] = field(default_factory=set)
    opponent_steps: int = 0
    matches: int = 0  # that were rated since the start, or since the lesson or the game changed

    def numbered(self, number: int) -> RatedPolicy:
        """The snapshot of that number. The latest policy stands for one that is gone."""
        return next((each for each in self.pool if each.number == number), self.latest)


class League:
    """All self-play behaviors. One team learns at a time, against the others' past policies."""

    def __init__(self, checkpoint: Checkpoint, rng: Random) -> None:
        self._rng = rng
        self._checkpoint = checkpoint
        self.members: dict[str, Member] = {}
        self.learning_team: int | None = None
        self.team_steps = checkpoint.team_steps
        self.resets = 0

    def register(self, name: str, team: int, settings: SelfPlaySettings) -> None:
        """Add a team of a behavior. The first team learns, or the one that the checkpoint names."""
        if name not in self.members:
            self.members[name] = self._member(name, settings)
        self.members[name].teams.add(team)
        if self.learning_team is None or team == self._checkpoint.learning_team:
            self._give_turn(team)
        if team == self._checkpoint.learning_team:
            self._checkpoint = replace(self._checkpoint, learning_team=None)  # its turn is restored

    def roll_back(self, checkpoint: Checkpoint) -> None:
        """Restore the ratings, the opponents and the turn from a checkpoint."""
        before, self.members, self._checkpoint = self.members, {}, checkpoint
        self.team_steps = checkpoint.team_steps
        for name, member in before.items():
            for team in sorted(member.teams):
                self.register(name, team, member.settings)

    def forget_matches(self) -> None:
        """Count the rated matches from zero, for another lesson or game."""
        for member in self.members.values():
            member.matches = 0

    def pool(self, name: str) -> Pool | None:
        """A behavior's rating and past policies, for a checkpoint. None without self-play."""
        if member := self.members.get(name):
            return Pool(member.latest.elo, tuple(Opponent(r.graph, r.elo) for r in member.pool))
        return None

    def snapshot_due(self, name: str, before: int, steps: int) -> bool:
        """Whether an update from `before` to `steps` adds an opponent. The first always does."""
        if (member := self.members.get(name)) is None:
            return False
        return not member.pool or steps // member.settings.save_steps > (
            before // member.settings.save_steps
        )

    def add_snapshot(self, name: str, graph: bytes) -> None:
        """Add the latest policy to the opponents, and drop any beyond `window`."""
        member = self.members[name]
        for record in (record for each in member.pool for record in each.records.values()):
            record.fade(FADING)
        number = member.pool[-1].number + 1 if member.pool else 1
        pool, size = (
            [*member.pool, RatedPolicy(member.latest.elo, graph, number)],
            member.settings.window,
        )
        if member.settings.prioritized:  # then they span the whole run
            pool = thin(pool, size, lambda each: each.number)
        member.pool = pool[-size:]

    def count_opponent(self, name: str, steps: int) -> None:
        """Count an opponent's steps, and draw another one every `swap_steps`."""
        member = self.members[name]
        member.opponent_steps += steps
        if member.opponent_steps >= member.settings.swap_steps:
            member.opponent_steps %= member.settings.swap_steps
            member.opponent = self._draw(member)

    def opponent_numbers(self) -> dict[str, int]:
        """Which policy of each behavior is the opponent now. A lease carries this."""
        return {name: member.opponent.number for name, member in self.members.items()}

    def is_confirmed(self, name: str) -> bool:
        """Whether no past policy has lately beaten the behavior's latest.

        In a game that runs in a circle the rating rises for ever, while old policies win again.
        """
        member = self.members[name]
        sides = len(member.teams)
        return sides < 2 or not any(each.beats_the_learner(sides) for each in member.pool)

    def rating(self, name: str) -> float | None:
        """A behavior's ELO. None without self-play, or until the game shows a second team."""
        teams = {team for member in self.members.values() for team in member.teams}
        return self.members[name].latest.elo if name in self.members and len(teams) > 1 else None

    def count_learner(
        self, name: str, steps: int, episodes: Sequence[Episode], faced: Mapping[str, int]
    ) -> None:
        """Count the learning team's steps, and rate its matches against the `faced` numbers.

        Those are the lease's, since another opponent may have been drawn while it was played.
        """
        member = self.members[name]
        others = [
            each.numbered(faced.get(other, 0))
            for other, each in self.members.items()
            if each.teams - {self.learning_team}
        ]
        for result in (e.result for e in episodes if others and e.result is not None):
            change = elo_change(member.latest.elo, fmean(other.elo for other in others), result)
            member.latest.elo += change
            member.matches += 1
            for other in others:
                other.elo -= change
                other.records.setdefault(self.learning_team, Record()).add(result)
        self.team_steps += steps

    def rotate(self, unfinished: Collection[str]) -> bool:
        """Pass the turn on if it is used up or its team has finished. Returns whether it passed."""
        members = [member for name, member in self.members.items() if name in unfinished]
        teams = sorted({team for member in members for team in member.teams})
        turns = [m.settings.team_change for m in members if self.learning_team in m.teams]
        if not teams or self.team_steps < min(turns, default=0):
            return False
        later = [team for team in teams if team > (self.learning_team or 0)]
        self.team_steps = 0
        return self._give_turn((later or teams)[0])

    def _draw(self, member: Member) -> RatedPolicy:
        pool, ratio = member.pool, member.settings.play_against_latest_model_ratio
        if not (member.settings.prioritized and pool):
            is_latest = self._rng.random() < ratio
            return member.latest if is_latest else self._rng.choice(pool or [member.latest])
        priorities = [each.priority(self.learning_team) for each in pool]
        shares = [(1 - ratio) * priority / sum(priorities) for priority in priorities]
        return draw_evenly([member.latest, *pool], [ratio, *shares])

    def _give_turn(self, team: int) -> bool:
        changed = self.learning_team not in (None, team)
        self.learning_team = team
        self.resets += changed
        return changed

    def _member(self, name: str, settings: SelfPlaySettings) -> Member:
        saved = self._checkpoint.behaviors.get(name)
        rating = self._checkpoint.ratings.get(name, settings.initial_elo)
        pool = saved.pool if saved and saved.pool else Pool(rating)
        latest = RatedPolicy(pool.elo)
        kept = enumerate(pool.opponents[-settings.window :], 1)
        opponents = [RatedPolicy(each.elo, each.graph, number) for number, each in kept]
        return Member(settings, latest, opponents, opponent=latest)
