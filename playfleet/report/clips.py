"""The clips of episodes in a report."""

import base64
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field


@dataclass(frozen=True, slots=True)
class Clip:
    """A video of one episode."""

    content: bytes
    suffix: str  # .mp4 or .gif
    total_return: float | None  # None if the episode had not ended
    length: int | None
    cut_at: float | None = None  # seconds, if it does not show the episode's end

    @property
    def uri(self) -> str:
        """The video as a data URI, so that the page needs no other file."""
        kind = "image/gif" if self.suffix == ".gif" else "video/mp4"
        return f"data:{kind};base64,{base64.b64encode(self.content).decode()}"


@dataclass(frozen=True, slots=True)
class Clips:
    """One behavior's clips, or the reason why it has none."""

    by_title: Mapping[str, Clip] = field(default_factory=dict)
    episodes: int = 0  # that they were chosen from
    source: str = ""
    why_none: str = ""


def pick(played: Sequence[Clip]) -> dict[str, Clip]:
    """Pick the episodes of the median, the highest and the lowest return. None is picked twice."""
    ranked = sorted(played, key=lambda clip: (clip.total_return or 0, clip.length or 0))
    if len(ranked) < 2:
        return {"An episode": ranked[0]} if ranked else {}
    if ranked[0].total_return == ranked[-1].total_return:
        return {"Typical, and none had another return": ranked[len(ranked) // 2]}
    typical = {"Typical": ranked[len(ranked) // 2]} if len(ranked) > 2 else {}
    return typical | {"Best": ranked[-1], "Worst": ranked[0]}
