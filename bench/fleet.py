"""A fleet by trial: real workers and slow games on several hosts, one of which loses its power.

`python -m bench.fleet TOOL`, as root. TOOL is the `test-cluster` that the tests of hosts use. It
makes a real Ray cluster on one machine, whose hosts have a network and processes of their own.
"""

import argparse
import os
import secrets
import shlex
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from statistics import median

import psutil
import yaml

from bench.trial import ROOT, STANDIN, Trial, standin_config, trial

SOLVED = 0.9  # the mean return of `grid`, whose best is 1
LEAST_FREE_BYTES = 2 * 2**30  # the trial ends there, before the machine suffers
LONGEST_SECONDS = 1200
# All hosts share this machine's cores. So workers report nothing to Ray, have no lower priority,
# and may take long to start.
RAY_SETTINGS = {
    "RAY_task_events_report_interval_ms": "0",
    "RAY_enable_metrics_collection": "0",
    "RAY_worker_niceness": "0",
    "RAY_worker_register_timeout_seconds": "600",
}


def main() -> int:
    parser = argparse.ArgumentParser("python -m bench.fleet", description=__doc__)
    parser.add_argument("tool", type=Path)
    parser.add_argument("--engines", type=int, default=100, help="about 100 MB each")
    parser.add_argument("--hosts", type=int, default=4, help="beside the head")
    parser.add_argument("--steps", type=int, default=300_003)
    parser.add_argument("--step-ms", type=int, default=1000, help="of each exchange")
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    with trial() as run, _cluster(options.tool.resolve(), options.hosts, run.folder) as tool:
        return int(not _train(run, tool, options))


def _train(run: Trial, tool: list[str], options: argparse.Namespace) -> bool:
    """Returns whether the run met its limit exactly, and solved the game.

    Raises SystemExit if it ends before the lost host's engines play again.
    """
    config = standin_config("grid", max_steps=options.steps, summary_freq=20_000)
    # The hosts offer 2 CPUs each. Those that are left must hold every engine and the learner.
    share = round(2 * (options.hosts - 1) / options.engines, 3)
    config["fleet_settings"] = {"engine_cpus": min(share, 1), "learner_cpus": 1}
    (run.folder / "config.yaml").write_text(yaml.safe_dump(config))
    command = ["python", "-m", "playfleet_cluster", "train", "config.yaml", "--run-id=bench"]
    command += [
        "--address=auto",
        "--no-graphics",
        f"--num-envs={options.engines}",
        f"--seed={options.seed}",
    ]
    command += [f"--env={STANDIN / 'player.x86_64'}", "--env-args", "--game=grid"]
    free = [psutil.virtual_memory().available]
    run.call([*tool, "exec", "head", *command, f"--step-ms={options.step_ms}"])

    def playing() -> int:
        return sum(engine["state"] == "playing" for engine in run.summary()["engines"])

    def steps() -> int:
        return sum(each["steps"] for each in run.summary()["behaviors"].values())

    def ended() -> bool:
        return run.process.poll() is not None

    def until(event: str, happened: Callable[[], object]) -> float:
        while not happened():
            free.append(psutil.virtual_memory().available)
            if free[-1] < LEAST_FREE_BYTES or time.time() > run.started_at + LONGEST_SECONDS:
                raise SystemExit(f"Memory or time ran out before {event}.")
            if not run.running(0.5) and not happened():
                run.finish()
                raise SystemExit(f"The run ended before {event}. Raise --steps.")
        seconds = time.time() - run.started_at
        print(f"{seconds:.0f} s, step {steps():,}: {event}", flush=True)
        return seconds

    began = until("all engines play", lambda: playing() == options.engines)
    before, earlier = steps(), run.summary()["incident_count"]
    later = until("20 s have passed", lambda: time.time() > run.started_at + began + 20)
    print(f"{(steps() - before) / (later - began):,.0f} steps/s")
    subprocess.run([*tool, "kill", f"worker{options.hosts}"], check=True)
    until("the host is off", lambda: True)
    until("its loss is noticed", lambda: run.summary()["incident_count"] > earlier)
    until("engines are missed", lambda: playing() < options.engines)
    until("all engines play again", lambda: playing() == options.engines)
    until("the run has ended", ended)
    run.finish()

    summary = run.summary()
    (behavior,), incidents = summary["behaviors"].values(), summary["incidents"]
    recoveries = [each["recovery_seconds"] for each in incidents if each["recovery_seconds"]]
    print(f"{summary['status']} at step {steps():,}, mean return {behavior['mean_return']:.3f}")
    print(f"incidents: {dict(Counter(each['kind'] for each in incidents))}")
    if recoveries:
        print(f"{len(recoveries)} were replaced, after a median of {median(recoveries):.0f} s")
    print(f"the machine's free memory fell by {(free[0] - min(free)) / 2**30:.1f} GB at most")
    return steps() == options.steps and behavior["mean_return"] >= SOLVED


@contextmanager
def _cluster(tool: Path, hosts: int, folder: Path) -> Iterator[list[str]]:
    """Yield the command that controls a new cluster, whose hosts run this checkout."""
    packages = os.pathsep.join(str(ROOT / each) for each in ("", "cluster", "actors"))
    exports = shlex.join([f"PYTHONPATH={packages}", f"STANDIN_PYTHON={sys.executable}"])
    (programs := folder / "bin").mkdir()
    for name in ("python", "ray"):  # the hosts inherit only the folder in which `ray` is found
        real = shlex.quote(str(Path(sys.executable).with_name(name)))
        (programs / name).write_text(f'#!/bin/sh\nexec env {exports} {real} "$@"\n')
        (programs / name).chmod(0o755)
    variables = RAY_SETTINGS | {
        "PATH": f"{programs}{os.pathsep}{os.environ['PATH']}",
        "TEST_CLUSTER_DIR": f"/tmp/hosts-{secrets.token_hex(4)}",
    }
    command = ["env", *(f"{name}={value}" for name, value in variables.items()), str(tool)]
    try:
        subprocess.run([*command, "up", str(hosts)], check=True, stdout=subprocess.DEVNULL)
        yield command
    except BaseException:
        with suppress(OSError):
            print((folder / "output.txt").read_text()[-3000:], file=sys.stderr)
        raise
    finally:
        subprocess.run([*command, "down"], check=True)


if __name__ == "__main__":
    sys.exit(main())
