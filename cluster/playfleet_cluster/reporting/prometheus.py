"""A run's figures for Prometheus, through the exporter of the driver's Ray node."""

from collections.abc import Mapping
from string import printable
from urllib.parse import quote

from ray.util.metrics import Gauge

from playfleet.runs.summary import Summary


class PrometheusMetrics:
    """Publishes a summary as gauges.

    None is a counter, since steps fall at a rollback and restarts go on from a resumed run's.
    """

    def __init__(self, run_id: str) -> None:
        self._run_id = run_id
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

    def publish(self, summary: Summary, policy_lags: Mapping[str, float]) -> None:
        """Set every gauge."""
        for name, entry in summary.behaviors.items():
            for figure in ("steps", "max_steps", "steps_per_second"):
                self._set(figure, getattr(entry, figure), behavior=name)
        for name, lag in policy_lags.items():
            self._set("policy_lag", lag, behavior=name)
        for part, count in summary.restarts:
            self._set("restarts", count, part=part)

    def _set(self, figure: str, value: float, **tags: str) -> None:
        tags["run"] = self._run_id
        in_ascii = {key: quote(tag, printable, errors="replace") for key, tag in tags.items()}
        self._gauges[figure].set(float(value), in_ascii)  # Ray raises on any other character
