"""Do a run's time and memory grow faster than its work, and what does a worker take?"""

from contextlib import suppress

import psutil

from bench.trial import PLAYFLEET, standin_config, trial

BASE = {"agents": 12, "observations": 8, "buffer": 12_000, "steps": 120_000}


def measure() -> None:
    base = _peaks(BASE)
    print("base:", ", ".join(f"{key} {value:,.1f}" for key, value in base.items()))
    for name in BASE:
        tenfold = _peaks(BASE | {name: 10 * BASE[name]})
        ratios = (f"{key} {tenfold[key] / base[key]:.2f}x" for key in base)
        print(f"ten times the {name}:", ", ".join(ratios))


def of_a_worker(more: int = 4) -> None:
    work = BASE | {"steps": 60_000}
    one, many = (_peaks(work, engines, games=False) for engines in (1, 1 + more))
    for key in ("resident MB", "proportional MB"):
        print(f"{key} for each further worker: {(many[key] - one[key]) / more:,.0f}")


def _peaks(work: dict[str, int], engines: int = 2, games: bool = True) -> dict[str, float]:
    """Over all of the run's processes, Ray's included."""
    peaks = {"resident MB": 0.0, "proportional MB": 0.0, "open files": 0.0}
    with trial() as run:
        config = standin_config("ball_ppo", max_steps=work["steps"], checkpoint_interval=50_000)
        config["behaviors"]["3DBall"]["hyperparameters"]["buffer_size"] = work["buffer"]
        game = ["--agents", work["agents"], "--obs-size", work["observations"]]
        run.start(PLAYFLEET, config, ["--seed=1", f"--num-envs={engines}"], game)
        while run.running(1):
            with suppress(psutil.Error):
                counted = [p for p in run.processes() if games or not _is_game(p)]
                usage = [(p.memory_full_info(), p.num_fds()) for p in counted]
                now = (
                    sum(memory.rss for memory, _ in usage) / 2**20,
                    sum(memory.pss for memory, _ in usage) / 2**20,
                    sum(files for _, files in usage),
                )
                peaks = {key: max(peaks[key], value) for key, value in zip(peaks, now, strict=True)}
        return peaks | {
            "seconds": run.finish(),
            "Parquet files": len(list(run.run.glob("*/*.parquet"))),
        }


def _is_game(process: psutil.Process) -> bool:
    return "--mlagents-port" in process.cmdline()
