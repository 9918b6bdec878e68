"""How long the commands that start nothing take."""

import subprocess
import time
from statistics import median

from bench.trial import PLAYFLEET, STANDIN


def measure() -> None:
    for arguments in (["--help"], ["check", str(STANDIN / "configs" / "ball_ppo.yaml")]):
        times = []
        for _ in range(9):
            started = time.perf_counter()
            subprocess.run([*PLAYFLEET[:-1], *arguments], check=True, capture_output=True)
            times.append(time.perf_counter() - started)
        print(f"{arguments[0]}: {median(times):.2f} s ({min(times):.2f} to {max(times):.2f})")
