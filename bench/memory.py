"""Do a run's time and memory grow faster than its work, and what does a worker take?"""

from contextlib import suppress
from typing import Any, NamedTuple

import psutil

from bench.trial import PLAYFLEET, standin_config, trial


class Work(NamedTuple):
    steps: int = 120_000
    buffer: int = 12_000
    agents: int = 12
    engines: int = 2
    observations: int = 8
    pixels: int = 0  # of a camera in `grid`, which is then played in place of `ball`
    sequence: int = 0  # its length, with an LSTM


_SHORT = Work(steps=24_000)
GROWTH = {  # the field that grows, and the work that it grows from
    **dict.fromkeys(("agents", "observations", "buffer", "steps"), Work()),
    "engines": _SHORT,
    "pixels": _SHORT._replace(pixels=26**2, buffer=6000),
    "sequence": _SHORT._replace(sequence=8),
}
CAMERA = Work(buffer=16_000, agents=32, engines=1, pixels=84**2)
CAMERA_TRAINERS: dict[str, tuple[int, dict[str, Any]]] = {  # buffers played, and hyperparameters
    "ppo": (2, {"batch_size": 128, "num_epoch": 1}),
    "sac": (1, {"batch_size": 8, "steps_per_update": 50, "save_replay_buffer": True}),
}


def measure(*names: str) -> None:
    bases: dict[Work, dict[str, float]] = {}
    for name in names or GROWTH:
        if (work := GROWTH[name]) not in bases:
            bases[work] = _peaks(work)
            print(f"{work}:", ", ".join(f"{key} {n:,.1f}" for key, n in bases[work].items()))
        base, tenfold = bases[work], _peaks(work._replace(**{name: 10 * getattr(work, name)}))
        ratios = (f"{key} {tenfold[key] / base[key]:.2f}x" for key in base)
        print(f"ten times the {name}:", ", ".join(ratios))


def with_a_camera() -> None:
    """What a camera adds to the peak, over the same run without one, in sizes of the buffer."""
    size = CAMERA.buffer * 3 * CAMERA.pixels / 2**20
    for trainer, (buffers, given) in CAMERA_TRAINERS.items():
        work = CAMERA._replace(steps=buffers * CAMERA.buffer)
        network = {"hidden_units": 8, "num_layers": 1}  # or it would take most of the time
        keys = {"trainer_type": trainer, "hyperparameters": given, "network_settings": network}
        base, peak = (
            _peaks(each, **keys)["proportional MB"] for each in (work._replace(pixels=0), work)
        )
        print(
            f"{trainer}: {peak:,.0f} MB, and {base:,.0f} MB without the camera: "
            f"{(peak - base) / size:.2f} times the buffer's {size:,.0f} MB"
        )


def of_a_worker(more: int = 4) -> None:
    one, many = (_peaks(Work(60_000, engines=n), games=False) for n in (1, 1 + more))
    for key in ("resident MB", "proportional MB"):
        print(f"{key} for each further worker: {(many[key] - one[key]) / more:,.0f}")


def _setup(work: Work, keys: dict[str, Any]) -> tuple[dict[str, Any], list[object]]:
    """Returns the config, and the game's arguments."""
    name = "grid" if work.pixels else "ball_ppo"
    config = standin_config(name, max_steps=work.steps, checkpoint_interval=50_000, **keys)
    (behavior,) = config["behaviors"].values()
    behavior["hyperparameters"] = behavior["hyperparameters"] | {"buffer_size": work.buffer}
    if work.sequence:
        behavior["network_settings"]["memory"] = {"sequence_length": work.sequence}
        behavior["hyperparameters"]["batch_size"] = 640
    camera = ["--game=grid", "--camera", "--camera-side", round(work.pixels**0.5)]
    game = ["--agents", work.agents, "--obs-size", work.observations]
    return config, [*game, *(camera if work.pixels else ())]


def _peaks(work: Work, games: bool = True, **behavior_keys: Any) -> dict[str, float]:
    """Over all of the run's processes, Ray's included."""
    peaks = {"resident MB": 0.0, "proportional MB": 0.0, "open files": 0.0}
    cpu: dict[int, float] = {}  # by process, as last seen
    with trial() as run:
        config, game = _setup(work, behavior_keys)
        run.start(
            PLAYFLEET, config, ["--seed=1", f"--num-envs={work.engines}", "--no-graphics"], game
        )
        while run.running(0.3):
            with suppress(psutil.Error):
                counted = [p for p in run.processes() if games or not _is_game(p)]
                usage = [(p.memory_full_info(), p.num_fds()) for p in counted]
                now = (
                    sum(memory.rss for memory, _ in usage) / 2**20,
                    sum(memory.pss for memory, _ in usage) / 2**20,
                    sum(files for _, files in usage),
                )
                peaks = {key: max(peaks[key], value) for key, value in zip(peaks, now, strict=True)}
                cpu |= {p.pid: sum(p.cpu_times()[:2]) for p in counted}
        return peaks | {
            "seconds": run.finish(),
            "CPU seconds": sum(cpu.values()),
            "Parquet files": len(list(run.run.glob("*/*.parquet"))),
        }


def _is_game(process: psutil.Process) -> bool:
    return "--mlagents-port" in process.cmdline()
