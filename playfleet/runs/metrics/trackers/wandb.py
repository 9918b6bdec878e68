"""Weights & Biases."""

import logging
from typing import Any

from playfleet.runs.metrics.trackers.tracker import Point, TrackedRun, outcome_of, require
from playfleet.runs.summary import Summary

log = logging.getLogger(__name__)

_SETTINGS = {
    "console": "off",  # it would replace the streams under the live view
    "silent": True,
    "x_disable_meta": True,  # which holds the command line, and so any credentials in a URI
    "init_timeout": 20,
    "finish_timeout": 20,  # what it has not uploaded by then stays on disk, for `wandb sync`
}


class WandbService:
    """Logs to one W&B run, whose id is the run's token."""

    title = "Weights & Biases"

    def __init__(self, project: str, run: TrackedRun) -> None:
        """`project` is `PROJECT` or `ENTITY/PROJECT`."""
        require("wandb", "wandb", {"WANDB_ERROR_REPORTING": "false"})
        self._entity, _, self._project = project.rpartition("/")
        self._run = run
        self._behaviors: set[str] = set()
        self._tracked: Any = None

    def connect(self) -> None:
        """Begin or resume the W&B run. Without a login it is kept offline, as no one can answer."""
        import wandb

        mode: Any = wandb.setup().settings.mode
        if mode == "online" and not wandb.login(prompt=False, verify=False):
            log.warning("Weights & Biases has no login here. Run `wandb login` for the next run.")
            mode = "offline"
        self._tracked = wandb.init(
            entity=self._entity or None,
            project=self._project,
            id=self._run.token,
            name=self._run.name,
            group=self._run.group,
            resume="allow",
            mode=mode,
            reinit="create_new",  # a caller's own run stays open
            settings=_SETTINGS,
        )
        self._tracked.config.update(self._run.settings, allow_val_change=True)
        if mode == "offline":
            folder = self._tracked.settings.sync_dir
            log.info('Weights & Biases is offline. To upload the run: wandb sync "%s"', folder)
        elif self._tracked.url:
            log.info("Weights & Biases shows the run at %s", self._tracked.url)

    def send(self, point: Point) -> None:
        """Log a period. W&B's own step can only rise, so each behavior gets an axis of its own."""
        name = point.behavior
        if name not in self._behaviors:
            self._behaviors.add(name)
            self._tracked.define_metric(f"{name.replace('*', '_')}/*", step_metric=f"{name}/step")
        values = {**point.values, "step": point.step}
        self._tracked.log({f"{name}/{tag}": value for tag, value in values.items()})

    def finish(self, summary: Summary | None) -> None:
        """Add the outcome, and upload what is left."""
        if summary:
            self._tracked.summary.update(outcome_of(summary))
        self._tracked.finish(exit_code=int(not summary or summary.status == "failed"))
