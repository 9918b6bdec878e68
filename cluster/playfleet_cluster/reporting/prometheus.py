"""A run's figures for Prometheus, through the exporter of the driver's Ray node."""

from string import printable
from urllib.parse import quote

from ray.util.metrics import Gauge

from playfleet_cluster.training.state import TrainingState


class PrometheusMetrics:
    """All are gauges, since steps fall at a rollback and restarts go on from a resumed run's."""

    def __init__(self, run: TrainingState) -> None:
        self._run = run
        self._gauges = {
            name: Gauge(f"playfleet_{name}", description, tag_keys=("run", key))
            for name, key, description in (
                ("steps", "behavior", "Steps that the learner has accepted."),
                ("max_steps", "behavior", "The step limit."),
                ("steps_per_second", "behavior", "Over the last half minute."),
                ("policy_lag", "behavior", "Mean updates between taking a step and learning it."),
                ("restarts", "part", "Of engines, workers and the learner."),
            )
        }

    def publish(self) -> None:
        summary = self._run.logger.summary
        for name, entry in summary.behaviors.items():
            for figure in ("steps", "max_steps", "steps_per_second"):
                self._set(figure, getattr(entry, figure), behavior=name)
        for name, behavior in self._run.behaviors.items():
            self._set("policy_lag", behavior.lag, behavior=name)
        for part, count in summary.restarts:
            self._set("restarts", count, part=part)

    def _set(self, figure: str, value: float, **tags: str) -> None:
        tags["run"] = self._run.settings.checkpoint_settings.run_id
        in_ascii = {key: quote(tag, printable, errors="replace") for key, tag in tags.items()}
        self._gauges[figure].set(float(value), in_ascii)  # Ray raises on any other character
