"""The player's side of ML-Agents' protocol, around the Hover game."""

import argparse
import sys
from collections.abc import Callable
from typing import Any

import grpc
import numpy as np

from playfleet.core.arrays import Floats
from playfleet.engines.support.protos import Proto
from playfleet.engines.unity.demo.game import EPISODE_STEPS, Hover
from playfleet.engines.unity.demo.view import View
from playfleet.engines.unity.messages import (
    METHOD,
    RESET,
    SERVICE,
    STATUS_OK,
    Actions,
    Message,
)

_KEY = "Hover?team=0"
_DRONES = 32

Call = Callable[[Proto], Proto]


def main(*arguments: str) -> None:
    """Connect to the trainer, and play until it says to stop."""
    parser = argparse.ArgumentParser(allow_abbrev=False)
    parser.add_argument("--mlagents-port", type=int, default=5004)
    parser.add_argument("-screen-width", type=int)  # given only to a game that is watched
    parser.add_argument("-screen-height", type=int, default=720)
    options = parser.parse_known_args(arguments)[0]  # like Unity, it ignores the rest
    port = options.mlagents_port
    view = View(options.screen_width, options.screen_height) if options.screen_width else None
    with grpc.insecure_channel(f"127.0.0.1:{port}", [("grpc.enable_http_proxy", 0)]) as channel:
        method = f"/{SERVICE}/{METHOD}"
        try:
            _play(channel.unary_unary(method, Message.SerializeToString, Message.FromString), view)
        except grpc.RpcError as error:
            raise SystemExit(f"No trainer answers on port {port}: {error.details()}") from None


def _play(call: Call, view: View | None) -> None:
    hello = _exchange(call, hello={"api_version": "1.5.0", "package_version": "3.0.0"}).hello
    _exchange(call)
    game = Hover(_DRONES, hello.seed)
    if view:
        view.show_step(game.places(), game.places())
    news = {"hello": {"brains": [{"key": _KEY, "actions": {"continuous": 2}}]}}
    no_rewards = np.zeros(_DRONES, np.float32)
    records = _records(game, no_rewards)
    while True:
        step = {"behaviors": [{"key": _KEY, "value": {"agents": records}}]}
        answer, news = _exchange(call, step=step, **news).step, {}
        records = []
        if answer.command != RESET:
            actions = Actions.FromString(answer.behaviors[0].value).actions
            before = game.places()
            rewards = game.step(np.array([action.continuous[:] for action in actions], np.float32))
            records = _records(game, rewards)
            if view:
                view.show_step(before, game.places())
        if answer.command == RESET or game.steps == EPISODE_STEPS:
            game.reset()
            records += _records(game, no_rewards)


def _records(game: Hover, rewards: Floats) -> list[dict[str, Any]]:
    over = game.steps == EPISODE_STEPS
    return [
        {
            "id": drone,
            "reward": reward,
            "done": over,
            "truncated": over,
            "observations": [{"shape": seen.shape, "floats": {"data": seen.tobytes()}}],
        }
        for drone, (seen, reward) in enumerate(zip(game.observe(), rewards.tolist(), strict=True))
    ]


def _exchange(call: Call, **output: Any) -> Proto:
    reply = call(Message(header={"status": STATUS_OK}, output=output or None))
    if reply.header.status != STATUS_OK:
        raise SystemExit
    return reply.input


if __name__ == "__main__":
    main(*sys.argv[1:])
