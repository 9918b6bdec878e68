"""Two statistics sinks. Name either in a config:

fleet_settings:
  statistics_sinks: [examples/statistics_sinks.py:JsonLines]
"""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any


class JsonLines:
    """Appends each summary to `statistics.jsonl` in the run's folder."""

    def __init__(self, settings: dict[str, Any]) -> None:
        run = settings["checkpoint_settings"]
        self._path = Path(run["results_dir"], run["run_id"], "statistics.jsonl")

    def write(self, behavior: str, step: int, values: Mapping[str, float]) -> None:
        """Append one summary as a line of JSON."""
        with self._path.open("a", encoding="utf-8") as file:
            print(json.dumps({"behavior": behavior, "step": step, **values}), file=file)

    def close(self) -> None:
        """Do nothing, since the file is not held open."""


class WeightsAndBiases:
    """Logs to Weights & Biases, with a step axis for each behavior. Needs `wandb`."""

    def __init__(self, settings: dict[str, Any]) -> None:
        import wandb

        self._run = wandb.init(name=settings["checkpoint_settings"]["run_id"], config=settings)
        self._behaviors: set[str] = set()

    def write(self, behavior: str, step: int, values: Mapping[str, float]) -> None:
        """Log one summary, with the behavior's name before each tag."""
        if behavior not in self._behaviors:
            self._behaviors.add(behavior)
            self._run.define_metric(f"{behavior}/*", step_metric=f"{behavior}/step")
        self._run.log({f"{behavior}/{tag}": v for tag, v in {**values, "step": step}.items()})

    def close(self) -> None:
        """Finish the run, which uploads what is left."""
        self._run.finish()
