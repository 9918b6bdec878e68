"""summary.json: how a run stands, for people and scripts."""

from typing import Literal

from pydantic import BaseModel, ValidationError, computed_field

from playfleet.core.findings import Estimate, Finding, Stage
from playfleet.runs.versioning import Versioned

INCIDENTS_KEPT = 500  # the newest, in the summary and as folders
RESUMES_KEPT = 500

Status = Literal["running", "finished", "interrupted", "failed"]
Limit = Literal["max_steps", "target_return", "time_limit"]


class BestSummary(BaseModel):
    """A behavior's best policy so far."""

    step: int
    mean_return: float
    elo: float | None = None
    measured: float | None = None

    @computed_field  # type: ignore[prop-decorator]
    @property
    def score(self) -> float:
        """The chosen statistic, or else the ELO in self-play, or the mean return."""
        if self.measured is not None:
            return self.measured
        return self.mean_return if self.elo is None else self.elo


class BehaviorSummary(BaseModel):
    """One behavior's progress and score."""

    steps: int
    max_steps: int
    episodes: int = 0
    mean_return: float | None = None  # own and group
    elo: float | None = None  # in self-play
    statistic: str | None = None  # that the user has chosen as the score
    measured: float | None = None  # its mean
    trend: list[tuple[int, float]] = []  # a few steps of the run, each with the score then
    steps_per_second: float = 0.0
    best: BestSummary | None = None
    game_start: int = 0  # the step at which its game or its rewards last changed
    untrained_return: Estimate | None = None  # of its first episodes, in this game and lesson
    success_stages: dict[str, list[Stage]] = {}  # by statistic: at its highest, and of late

    @computed_field  # type: ignore[prop-decorator]
    @property
    def score(self) -> float | None:
        """The chosen statistic, or else the ELO in self-play, or the mean return."""
        if self.statistic:
            return self.measured
        return self.mean_return if self.elo is None else self.elo


class Restarts(BaseModel):
    """How often each part of the fleet was restarted after a fault."""

    engine: int = 0
    worker: int = 0
    learner: int = 0


class IncidentSummary(BaseModel):
    """One fault, and where its evidence is."""

    kind: str
    message: str
    time: float  # Unix seconds
    folder: str  # from the run's folder
    recovery_seconds: float | None = None  # from being noticed until work went on


class Resume(BaseModel):
    """One command that went on from a checkpoint."""

    time: float  # Unix seconds
    steps: dict[str, int]  # of each behavior, in that checkpoint
    changes: list[str] = []  # of the settings, as "key: before -> after"


class EngineSummary(BaseModel):
    """One engine's state and processes."""

    state: str = "starting"
    pid: int | None = None
    worker_pid: int | None = None


class Summary(Versioned):
    """The content of summary.json. docs/runs.md explains each key."""

    status: Status = "running"
    message: str = ""  # why it was interrupted, failed or ended early
    ended_by: Limit | None = None  # once it has finished
    seconds: float = 0.0  # of wall-clock time, in all the commands that have trained it
    behaviors: dict[str, BehaviorSummary] = {}
    findings: list[Finding] = []  # why it may not be learning; a healthy run has none
    saved: bool = False  # it has had a checkpoint
    resumes: list[Resume] = []
    restarts: Restarts = Restarts()
    recycled: int = 0
    incidents: list[IncidentSummary] = []
    incident_count: int = 0
    discarded: dict[str, int] = {}  # agents' reports with bad numbers, by kind of incident
    engines: list[EngineSummary] = []
    time_shares: dict[str, float] = {}  # as `TimeMeter` gives them
    advice: str = ""  # what limited its speed, and what would help
    seed: int | None = None
    versions: dict[str, str] = {}
    build_hash: str | None = None
    device: str | None = None
    pid: int | None = None
    learner_pid: int | None = None
    updated_at: float | None = None

    @classmethod
    def parse(cls, content: bytes, name: str) -> "Summary | None":
        """Read it, or return None if it is damaged. Raises UsageError for a newer format."""
        try:
            cls.check(name, content)
            return cls.model_validate_json(content)
        except ValidationError:
            return None

    def add_resume(self, resume: Resume) -> None:
        """Record a resume. One from the same steps or later saved nothing, and is dropped."""
        earlier = [r for r in self.resumes if sum(r.steps.values()) < sum(resume.steps.values())]
        self.resumes = [*earlier, resume][-RESUMES_KEPT:]

    def carried_over(self) -> "Summary":
        """What a resume inherits: the run's history, and nothing of its last processes."""
        history = {"behaviors", "restarts", "recycled", "incidents", "incident_count", "discarded"}
        history |= {"resumes", "seconds", "build_hash", "findings"}
        return Summary.model_validate(self.model_dump(include=history))
