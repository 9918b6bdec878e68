"""A trainer that does no work, to show what the games and the machine allow."""

import subprocess
import sys
import time

import numpy as np

from playfleet.core.engine import Actions
from playfleet.core.specs import ActionSpec
from playfleet.engines.unity.actions import ActionWriter
from playfleet.engines.unity.listener import Listener
from playfleet.engines.unity.messages import STATUS_OK, Message

AGENTS = 12


def answering_at_once() -> list[str]:
    """A command like ours, which answers every call with the same bytes."""
    return [sys.executable, "-m", "bench.at_once"]


def _serve(arguments: list[str]) -> None:
    zeros = Actions(np.zeros((AGENTS, 2), np.float32), np.zeros((AGENTS, 0), np.int64))
    actions = {"key": "3DBall?team=0", "value": ActionWriter(ActionSpec(2), False).encode(zeros)}
    answer = {"hello": {"capabilities": {"hybrid": True}}, "step": {"behaviors": [actions]}}
    reply = Message(header={"status": STATUS_OK}, input=answer).SerializeToString()
    flags = dict(argument.split("=", 1) for argument in arguments if "=" in argument)
    for _ in range(int(flags["--num-envs"])):
        listener = Listener("127.0.0.1", 0)
        listener.set_handler(lambda *_: reply)
        game = arguments[arguments.index("--env-args") + 1 :]
        subprocess.Popen([flags["--env"], *game, "--mlagents-port", str(listener.port)])
    time.sleep(3600)


if __name__ == "__main__":
    _serve(sys.argv[1:])
