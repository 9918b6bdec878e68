"""The manifest: the file that is written last, names all others, and makes a checkpoint count."""

import hashlib
from collections.abc import Iterator
from pathlib import PurePosixPath
from statistics import fmean
from typing import Any

from pydantic import BaseModel, field_validator, model_validator

from playfleet.runs.folder import RunFolder
from playfleet.runs.versioning import Versioned


class FileRef(BaseModel, frozen=True):
    """A file in the run's folder, with the hash that proves it whole."""

    path: str  # from the run's folder, with forward slashes on every system
    sha256: str

    @field_validator("path")
    @classmethod
    def _inside_the_run(cls, path: str) -> str:
        parts = PurePosixPath(path).parts
        if len(parts) != 2 or parts[0] in ("/", "..") or set(path) & set("\\:"):
            raise ValueError(f"{path} is not in the run's folder")
        return path

    def read(self, run: RunFolder) -> bytes:
        """Return its content. Raises OSError if it is missing, and ValueError if it has changed."""
        content = run.read(run.path / self.path)
        if digest(content) != self.sha256:
            raise ValueError(f"{run.show(run.path / self.path)} is not the file that was saved")
        return content


class OpponentEntry(BaseModel):
    """A past policy in a self-play pool."""

    graph: FileRef
    elo: float


class BestEntry(BaseModel):
    """A behavior's best policy."""

    steps: int
    state: FileRef
    mean_return: float
    lessons: dict[str, int]
    rating: float | None = None
    trusted: bool = False  # format 1 has no such key
    measured: float | None = None


class BehaviorEntry(BaseModel):
    """One behavior's files, counts and score."""

    steps: int
    state: FileRef
    episodes: int
    mean_return: float | None = None
    recent_returns: list[float]
    earlier_episodes: int = 0  # of other lessons or games
    rating: float | None = None
    statistic: str | None = None  # that is the score
    measured: float | None = None
    best: BestEntry | None = None
    kept: list[FileRef] = []  # the numbered checkpoints, oldest first
    retired: list[int] = []  # the steps of best policies of other lessons or games
    replay: FileRef | None = None
    elo: float | None = None
    opponents: list[OpponentEntry] = []
    history: dict[int, FileRef] = {}  # past policies, by their steps


class Manifest(Versioned):
    """One checkpoint of a whole run."""

    behaviors: dict[str, BehaviorEntry]
    numbered: bool  # False for a recovery point
    lessons: dict[str, int]
    learning_team: int | None
    team_steps: int
    settings: dict[str, Any]
    build_fingerprint: str | None = None
    build_hash: str | None = None
    run_token: str | None = None  # random, and the same in all checkpoints of one run

    def files(self, newest: bool = True) -> Iterator[FileRef]:
        """Yield the checkpoint's files. Only the `newest` keeps replay buffers and the history."""
        for entry in self.behaviors.values():
            yield entry.state
            yield from [entry.best.state] if entry.best else []
            yield from [entry.replay] if entry.replay and newest else []
            yield from entry.history.values() if newest else []
            yield from (opponent.graph for opponent in entry.opponents)

    @model_validator(mode="after")
    def _from_format_1(self) -> "Manifest":
        """Drop format 1's returns, which lack group rewards and favor short episodes."""
        for entry in self.behaviors.values() if self.format_version == 1 else ():
            entry.mean_return = fmean(entry.recent_returns) if entry.recent_returns else None
            entry.recent_returns, entry.earlier_episodes = [], entry.episodes
        return self


def digest(content: bytes) -> str:
    """The SHA-256 of a file's content."""
    return hashlib.sha256(content).hexdigest()
