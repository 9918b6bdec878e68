"""An engine in a package of its own. Its agents are shown a number, and guess whether it is odd.

playfleet train --engine guess --env 16 --max-steps 20000
"""

from pathlib import Path

import numpy as np

from playfleet import UsageError
from playfleet.core.engine import Answer, Engine, Exchange, Reports
from playfleet.engines.launch import Launch
from playfleet.engines.notices import Notices
from playfleet.engines.plain import PlainKind
from playfleet.engines.spaces import Choices, Spaces
from playfleet.engines.stepping import SteppedEngine
from playfleet.engines.watch import Watch


class Guessing:
    """The game, made anew at each launch. A real one would talk to a process here."""

    longest_pause = None

    def __init__(self, launch: Launch) -> None:
        name = launch.settings.sole_behavior("Guess")
        self._spaces = Spaces(name, [Choices("number", (6,))], [Choices("odd", (2,), scalar=True)])
        self._ids = list(range(int(launch.settings.env_settings.env_path)))
        self._rng = np.random.default_rng(launch.seed)
        self._ends: list[Reports] = []

    def receive(self) -> Exchange:
        """Report the episodes that have just ended, and show each agent a new number."""
        self._numbers = self._rng.integers(6, size=len(self._ids))
        return Exchange([*self._ends, self._reports(np.zeros(len(self._ids)))])

    def send(self, answer: Answer) -> None:
        """Reward the right guesses. Every episode ends after one step."""
        self._ends = []
        if not answer.reset:
            (guesses,) = self._spaces.actions(answer.actions[0])
            self._ends = [self._reports(guesses == self._numbers % 2)]
            self._ends[0].truncated = np.zeros(len(self._ids), bool)  # ended, and not cut short

    def close(self) -> None:
        """Do nothing, since there is no process to stop."""
        pass

    def _reports(self, rewards: np.ndarray) -> Reports:
        seen = self._spaces.observations([self._numbers])
        return Reports(self._spaces.spec, 0, self._ids, seen, rewards.astype(np.float32))


class Guess(PlainKind):
    """The EngineKind, which the entry point in pyproject.toml names."""

    def find_build(self, env_path: str) -> Path:
        """Check `--env`, which here is a number of agents and not a path."""
        if not env_path.isdecimal():
            raise UsageError(f"--env is '{env_path}'. Give the number of agents, such as 16.")
        return Path(env_path)

    find_linux_build = find_build

    def start(self, launch: Launch) -> Engine:
        """Start a game in the worker's own process."""
        watch = Watch(launch, None, start_hint="")
        watch.connected()
        return SteppedEngine(Guessing(launch), watch, Notices())


GUESS = Guess()
