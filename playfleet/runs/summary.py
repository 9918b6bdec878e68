"""summary.json: how a run stands, for people and scripts."""

from typing import Literal

from pydantic import BaseModel, ValidationError

from playfleet.runs.manifest import Versioned

INCIDENTS_KEPT = 500  # the newest, in the summary and as folders

Status = Literal["running", "finished", "interrupted", "failed"]


class BehaviorSummary(BaseModel):
    steps: int
    max_steps: int
    episodes: int = 0
    mean_return: float | None = None
    steps_per_second: float = 0.0


class Restarts(BaseModel):
    engine: int = 0
    worker: int = 0
    learner: int = 0


class IncidentSummary(BaseModel):
    kind: str
    message: str
    time: float  # Unix seconds
    folder: str  # from the run's folder
    recovery_seconds: float | None = None  # from being noticed until work went on


class EngineSummary(BaseModel):
    state: str = "starting"
    pid: int | None = None
    worker_pid: int | None = None


class Summary(Versioned):
    status: Status = "running"
    message: str = ""  # why it was interrupted, or failed
    behaviors: dict[str, BehaviorSummary] = {}
    restarts: Restarts = Restarts()
    recycled: int = 0
    incidents: list[IncidentSummary] = []
    incident_count: int = 0
    discarded: dict[str, int] = {}  # agents' reports with bad numbers, by kind of incident
    engines: list[EngineSummary] = []
    time_shares: dict[str, float] = {}  # game, acting and waiting of workers; learning of learner
    seed: int | None = None
    device: str | None = None
    pid: int | None = None
    learner_pid: int | None = None
    updated_at: float | None = None

    @classmethod
    def parse(cls, content: bytes, name: str) -> "Summary | None":
        try:
            cls.check(name, content)
            return cls.model_validate_json(content)
        except ValidationError:
            return None

    def carried_over(self) -> "Summary":
        """What a resume inherits: the run's history, and nothing of its last processes."""
        history = {"behaviors", "restarts", "recycled", "incidents", "incident_count", "discarded"}
        return Summary.model_validate(self.model_dump(include=history))
