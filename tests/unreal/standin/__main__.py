"""Calls Run Training on every tick, as an unchanged game does, and keeps a ledger of it."""

import argparse
import json
import os
import signal
import subprocess
import sys
import time
import zlib
from pathlib import Path

from .communicators import COMPLETE, Shared, Socket, TrainingFailed, guid
from .world import World


def read_arguments():
    ours, flags = [], {}
    for argument in sys.argv[1:]:
        if argument[:1] == "-" and argument[1:2].isalpha():
            flags.setdefault(*argument[1:].partition("=")[::2])
        else:
            ours.append(argument)
    parser = argparse.ArgumentParser()
    add = parser.add_argument
    add("--ledger", type=Path, required=True)
    add("--version", default="5.7")
    add("--batch", type=int, default=2002)
    add("--episodes", type=int, default=1000, help="the most in a batch")
    add("--agents", type=int, default=128)
    add("--hidden", type=int, default=32)
    add("--memory", type=int, default=8)
    add("--iterations", type=int, default=8)
    add("--learning-rate", type=float, default=3e-3)
    add("--slot-seconds", type=float, default=10)
    add("--level-seconds", type=float, default=0, help="between connecting and the first tick")
    add("--imitation", action="store_true")
    add("--quit-when-complete", action="store_true")
    add("--stop-file", type=Path, help="Stop is pressed when this exists")
    add("--spawn", type=Path, help="a trainer module to start, in place of an external trainer")
    add("--fault", choices=["kill", "freeze", "nan", "garbage"], help="in one game of the fleet")
    add("--fault-step", type=int, default=0)
    return parser.parse_args(ours), flags


class Ledger(dict):
    def __init__(self, folder):
        super().__init__(started_at=time.time(), pid=os.getpid(), played=0, pings=0, sessions=0)
        self.update(returns=[], sent=[], segments=[], weights=[None] * 4, complete=False)
        folder.mkdir(parents=True, exist_ok=True)
        self.path = folder / f"{os.getpid()}.json"

    def write(self):
        self.path.with_suffix(".draft").write_text(json.dumps(self))
        self.path.with_suffix(".draft").replace(self.path)


class Game:
    def __init__(self, options, flags):
        self.options, self.ledger = options, Ledger(options.ledger)
        self.world = World(options, int(flags.get("GymsManagerRandomSeed", 0)))
        if options.spawn:
            flags |= self._spawn()
        transport = Shared if "LearningAgentsControlsGuid" in flags else Socket
        self.trainer = transport(flags, options, self.ledger)
        time.sleep(options.level_seconds)

    def session(self):
        """True if the trainer has completed it, and False after Stop."""
        ledger, networks, stop_file = self.ledger, self.world.networks, self.options.stop_file
        ledger["sessions"] += 1
        self.trainer.begin(*self.world.config(), [network.save() for network in networks])
        while not (stop_file and stop_file.exists()):
            arrays = self.world.batch(self._tick)
            if self._strikes("nan"):
                arrays[5][1, 0] = float("nan")
            if self._strikes("garbage"):
                arrays[1][0] += 1
            ledger["sent"].append(len(arrays[-1]))
            ledger["returns"].append(4 * float(arrays[-1].mean()))
            ledger.write()
            self.trainer.send(arrays)
            taken = self.trainer.slots()
            for index, snapshot in (each for each in taken if each != COMPLETE):
                networks[index].load(snapshot)
                ledger["weights"][index] = zlib.crc32(snapshot)
            ledger["complete"] = COMPLETE in taken
            ledger.write()
            if ledger["complete"]:
                break
        self.trainer.end(stop=not ledger["complete"])
        return ledger["complete"]

    def _tick(self, steps):
        self.ledger["played"] += steps
        for fault, number in {"kill": signal.SIGKILL, "freeze": signal.SIGSTOP}.items():
            if self._strikes(fault):
                self.ledger.write()
                os.kill(os.getpid(), number)

    def _strikes(self, fault):
        if self.options.fault != fault or self.ledger["played"] < self.options.fault_step:
            return False
        try:
            (self.options.ledger / "struck").touch(exist_ok=False)
        except FileExistsError:
            return False
        return True

    def _spawn(self):
        name, task, module = guid(), self.options.ledger / "task", self.options.spawn
        (task / "Configs").mkdir(parents=True)
        arguments = ["Training", "-p", module.parent, "-m", module.stem, "-l"]
        arguments += ["SharedMemory", task, "-g", name]
        if self.options.version == "5.5":
            arguments = [module.parent, module.stem, "SharedMemory", name, "1"]
            arguments.append(task / "Configs" / "Training.json")
        Path("/dev/shm", name).write_bytes(bytes(40))
        train = f"import {module.stem}"
        subprocess.Popen([sys.executable, "-B", "-c", train, *arguments], cwd=module.parent)
        return {"LearningAgentsControlsGuid": name, "LearningAgentsConfigPath": task / "Configs"}


def main():
    options, flags = read_arguments()
    try:
        game = Game(options, flags)
        while game.session() and not options.quit_when_complete:
            print("Trainer completed training.", flush=True)
    except (TrainingFailed, OSError) as error:
        print(f"Training has failed: {error}")
        return 99
    return 0


sys.exit(main())
