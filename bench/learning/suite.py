"""Trains on a task as a user would, with a trainer's own command, and evaluates the result."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pyarrow.parquet as pq
import yaml

from bench import peers
from bench.learning.curves import Curve
from bench.learning.tasks import BALL, Task
from bench.trial import PLAYFLEET, ROOT, Trial, trial

TRAINERS = {"playfleet": lambda: PLAYFLEET, "released": peers.released, "mlagents": peers.mlagents}
EVALUATED = 32  # episodes
_GAMES = Path(__file__).with_name("games.py")


def measure(task: Task, trainer: str, seed: int) -> dict[str, Any]:
    command = TRAINERS[trainer]()
    has_own_configs = trainer == "released" and task.config.startswith("configs/")
    behavior = task.behavior(peers.RELEASED if has_own_configs else ROOT)
    flags = [f"--seed={seed}", f"--num-envs={task.engines}"]
    with trial() as run:
        if task.game == BALL:
            game = ["--agents", task.agents, "--step-ms", task.step_ms]
            run.start(command, {"behaviors": {"3DBall": behavior}}, flags, game)
        else:
            game = ["--env-args", f"name={task.game}", f"reward_scale={task.reward_scale}"]
            flags += [f"--num-areas={task.agents}", f"--env={_GAMES}:make", *game]
            config = {"default_settings": behavior, "fleet_settings": {"in_process": True}}
            run.launch(command, config, flags)
        figures = _until_good(run, task) if task.ends_at else _to_the_end(run, task, command)
        if trainer == "playfleet":
            figures["findings"] = run.told_findings()
        written = yaml.safe_load((run.run / "configuration.yaml").read_bytes())
    for settled in filter(None, [written["default_settings"], *written["behaviors"].values()]):
        if settled["trainer_type"] == "sac":
            figures["steps_per_update"] = settled["hyperparameters"]["steps_per_update"]
    return figures


def _to_the_end(run: Trial, task: Task, command: Sequence[str]) -> dict[str, Any]:
    run.finish()
    curve, episodes = Curve(), pq.read_table(run.run / "episodes").sort_by("step").to_pydict()
    for step, total in zip(episodes["step"], episodes["return"], strict=True):
        curve.add(step, total / task.reward_scale)
    arguments = ["eval", "bench", "--deterministic", f"--episodes={EVALUATED}", "--out=eval.json"]
    run.call([*command[:-1], *arguments])
    run.finish()
    (row,) = json.loads((run.folder / "eval.json").read_bytes())
    curve.evaluated = row["mean_return"] / task.reward_scale
    return curve.figures(task)


def _until_good(run: Trial, task: Task) -> dict[str, Any]:
    """Read the players' ledgers, which hold their last 100 episodes, until one of them is good."""
    while run.running():
        ledgers = run.ledgers()
        tallies = [tally for ledger in ledgers for tally in ledger["behaviors"].values()]
        for tally in tallies:
            if steps := Curve(tally["last_ended_at"], tally["last_returns"]).steps_to(task.ends_at):
                seconds = max(ledger["written_at"] for ledger in ledgers) - run.started_at
                run.interrupt()
                share = tally["actions"] / sum(each["actions"] for each in tallies)
                return {"steps_to_good": round(steps / share), "seconds": round(seconds, 1)}
    run.finish()
    return {"steps_to_good": None}
