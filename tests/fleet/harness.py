"""Runs the real command against the stand-in player, and reads what both leave behind."""

import json
import locale
import os
import secrets
import signal
import subprocess
import sys
import time
from contextlib import suppress

import psutil
import pyarrow.parquet as pq
import yaml

from playfleet.runs import files
from tests.shared import WINDOWS, standin

PLAYFLEET = (sys.executable, "-m", "playfleet_cluster")
PATIENCE = 240
# With a terminal of its own, so that what a test sends there reaches no other process.
APART = {"creationflags": subprocess.CREATE_NO_WINDOW} if WINDOWS else {"start_new_session": True}
KILLED = 1 if WINDOWS else -signal.SIGKILL  # the exit code after `Popen.kill`
SMALL = {
    "summary_freq": 500,
    "hyperparameters": {"batch_size": 256, "buffer_size": 1024, "num_epoch": 1},
    "network_settings": {"normalize": True, "hidden_units": 16, "num_layers": 1},
}
NO_BUDGET = ("--max-lifetime-restarts=-1", "--restarts-rate-limit-n=-1")

_CTRL_C = """
import ctypes, sys
kernel = ctypes.windll.kernel32
kernel.FreeConsole()
assert kernel.AttachConsole(int(sys.argv[1]))
kernel.SetConsoleCtrlHandler(None, True)
assert kernel.GenerateConsoleCtrlEvent(0, 0)
"""


def text_of(output):
    """On Windows, redirected output is in the code page, and its lines end in two characters."""
    try:
        text = output.decode()
    except UnicodeDecodeError:
        text = output.decode(locale.getpreferredencoding(False), "replace")
    return text.replace("\r\n", "\n")


def kill(pid):
    """As SIGKILL does, on every system."""
    psutil.Process(pid).kill()


class Fleet:
    def __init__(self, folder):
        self.folder = folder
        self.run = folder / "results" / "run"
        self.process = None
        self._mark = secrets.token_hex(8)
        self._launches = 0

    def config(self, max_steps, name="3DBall", top=None, **keys):
        path = self.folder / "config.yaml"
        behavior = {**SMALL, "max_steps": max_steps, **keys}
        path.write_text(yaml.safe_dump({"behaviors": {name: behavior}, **(top or {})}))
        return path

    def start(self, config, *flags, game=(), engines=1):
        player = standin("player.x86_64")
        self.launch(
            *("train", config, "--run-id=run", "--seed=1", f"--num-envs={engines}", *flags),
            *("--env", player, "--env-args", "--ledger", self.folder / "ledgers", *game),
        )

    def train(self, *arguments, expect=0, **keywords):
        self.start(*arguments, **keywords)
        return self.wait(expect)

    def launch(self, *arguments, prefix=()):
        self.follow([*prefix, *PLAYFLEET, *arguments])

    def follow(self, command, env=os.environ):
        self._launches += 1
        self._log = self.folder / f"output-{self._launches}.txt"
        with self._log.open("wb") as log:
            self.process = self.spawn(command, env, stdout=log, stderr=subprocess.STDOUT)

    def command(self, *arguments, expect=0):
        """A second command, beside any that is training."""
        process = self.spawn(
            [*PLAYFLEET, *arguments], stdout=subprocess.PIPE, stderr=subprocess.STDOUT
        )
        output = text_of(process.communicate(timeout=PATIENCE)[0])
        assert process.returncode == expect, output
        return output

    def wait(self, expect=0):
        assert self.process.wait(PATIENCE) == expect, self.output
        assert "Traceback" not in self.output
        self.until(lambda: not self.processes(), seconds=15, alive=False)
        return self.output

    def press_ctrl_c(self):
        """For every process of the command's terminal."""
        if WINDOWS:
            subprocess.run([sys.executable, "-c", _CTRL_C, str(self.process.pid)], check=True)
        else:
            os.killpg(self.process.pid, signal.SIGINT)

    def until(self, condition, seconds=PATIENCE, alive=True):
        deadline = time.monotonic() + seconds
        while not (result := condition()):
            assert not alive or self.process.poll() is None, self.output
            assert time.monotonic() < deadline, f"{self.output}\n{self.processes()}"
            time.sleep(0.05)
        return result

    def until_steps(self, steps, behavior="3DBall"):
        self.until(lambda: self.steps(behavior) >= steps)

    @property
    def output(self):
        return text_of(self._log.read_bytes())

    @property
    def summary(self):
        with suppress(FileNotFoundError):
            return json.loads(files.read(self.run / "summary.json"))
        return {"behaviors": {}, "incidents": [], "engines": []}

    @property
    def incidents(self):
        return [incident["kind"] for incident in self.summary["incidents"]]

    def steps(self, behavior="3DBall"):
        return self.summary["behaviors"].get(behavior, {}).get("steps", 0)

    def ledgers(self):
        ledgers = [json.loads(files.read(p)) for p in (self.folder / "ledgers").glob("*.json")]
        return sorted(ledgers, key=lambda ledger: ledger["started_at"])

    def tallies(self, key="3DBall?team=0"):
        return [each["behaviors"][key] for each in self.ledgers() if key in each["behaviors"]]

    def table(self, name):
        return pq.read_table(self.run / name).to_pylist()

    def processes(self):
        found = []
        for process in psutil.process_iter():
            with suppress(psutil.Error, OSError):
                is_wines_desktop = process.name() == "explorer.exe"  # any process may start it
                if process.environ().get("TEST_FLEET") == self._mark and not is_wines_desktop:
                    found.append(process)
        return found

    def close(self):
        for process in self.processes():
            with suppress(psutil.Error):
                process.kill()
        if self.process:
            self.process.wait()

    def assert_clean_actions(self, key):
        tallies = self.tallies(key)
        assert sum(tally["actions"] for tally in tallies) > 0
        for fault in ("non_finite", "out_of_range", "masked", "missing"):
            assert sum(tally[f"{fault}_actions"] for tally in tallies) == 0, fault

    def assert_books_agree(self, behavior="3DBall", complete=True):
        """Parquet, TensorBoard and the summary tell one story, with no step twice."""
        entry = self.summary["behaviors"][behavior]
        steps = [row["step"] for row in self.table("episodes") if row["behavior"] == behavior]
        assert steps == sorted(set(steps))
        assert len(steps) == entry["episodes"]
        rows = [row for row in self.table("metrics") if row["behavior"] == behavior]
        points = sorted((row["tag"], row["step"]) for row in rows)
        assert len(points) == len(set(points))
        last = max(step for _, step in points)
        assert last == entry["steps"] if complete else last <= entry["steps"]
        assert sorted((tag, step) for tag, step, _ in scalars(self.run / behavior)) == points

    def spawn(self, command, inherited=os.environ, **streams):
        env = {"STANDIN_PYTHON": sys.executable, "TEST_FLEET": self._mark}
        return subprocess.Popen(
            list(map(str, command)),
            cwd=self.folder,
            env={**inherited, **env},
            stdin=subprocess.DEVNULL,
            **APART,
            **streams,
        )


def scalars(folder):
    """(tag, step, value) from every event file, read without the product's code."""
    from tensorboardX.proto.event_pb2 import Event

    found = []
    for path in sorted(folder.glob("events.out.tfevents.*")):
        data = path.read_bytes()
        while data:
            length = int.from_bytes(data[:8], "little")
            event, data = Event.FromString(data[12 : 12 + length]), data[16 + length :]
            values = [value for value in event.summary.value if value.HasField("simple_value")]
            found += [(value.tag, event.step, value.simple_value) for value in values]
    return found
