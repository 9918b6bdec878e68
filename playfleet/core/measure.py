"""A statistic as a user names it: for a score, a lesson, a ranking or a gate."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from difflib import get_close_matches

from playfleet.core.lease import Episode
from playfleet.core.tags import ELO, GROUP_RETURN, RETURN, SUCCESS

INFO = "Info/"  # before a key of the game's `info`: its last value in an episode
INFO_MEAN = "Info Mean/"  # the same key's mean over an episode's steps
LENGTH = "Environment/Episode Length"

_SHORT_NAMES = {
    "is_success": SUCCESS,
    "reward": RETURN,
    "group_reward": GROUP_RETURN,
    "episode_length": LENGTH,
    "elo": ELO,
}
_TAGS_LISTED = 12


@dataclass(frozen=True, slots=True)
class Measure:
    """A TensorBoard tag in any case, a key of `info`, or a short name such as `is_success`.

    Higher is better. A minus before the name negates the statistic, for one that should be low.
    """

    name: str

    @property
    def sign(self) -> int:
        """What the statistic is multiplied by."""
        return -1 if self.name.startswith("-") else 1

    def tag_in(self, tags: Collection[str]) -> str | None:
        """Return the one of these tags that is meant, or None."""
        name = self.name.removeprefix("-")
        meant = _SHORT_NAMES.get(name.casefold(), name), INFO + name
        if exact := next((tag for tag in meant if tag in tags), None):
            return exact
        known = {tag.casefold(): tag for tag in tags}
        return next((known[tag.casefold()] for tag in meant if tag.casefold() in known), None)

    def names(self, tag: str) -> bool:
        """Whether it stands for this tag, negated or not."""
        return self.tag_in([tag]) is not None

    def value_in(self, values: Mapping[str, float]) -> float | None:
        """Pick its value from statistics by tag, or return None if it is not among them."""
        tag = self.tag_in(values)
        return None if tag is None else self.sign * values[tag]

    def hint(self, tags: Collection[str]) -> str:
        """Return a sentence that offers these tags to a user who has named none of them."""
        short = {tag: name for name, tag in _SHORT_NAMES.items()}
        names = sorted(short.get(tag) or tag.removeprefix(INFO) for tag in tags)
        if near := get_close_matches(self.name, {*names, *tags}, n=1):
            return f"Did you mean '{near[0]}'?"
        more = f" and {len(names) - _TAGS_LISTED} more" if len(names) > _TAGS_LISTED else ""
        return f"Name one of: {', '.join(names[:_TAGS_LISTED])}{more}."


def with_success(statistics: Mapping[str, float] | None, tells_success: bool) -> dict[str, float]:
    """Complete the game's own statistics of an episode.

    Many games set `is_success` only when it is true. So in a game that `tells_success`, an episode
    without it has failed.
    """
    return {SUCCESS: 0.0, **(statistics or {})} if tells_success else dict(statistics or {})


def statistics_of(episode: Episode, tells_success: bool) -> dict[str, float]:
    """Return all of an episode's statistics by tag, its returns and its length included."""
    ours = {RETURN: episode.total, GROUP_RETURN: episode.group_total, LENGTH: episode.length}
    return ours | with_success(episode.statistics, tells_success)
