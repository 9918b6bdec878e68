"""Does a run's memory grow with its length, and by how much with its workers?"""

from contextlib import suppress

import psutil

from bench.trial import PLAYFLEET, standin_config, trial

SHORT_RUN = 120_000


def measure() -> None:
    short, long = (_peaks(steps) for steps in (SHORT_RUN, 10 * SHORT_RUN))
    for key in short:
        print(f"{key}: {short[key]:,.0f}, and {long[key]:,.0f} at ten times the steps", end="")
        print(f" ({long[key] / short[key] - 1:+.1%})")


def of_a_worker(more: int = 4) -> None:
    one, many = (_peaks(60_000, engines, games=False) for engines in (1, 1 + more))
    for key in ("resident MB", "proportional MB"):
        print(f"{key} for each further worker: {(many[key] - one[key]) / more:,.0f}")


def _peaks(steps: int, engines: int = 2, games: bool = True) -> dict[str, float]:
    """Over all of the run's processes, Ray's included."""
    peaks = {"resident MB": 0.0, "proportional MB": 0.0, "open files": 0.0}
    with trial() as run:
        config = standin_config("ball_ppo", max_steps=steps, checkpoint_interval=50_000)
        run.start(PLAYFLEET, config, ["--seed=1", f"--num-envs={engines}"])
        while run.running(2):
            with suppress(psutil.Error):
                counted = [p for p in run.processes() if games or not _is_game(p)]
                usage = [(p.memory_full_info(), p.num_fds()) for p in counted]
                now = (
                    sum(memory.rss for memory, _ in usage) / 2**20,
                    sum(memory.pss for memory, _ in usage) / 2**20,
                    sum(files for _, files in usage),
                )
                peaks = {key: max(peaks[key], value) for key, value in zip(peaks, now, strict=True)}
        run.finish()
        return peaks | {"Parquet files": len(list(run.run.glob("*/*.parquet")))}


def _is_game(process: psutil.Process) -> bool:
    return "--mlagents-port" in process.cmdline()
