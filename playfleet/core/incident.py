"""Incidents: faults that a run survives, with their evidence."""

from dataclasses import dataclass, field
from enum import Enum


class Kind(str, Enum):
    """What went wrong in an incident. The values are stored in the run's folder."""

    ENGINE_START = "engine_start"  # it never got as far as asking for a decision
    ENGINE_CRASH = "engine_crash"
    ENGINE_HANG = "engine_hang"
    BAD_MESSAGE = "bad_message"  # malformed, oversized, or at odds with what was announced
    BAD_OBSERVATION = "bad_observation"
    BAD_REWARD = "bad_reward"
    BAD_UPDATE = "bad_update"
    WORKER_LOST = "worker_lost"
    LEARNER_LOST = "learner_lost"


@dataclass(frozen=True, slots=True)
class Incident:
    """One fault: its kind, a message for the user, and files of evidence."""

    kind: Kind
    message: str  # one plain sentence, for the console and the summary
    evidence: dict[str, bytes] = field(default_factory=dict)  # file name -> content
