"""A run goes through commands, kills, full disks and deletions in a seeded random order."""

import json
import random
import time
from contextlib import suppress

import onnx
import pyarrow.parquet as pq
import pytest

from playfleet.core.errors import UsageError
from playfleet.learning.learner import restore_policy
from playfleet.runs.checkpoints import Checkpoints
from playfleet.runs.folder import RunFolder
from tests.fleet.harness import KILLED, PATIENCE, scalars
from tests.runs.small_disk import fill, small_disk

FLAGS = ["--resume", "--auto-resume", "--force"]
ENDS = ["stop", "kill", "kill at the start", "full disk", "no game"]


class History:
    """Does things to a run, and remembers what must still be there afterwards."""

    def __init__(self, fleet, seed):
        self.fleet, self.random = fleet, random.Random(seed)
        self.folder = RunFolder(fleet.run)
        self.config = fleet.config(
            10**9,
            checkpoint_interval=1000,
            keep_checkpoints=1000,
            top={"fleet_settings": {"recovery_interval": 1}},
        )
        self.seeds = iter(range(1, 1000))  # each training command has its own
        self.forced = set()  # the seeds of those with --force
        self.files, self.steps, self.episodes = set(), 0, []

    def train(self, flag, end):
        fleet, seed = self.fleet, next(self.seeds)
        if flag == "--force":
            self.forced = {seed}
        game = ("--game", "unknown") if end == "no game" else ("--step-ms", 5)
        fleet.start(self.config, flag, f"--seed={seed}", game=game)
        if end == "no game":
            fleet.wait(1)
            return
        fleet.until(lambda: fleet.summary.get("seed") == seed)
        if end != "kill at the start":
            fleet.until_steps(fleet.steps() + self.random.randrange(1, 4000))
        if end == "full disk":
            while fleet.process.poll() is None:
                filler = fill(fleet.run.parent)
                time.sleep(0.01)
            fleet.wait(1)
            filler.unlink()
        elif end == "stop":
            fleet.process.terminate()
            fleet.wait(143)
        else:
            fleet.process.kill()
            fleet.wait(KILLED)

    def train_without_a_flag(self):
        self.fleet.train(self.config, expect=2)

    def infer(self):
        self.fleet.train(self.config, "--inference", "--resume", "--max-steps=300")

    def export(self):
        self.fleet.command("export", "run")
        onto = self.random.choice(sorted(self.fleet.run.glob("**/*.pt")))
        self.fleet.command("export", "run", f"--out={onto}", expect=2)

    def delete(self, pattern):
        """As a user who tidies up. One whole checkpoint is left, so the run can still go on."""
        if not (paths := sorted(self.fleet.run.glob(pattern))):
            return
        path = self.random.choice(paths[-2:])
        content = path.read_bytes()
        path.unlink()
        checkpoint = None
        with suppress(UsageError):
            checkpoint = Checkpoints(self.folder).load()
        if checkpoint:
            self.files.discard(path)
            self.steps = checkpoint.steps["3DBall"]
            self.episodes = [row for row in self.episodes if row["step"] <= self.steps]
        else:
            path.write_bytes(content)

    def check(self):
        checkpoints = Checkpoints(self.folder)
        saved = checkpoints.load().behaviors["3DBall"]
        if checkpoints.settings["env_settings"]["seed"] in self.forced:
            self.files, self.steps, self.episodes, self.forced = set(), 0, [], set()
        restore_policy(saved.state, "the newest")
        assert saved.steps >= self.steps

        run = self.fleet.run
        files = {*run.glob("3DBall/3DBall-*"), *run.glob("*.onnx")}
        assert self.files <= files
        for path in files:
            if path.suffix == ".pt":
                restore_policy(path.read_bytes(), path.name)
            else:
                onnx.checker.check_model(path)
        episodes = [row for row in self.rows("episodes") if row["step"] <= saved.steps]
        assert episodes[: len(self.episodes)] == self.episodes
        assert all(step > 0 for _, step, _ in scalars(run / "3DBall"))
        assert json.loads((run / "summary.json").read_bytes())["status"]
        self.files, self.steps, self.episodes = files, saved.steps, episodes

    def rows(self, name):
        folder = self.fleet.run / name
        return pq.read_table(folder).to_pylist() if folder.exists() else []


@pytest.mark.slow
@pytest.mark.timeout(4 * PATIENCE)
@pytest.mark.parametrize("seed", [0])
def test_what_was_saved_and_not_given_up_still_loads(fleet, seed):
    with small_disk(fleet.run.parent, "16m"):
        history = History(fleet, seed)
        choose = history.random.choice
        events = [(history.train, choose(FLAGS[:2]), end) for end in ENDS]
        events += [(history.train, "--force", end) for end in history.random.sample(ENDS, 3)]
        events += [(history.delete, p) for p in ("3DBall/*.pt", "*.onnx", "checkpoints/*")]
        events += [(history.train_without_a_flag,), (history.infer,), (history.export,)]
        history.random.shuffle(events)

        first, last = (history.train, "--auto-resume", "stop"), (history.train, "--resume", "stop")
        for do, *arguments in [first, *events, last]:
            print(do.__name__, *arguments)
            do(*arguments)
            history.check()
        fleet.assert_books_agree()
