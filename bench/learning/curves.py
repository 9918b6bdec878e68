"""A run's episodes, and the figures that are read from them."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from bench.learning.tasks import Task

WINDOW = 12  # episodes
CURVE_POINTS = 25


@dataclass
class Curve:
    """Each training episode's return, and the run's steps when it ended."""

    steps: list[int] = field(default_factory=list)
    returns: list[float] = field(default_factory=list)
    evaluated: float | None = None  # the last policy's mean return, acting deterministically

    def add(self, steps: int, total: float) -> None:
        self.steps.append(int(steps))
        self.returns.append(round(float(total), 3))

    def means(self, window: int = WINDOW) -> np.ndarray:
        """The mean of each `window` episodes in a row. The first ends with episode `window`."""
        sums = np.cumsum([0, *self.returns])
        return (sums[window:] - sums[:-window]) / window

    def steps_to(self, good: float, window: int = WINDOW) -> int | None:
        reached = np.flatnonzero(self.means(window) >= good - 1e-6)
        return self.steps[reached[0] + window - 1] if len(reached) else None

    def binned(self, span: int) -> list[tuple[int, float]]:
        """The mean return of the episodes that ended in each `span` of steps, by its last step."""
        spans, returns = (np.array(self.steps) - 1) // span, np.array(self.returns)
        return [
            (int((index + 1) * span), round(float(returns[spans == index].mean()), 3))
            for index in np.unique(spans)
        ]

    def worst_after_best(self, span: int) -> float:
        """The lowest summary from the first within 1% of the best on, as a share of the best."""
        means = np.array([mean for _, mean in self.binned(span)])
        first = np.argmax(means >= means.max() - 0.01 * abs(means.max()))
        return round(float(means[first:].min() / means.max()), 3)

    def figures(self, task: Task) -> dict[str, Any]:
        """What is kept of a run."""
        figures = {"evaluated": self.evaluated, "curve": self.binned(task.steps // CURVE_POINTS)}
        if task.ends_at:
            return {"steps_to_good": self.steps_to(task.ends_at)}
        if task.is_held:
            figures["worst_after_best"] = self.worst_after_best(task.behavior()["summary_freq"])
        return figures
