"""Converts a batch, as Learning Agents lays it out, to steps and episodes."""

from dataclasses import dataclass

import numpy as np

from playfleet.core.arrays import Bools, Floats
from playfleet.core.engine import BadMessage
from playfleet.core.fragment import End, Fragment
from playfleet.core.incident import Kind
from playfleet.core.lease import Episode
from playfleet.engines.unreal.link import Experience

_TRUNCATED, _TERMINATED = 1, 2


@dataclass(frozen=True, slots=True)
class PlayedBatch:
    """A batch from the game, and the weights that played it."""

    experience: Experience
    capacity: int  # in steps
    graph: bytes
    version: int | None  # None for a session's first batch, which the game's own weights play


def check_episodes(experience: Experience) -> None:
    """Raise BadMessage unless the episodes cover the steps exactly, and all have ended."""
    lengths = experience["EpisodeLengths"].astype(np.int64)
    adjoin = np.array_equal(experience["EpisodeStarts"], lengths.cumsum() - lengths)
    if not adjoin or (lengths < 0).any() or lengths.sum() != len(experience["Rewards"]):
        raise BadMessage("a batch whose episodes do not cover its steps.")
    if not np.isin(experience["EpisodeCompletionModes"], (_TRUNCATED, _TERMINATED)).all():
        raise BadMessage("a batch with an episode that is neither truncated nor terminated.")


def non_finite_episodes(experience: Experience) -> dict[Kind, Bools]:
    """Mark the episodes that hold NaN or infinity, as [episode] for each kind of incident.

    Whole episodes are marked, because one such value spreads to later steps through the memory.
    """
    lengths = experience["EpisodeLengths"]
    episode_of = np.repeat(np.arange(len(lengths)), lengths)

    def bad(rows: Floats) -> Bools:
        return np.asarray(~np.isfinite(rows).all(1))

    def holding(rows: Bools) -> Bools:
        return np.bincount(episode_of[rows], minlength=len(lengths)) > 0

    names = "Observations", "Actions", "ActionModifiers", "MemoryStates"
    seen = holding(np.logical_or.reduce([bad(experience[name]) for name in names]))
    return {
        Kind.BAD_OBSERVATION: seen | bad(experience["EpisodeFinalObservations"]),
        Kind.BAD_REWARD: holding(~np.isfinite(experience["Rewards"])),
    }


def to_fragment(
    played: PlayedBatch, kept: Bools, first_stream: int
) -> tuple[Fragment, list[Episode]]:
    """Convert the `kept` episodes, none of which may be empty. Each becomes one stream."""
    experience = played.experience
    rows = np.repeat(kept, experience["EpisodeLengths"])
    lengths = experience["EpisodeLengths"][kept].astype(np.int64)
    truncated = experience["EpisodeCompletionModes"][kept] == _TRUNCATED
    observations, rewards = experience["Observations"][rows], experience["Rewards"][rows]
    modifiers, finals = experience["ActionModifiers"], experience["EpisodeFinalObservations"][kept]
    count, lasts = len(rewards), lengths.cumsum() - 1
    totals = np.add.reduceat(rewards.astype(np.float64), lasts + 1 - lengths)
    columns = (lasts + 1, totals, lengths, truncated)
    episodes = [
        Episode(step, total, 0.0, length, is_truncated, version=played.version or 0)
        for step, total, length, is_truncated in zip(*(c.tolist() for c in columns), strict=True)
    ]
    if len(rows) == played.capacity and kept[-1] and truncated[-1]:
        # If the last episode was cut to fit, its final observation is from a later step.
        finals[-1] = observations[-1]
        if lengths[-1] < lengths.max():
            episodes.pop()  # and its return is incomplete
    ends, zeros = np.zeros(count, np.uint8), np.zeros(count, np.int64)
    ends[lasts] = np.where(truncated, End.TRUNCATED, End.TERMINATED)
    fragment = Fragment(
        observations=[observations, modifiers[rows]],
        bootstrap_observations=[finals, np.zeros((len(finals), modifiers.shape[1]), np.float32)],
        continuous=experience["Actions"][rows],
        discrete=np.zeros((count, 0), np.int64),
        log_probs=np.zeros((count, 0), np.float32),
        action_mask=np.zeros((count, 0), bool),
        bootstrap_action_mask=np.zeros((len(finals), 0), bool),
        memory=experience["MemoryStates"][rows],
        rewards=rewards,
        group_rewards=np.zeros(count, np.float32),
        ends=ends,
        streams=np.repeat(first_stream + np.arange(len(lengths)), lengths),
        timesteps=np.arange(count) - np.repeat(lasts + 1 - lengths, lengths),
        exchanges=zeros,
        teams=zeros,
        groups=zeros,
        versions=zeros + (played.version or 0),
    )
    return fragment, episodes
