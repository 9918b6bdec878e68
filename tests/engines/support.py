"""A driver that remembers what it saw, and ways to wait for an engine."""

import json
import time

import numpy as np
import psutil
import pytest

from playfleet.core.engine import Actions, Answer, EngineGone

PATIENCE = 90  # seconds; only a failing test waits this long


class Player:
    """Plays each agent's last allowed choice and 0.5, and declines after `limit` exchanges."""

    def __init__(self, limit=None):
        self.limit = limit
        self.exchanges, self.calls = [], []
        self.next_answer = None

    def observe(self, exchange):
        self.calls.append("observe")
        self.exchanges.append(exchange)
        return len(self.exchanges) != self.limit

    def act(self):
        self.calls.append("act")
        answer, self.next_answer = self.next_answer, None
        return answer or Answer([self.choose(r) for r in self.exchanges[-1].reports if r.deciding])

    def choose(self, reports):
        spec, agents = reports.spec.actions, len(reports.ids)
        allowed = reports.allowed
        if allowed is None:
            allowed = np.ones((agents, sum(spec.branches)), bool)
        discrete = np.zeros((agents, len(spec.branches)), np.int64)
        for branch, end in enumerate(np.cumsum(spec.branches, dtype=int)):
            size = spec.branches[branch]
            discrete[:, branch] = size - 1 - allowed[:, end - size : end][:, ::-1].argmax(axis=1)
        return Actions(np.full((agents, spec.continuous), 0.5, np.float32), discrete)

    @property
    def reports(self):
        return [reports for exchange in self.exchanges for reports in exchange.reports]


def play(engine, exchanges, player=None):
    """Play until `exchanges` more have been observed, and leave the game waiting."""
    player = player or Player()
    player.limit = len(player.exchanges) + exchanges
    engine.play(player, PATIENCE)
    assert len(player.exchanges) == player.limit
    return player


def incident_of(engine, player=None):
    with pytest.raises(EngineGone) as gone:
        engine.play(player or Player(), PATIENCE)
    return gone.value.incident


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def ledger_of(folder):
    (path,) = (folder / "ledger").glob("player-*.json")
    return json.loads(path.read_text())
