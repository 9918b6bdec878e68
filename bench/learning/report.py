"""Keeps each finished run's figures in `measured/`, and prints and draws them."""

import json
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from statistics import fmean
from typing import Any

from bench.learning import ablation, suite
from bench.learning.tasks import TASKS
from bench.trial import ROOT

RESULTS = Path(__file__).with_name("measured")
_DRAWN = (
    "cheetah",
    "hopper",
    "lander",
    "doorkey",
    "breakout",
    "repeat",
    "cheetah-sac",
    "hopper-sac",
)
_LINES = {"playfleet": ("playfleet", "#1f6fb2"), "released": ("playfleet 0.1.0", "#999999")}


def path_of(task: str, trainer: str, seed: int) -> Path:
    return RESULTS / task / f"{trainer}.{seed}.json"


def measure_and_keep(run: tuple[str, str, int]) -> None:
    task, trainer, seed = run
    measure = suite.measure if trainer in suite.TRAINERS else ablation.measure
    figures, path = measure(TASKS[task], trainer, seed), path_of(*run)
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_suffix(".tmp")  # so that an interrupted run leaves no result
    draft.write_text(json.dumps(figures) + "\n")
    draft.replace(path)
    print(*run, {key: value for key, value in figures.items() if key != "curve"}, flush=True)


def results_of(task: str) -> dict[str, list[dict[str, Any]]]:
    """By trainer, each seed's figures."""
    results = defaultdict(list)
    for path in sorted((RESULTS / task).glob("*.json")):
        results[path.name.partition(".")[0]].append(json.loads(path.read_bytes()))
    return dict(results)


def mean_curve(runs: list[dict[str, Any]]) -> dict[int, float]:
    """The mean over seeds, at the steps at which all of them have a return."""
    curves = [dict(run["curve"]) for run in runs]
    shared = sorted(set.intersection(*map(set, curves)))
    return {steps: fmean(curve[steps] for curve in curves) for steps in shared}


def print_results(tasks: Iterable[str]) -> None:
    for task in tasks:
        results = results_of(task)
        for trainer, runs in results.items():
            for key in ("evaluated", "steps_to_good", "seconds", "worst_after_best"):
                if values := [run[key] for run in runs if key in run]:
                    mean = "none" if None in values else f"{fmean(values):,.2f}"
                    each = ", ".join("never" if v is None else f"{v:,.2f}" for v in values)
                    print(f"{task}, {trainer}, {key}: {mean} ({each})")
        if all("curve" in results.get(trainer, [{}])[0] for trainer in _LINES):
            ours, theirs = (mean_curve(results[trainer]) for trainer in _LINES)
            final = theirs[max(theirs)]
            steps = next((steps for steps, mean in ours.items() if mean >= final), "no number of")
            print(f"{task}: the release's last training return, {final:,.2f}, after {steps} steps")


def plot() -> None:
    from matplotlib.figure import Figure
    from matplotlib.ticker import EngFormatter

    figure = Figure(figsize=(12, 5.6), layout="constrained")
    for name, axes in zip(_DRAWN, figure.subplots(2, 4).flat, strict=True):
        task, results = TASKS[name], results_of(name)
        for trainer, (label, color) in _LINES.items():
            if runs := results.get(trainer):
                for run in runs:
                    axes.plot(*zip(*run["curve"], strict=True), color=color, alpha=0.25, lw=0.8)
                axes.plot(*zip(*mean_curve(runs).items(), strict=True), color=color, label=label)
        for (label, points), color in zip(task.published.items(), ("C1", "C3"), strict=False):
            axes.plot(points.keys(), points.values(), "o:", color=color, label=label)
        axes.set_title(f"{task.game}, {Path(task.config).name}", fontsize=9)
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        axes.legend(fontsize=7, frameon=False)
    figure.supxlabel("steps")
    figure.supylabel("return in training")
    figure.savefig(ROOT / "docs" / "learning.png", dpi=90)
