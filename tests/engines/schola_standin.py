"""A stand-in for a packaged Schola game. It shares no code with playfleet, and encodes by hand.

Each environment has a `scout`, whose episode is cut after 2 steps, and a `tank`, whose episode
ends after 3. The scout earns 1 for choosing the door that it sees. The tank sees its last action.
As the plugin does, the game gives up when no call has come for `--timeout` seconds.
"""

import os
import random
import signal
import struct
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc

ARGUMENTS = dict(each.lstrip("-").partition("=")[::2] for each in sys.argv[1:])
LENGTHS = {"scout": 2, "tank": 3}


def varint(number):
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def put(number, value):
    if isinstance(value, float):
        return varint(number << 3 | 5) + struct.pack("<f", value)
    if isinstance(value, int):
        return varint(number << 3) + varint(int(value))
    value = value.encode() if isinstance(value, str) else value
    return varint(number << 3 | 2) + varint(len(value)) + value


def put_map(entries):
    """In any order, as a map may be."""
    pairs = [put(1, put(1, key) + put(2, value)) for key, value in entries.items()]
    return b"".join(sorted(pairs, key=lambda _: random.SystemRandom().random()))


def get_all(data, wanted):
    stream, found = iter(data), []

    def number(byte):
        return byte if byte < 128 else byte & 127 | number(next(stream)) << 7

    for byte in stream:
        tag, value = number(byte), number(next(stream))
        value = bytes(next(stream) for _ in range(value)) if tag & 7 == 2 else value
        found += [value] * (tag >> 3 == wanted)
    return found


def get(data, *path):
    """Raises IndexError if a field is absent."""
    return get(get_all(data, path[0])[-1], *path[1:]) if path else data


def get_map(data, zero=""):
    return {[zero, *get_all(entry, 1)][-1]: get(entry, 2) for entry in get_all(data, 1)}


TANK_SPACE = put(
    5,
    put_map(
        {
            "drive": put(5, put_map({
                "gears": put(3, put(1, bytes([2, 4]))),
                "speed": put(1, put(1, put(1, 10.0) + put(2, 20.0))),
            })),
            "lamps": put(4, put(1, 2)),
        }
    ),
)  # fmt: skip
DOORS = put(2, put(1, 3))
DEFINITIONS = {
    "scout": put(1, DOORS) + put(2, DOORS) + put(3, "Scout"),
    "tank": put(1, TANK_SPACE) + put(2, TANK_SPACE) + put(3, "Tank"),
}


def tank_point(gears=b"\0\0", speed=0.0, lamps=b"\0\0"):
    drive = {"gears": put(3, put(1, gears)), "speed": put(1, put(1, struct.pack("<f", speed)))}
    return put(5, put_map({"drive": put(5, put_map(drive)), "lamps": put(4, put(1, lamps))}))


class Environment:
    def __init__(self, seed, speed):
        self.random, self.speed = random.Random(seed), speed

    def begin(self):
        self.age, self.door = 0, self.random.randrange(3)
        seen = {"scout": put(2, put(1, self.door)), "tank": tank_point(speed=self.speed)}
        return put_map({name: put(1, point) for name, point in seen.items()})

    def step(self, actions):
        self.age += 1
        assert {name.decode() for name in actions} == {n for n in LENGTHS if LENGTHS[n] >= self.age}
        reward = 99.0  # what a scout that has ended goes on reporting
        if b"scout" in actions:
            reward = float(sum(get_all(get(actions[b"scout"], 2), 1)) == self.door)
        self.door = self.random.randrange(3)
        scout = put(1, put(2, put(1, self.door))) + put(2, reward) + put(4, self.age >= 2)
        tank = put(1, actions[b"tank"]) + put(3, self.age == 3)
        return put_map({"scout": scout, "tank": tank})


class Game:
    def __init__(self):
        self.count = int(ARGUMENTS.get("environments", 2))
        self.environments, self.defined, self.steps = [], False, 0
        self.heard_at = None

    def start(self, request, context):
        assert not get_all(request, 1), "only SAME_STEP is played"
        self.defined, self.heard_at = False, time.monotonic()
        return b""

    def define(self, request, context):
        assert not self.defined
        self.defined = True
        old = {0: put(1, "name") + put(3, DOORS) + put(4, DOORS)}
        return put(1, put_map(old if "old" in ARGUMENTS else DEFINITIONS)) * self.count

    def update(self, request, context):
        if time.monotonic() - self.heard_at > float(ARGUMENTS.get("timeout", 30)):
            context.abort(grpc.StatusCode.ABORTED, "the connector has timed out")
        self.heard_at = time.monotonic()
        if request == b"\x18\x02":
            print("closed", flush=True)
            return b""
        return self.reset(get(request, 1)) if get_all(request, 1) else self.step(get(request, 2))

    def reset(self, request):
        self.environments = []
        for _, settings in sorted(get_map(request, zero=0).items()):
            options = {get(each, 1): get(each, 2) for each in get_all(settings, 2)}
            self.environments.append(Environment(get(settings, 1), float(options.get(b"speed", 0))))
        return put(2, put_map({i: each.begin() for i, each in enumerate(self.environments)}))

    def step(self, request):
        self.steps += 1
        if self.steps == int(ARGUMENTS.get("freeze_at", 0)):
            time.sleep(3600)
        if self.steps == 200 and (order := Path(ARGUMENTS.get("die_once", ""))).is_file():
            order.unlink()
            os.kill(os.getpid(), signal.SIGTERM)
        pairs = zip(self.environments, get_all(request, 1), strict=True)
        states = b"".join(put(1, each.step(get_map(actions))) for each, actions in pairs)
        begun = {i: each.begin() for i, each in enumerate(self.environments) if each.age == 3}
        return put(1, states) + (put(2, put_map(begun)) if begun else b"")


def main():
    game, server = Game(), grpc.server(ThreadPoolExecutor(2))
    methods = {
        "StartGymConnector": game.start,
        "RequestTrainingDefinition": game.define,
        "UpdateState": game.update,
    }
    handlers = {name: grpc.unary_unary_rpc_method_handler(call) for name, call in methods.items()}
    server.add_generic_rpc_handlers(
        [grpc.method_handlers_generic_handler("Schola.GymService", handlers)]
    )
    server.add_insecure_port(f"127.0.0.1:{ARGUMENTS['ScholaPort']}")
    server.start()
    server.wait_for_termination()


if __name__ == "__main__":
    main()
