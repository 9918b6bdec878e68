"""A driver that remembers what it saw, and ways to wait for an engine."""

import json
import socket
import time

import grpc
import numpy as np
import psutil
import pytest

from playfleet.core.engine import Actions, Answer, EngineGone
from playfleet.engines.unity.messages import Message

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


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def agent(number, values=(0.0,), **fields):
    """An agent's record, with one vector sensor unless `observations` are given."""
    return {"id": number, "observations": [floats(values)], **fields}


def floats(values, **fields):
    values = np.array(values, np.float32)
    return {"shape": values.shape, "floats": {"data": values.tobytes()}, **fields}


def step(agents, key="A?team=0", actions=None, side_channel=b""):
    """A player's message. `actions` announces the behavior."""
    output = {"step": {"behaviors": [{"key": key, "value": {"agents": agents}}]}}
    output["step"]["side_channel"] = side_channel
    if actions is not None:
        output["hello"] = {"brains": [{"key": key, "actions": actions}]}
    return Message(header={"status": 200}, output=output)


def greeting(api="1.5.0", package="3.0.0"):
    hello = {"api_version": api, "package_version": package}
    return Message(header={"status": 200}, output={"hello": hello})


class Editor:
    """A player driven by hand, which calls an engine of the test's own."""

    def __init__(self, port):
        options = [("grpc.enable_http_proxy", 0), ("grpc.use_local_subchannel_pool", 1)]
        self.channel = grpc.insecure_channel(f"127.0.0.1:{port}", options)
        self._call = self.channel.unary_unary(
            "/communicator_objects.UnityToExternalProto/Exchange", None, Message.FromString
        )

    def send(self, message):
        """The reply, as a future."""
        data = message if isinstance(message, bytes) else message.SerializeToString()
        return self._call.future(data, timeout=PATIENCE)

    def press_play(self):
        self.send(greeting()).result()
        return self.send(Message(header={"status": 200})).result()


def shadow_our_imports(folder):
    """Fill a user's folder with files that are named like modules that a game's process needs."""
    for name in ("random", "numpy", "gymnasium", "playfleet", "socket", "argparse", "grpc"):
        (folder / f"{name}.py").write_text(f"raise SystemExit('imported the wrong {name}')")
