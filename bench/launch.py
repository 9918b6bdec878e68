"""How long from the launch of `playfleet train` until its first update is done and saved?"""

import compileall
import time
from contextlib import suppress
from pathlib import Path
from statistics import median

import psutil
import yaml

from bench.trial import PLAYFLEET, ROOT, Figures, trial


def measure(runs: int, against: Path | None) -> None:
    """Time this checkout, in turns with another one if it is given. A first turn warms the disk."""
    checkouts = [ROOT, against.resolve()] if against else [ROOT]
    for checkout in checkouts[1:]:
        for package in ("actors", "cluster", "playfleet"):
            compileall.compile_dir(checkout / package, quiet=1)
    turns = [[_launch(checkout) for checkout in checkouts] for _ in range(1 + runs)][1:]
    for key in turns[0][0]:
        for index, checkout in enumerate(checkouts):
            print(f"{key}, {checkout}: {_spread([turn[index][key] for turn in turns])}")
        if against:
            print(f"{key}, ratio: {_spread([ours[key] / theirs[key] for ours, theirs in turns])}")


def _launch(checkout: Path) -> Figures:
    """A run saves its first update at once, so the first manifest marks the moment."""
    config = yaml.safe_load((ROOT / "configs" / "ppo.yaml").read_bytes())
    with trial(checkout) as run:
        run.start(PLAYFLEET, config, ["--seed=1", "--num-envs=1"])
        while not any(run.run.glob("checkpoints/*.json")):
            if not run.running(0.02):
                run.finish()
        seconds, cpu = time.time() - run.started_at, 0.0
        driver = psutil.Process(run.process.pid)
        for process in [driver, *driver.children(recursive=True)]:
            with suppress(psutil.Error):
                cpu += sum(process.cpu_times()[:4])  # with its children that have ended
        run.interrupt()
        return {"seconds": seconds, "CPU seconds": cpu}


def _spread(values: list[float]) -> str:
    return f"{median(values):.2f} ({min(values):.2f} to {max(values):.2f})"
