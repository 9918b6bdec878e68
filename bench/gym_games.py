"""Gymnasium environments that keep their own ledger, for any trainer."""

import atexit
import json
import os
import runpy
import time
from functools import cache
from pathlib import Path

import gymnasium
import numpy as np


class Ledger:
    """Of all of a process's environments. It is written once a second, and at the end."""

    def __init__(self, folder: str) -> None:
        self._path = Path(folder, f"{os.getpid()}.json")
        self._path.parent.mkdir(exist_ok=True)
        self.actions, self.returns, self.ended_at = 0, [], []
        self._first = self._last = self._written = 0.0
        atexit.register(self._write)

    def count(self, actions: int, returns: list[float]) -> None:
        self._last = time.time()
        self._first = self._first or self._last
        self.actions += actions
        self.returns += returns
        self.ended_at += [self.actions] * len(returns)
        if self._last > self._written + 1:
            self._write()

    def _write(self) -> None:
        self._written, draft = time.time(), self._path.with_suffix(".tmp")
        times = {"first_exchange_at": self._first, "last_exchange_at": self._last}
        counts = {"actions": self.actions, "returns": self.returns, "ended_at": self.ended_at}
        draft.write_text(json.dumps(times | counts))
        draft.replace(self._path)


_ledger_in = cache(Ledger)


class Counted(gymnasium.Wrapper):
    def __init__(self, env: gymnasium.Env, ledger: str) -> None:
        super().__init__(env)
        self._ledger, self._total = _ledger_in(ledger), 0.0

    def step(self, action):
        _, reward, terminated, truncated, _ = result = self.env.step(action)
        self._total += float(reward)
        self._ledger.count(1, [self._total] * bool(terminated or truncated))
        self._total *= not (terminated or truncated)
        return result


class CountedVector(gymnasium.vector.VectorWrapper):
    """The step that only resets a copy is not counted."""

    def __init__(self, env: gymnasium.vector.VectorEnv, ledger: str) -> None:
        super().__init__(env)
        self._ledger, self._totals, self._resetting = _ledger_in(ledger), np.zeros(env.num_envs), 0

    def step(self, actions):
        _, rewards, terminated, truncated, _ = result = self.env.step(actions)
        self._totals += rewards
        ended = terminated | truncated
        returns = self._totals[ended].tolist()
        self._ledger.count(self.num_envs - self._resetting, returns)
        self._totals[ended], self._resetting = 0, len(returns)
        return result


def single(name: str, ledger: str, copies: int = 1) -> gymnasium.Env:
    return Counted(gymnasium.make(name), ledger)


def as_playfleet_makes_it(name: str, ledger: str, copies: int):
    if gymnasium.spec(name).vector_entry_point:
        return CountedVector(gymnasium.make_vec(name, copies), ledger)
    return single(name, ledger)


def doom(name: str, ledger: str, copies: int) -> gymnasium.Env:
    example = runpy.run_path(str(Path(__file__).parents[1] / "examples" / "gym" / "doom.py"))
    return Counted(example["make_env"](name), ledger)
