"""MLflow."""

import logging
import os
import re
import time
from collections.abc import Iterator, Mapping
from typing import Any

from playfleet.runs.metrics.trackers.tracker import Point, TrackedRun, outcome_of, require
from playfleet.runs.summary import Summary
from playfleet.settings.uris import without_credentials

log = logging.getLogger(__name__)

TOKEN_TAG = "playfleet.token"
DEFAULT_EXPERIMENT = "playfleet"
MAX_KEY, MAX_VALUE = 250, 500  # characters that every server takes

_ENVIRONMENT = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
    # By default one call tries for minutes. `Tracker` tries again by itself.
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "1",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "10",
}
_STATUSES = {"finished": "FINISHED", "interrupted": "KILLED"}


class MlflowService:
    """Logs to one MLflow run, which is tagged with the run's token."""

    title = "MLflow"

    def __init__(self, uri: str, run: TrackedRun) -> None:
        require("mlflow", "mlflow-skinny", _ENVIRONMENT)
        self._uri, self._run = uri, run
        self._client: Any = None
        self._id = ""

    def connect(self) -> None:
        """Find the MLflow run or make it, and record the settings."""
        from mlflow import MlflowClient

        self._client = client = MlflowClient(self._uri)
        name = os.environ.get("MLFLOW_EXPERIMENT_NAME") or DEFAULT_EXPERIMENT
        experiment = self._experiment(name)
        if found := client.search_runs([experiment], f"tags.`{TOKEN_TAG}` = '{self._run.token}'"):
            tracked = found[0]
            client.update_run(tracked.info.run_id, status="RUNNING")
        else:
            tags = {TOKEN_TAG: self._run.token, "playfleet.group": self._run.group or ""}
            tracked = client.create_run(experiment, tags=tags, run_name=self._run.name)
        self._id = tracked.info.run_id
        self._record_settings(tracked.data.params, tracked.data.tags)
        where = without_credentials(self._uri)
        log.info("MLflow shows the run in the experiment '%s' at %s", name, where)

    def send(self, point: Point) -> None:
        """Log a period."""
        values = {f"{point.behavior}/{tag}": value for tag, value in point.values.items()}
        self._log(metrics=values, at=point.time, step=point.step)

    def finish(self, summary: Summary | None) -> None:
        """Add the outcome, and end the MLflow run."""
        if summary:
            outcome = outcome_of(summary).items()
            self._log(
                metrics={key: value for key, value in outcome if not isinstance(value, str)},
                tags={f"playfleet.{key}": text for key, text in outcome if isinstance(text, str)},
                at=time.time(),
                step=max((each.steps for each in summary.behaviors.values()), default=0),
            )
        self._client.set_terminated(
            self._id, _STATUSES.get(summary.status if summary else "", "FAILED")
        )

    def _experiment(self, name: str) -> str:
        from mlflow.exceptions import MlflowException

        if experiment := self._client.get_experiment_by_name(name):
            return str(experiment.experiment_id)
        try:
            return str(self._client.create_experiment(name))
        except MlflowException:
            if experiment := self._client.get_experiment_by_name(name):  # another trial was faster
                return str(experiment.experiment_id)
            raise

    def _record_settings(self, params: Mapping[str, str], tags: Mapping[str, str]) -> None:
        """MLflow's parameters never change, so what a resume has changed becomes a tag."""
        settings = {_key(key): str(value)[:MAX_VALUE] for key, value in _leaves(self._run.settings)}
        self._log(
            params={key: value for key, value in settings.items() if key not in params},
            tags={
                f"resumed.{key}": value
                for key, value in settings.items()
                if params.get(key, value) != value or f"resumed.{key}" in tags
            },
        )

    def _log(
        self,
        metrics: Mapping[str, float] = {},
        params: Mapping[str, str] = {},
        tags: Mapping[str, str] = {},
        at: float = 0.0,
        step: int = 0,
    ) -> None:
        from mlflow.entities import Metric, Param, RunTag

        self._client.log_batch(
            self._id,
            [Metric(_key(key), value, int(at * 1000), step) for key, value in metrics.items()],
            [Param(key, value) for key, value in params.items()],
            [RunTag(_key(key), value[: 10 * MAX_VALUE]) for key, value in tags.items()],
        )


def _key(name: str) -> str:
    """Spell a name as MLflow demands: of few characters, and like a plain relative path."""
    parts = re.sub(r"[^\w\-. /]", "_", name)[:MAX_KEY].split("/")
    return "/".join(re.sub(r"^\.|^$", "_", part) for part in parts)[:MAX_KEY]


def _leaves(settings: Mapping[str, Any], path: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in settings.items():
        if isinstance(value, dict):
            yield from _leaves(value, f"{path}{key}.")
        else:
            yield path + key, value
