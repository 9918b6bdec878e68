"""One run of a trainer against the stand-in player, observed from the game's side."""

import json
import os
import secrets
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from statistics import fmean
from typing import Any

import psutil
import yaml

ROOT = Path(__file__).parents[1]
STANDIN = ROOT / "tests" / "standin"
PLAYFLEET = [sys.executable, "-m", "playfleet_cluster", "train"]

Figures = dict[str, float]


def standin_config(name: str, **behavior_keys: Any) -> dict[str, Any]:
    config: dict[str, Any] = yaml.safe_load((STANDIN / "configs" / f"{name}.yaml").read_bytes())
    for behavior in config["behaviors"].values():
        behavior.update(behavior_keys)
    return config


class Trial:
    def __init__(self, folder: Path, checkout: Path = ROOT) -> None:
        """`checkout` has the playfleet that is run."""
        self.folder, self._checkout = folder, checkout
        self.run = folder / "results" / "bench"
        self._mark = secrets.token_hex(8)

    def start(
        self,
        trainer: Sequence[str],
        config: dict[str, Any],
        flags: Sequence[object] = (),
        game: Sequence[object] = (),
        player: Path = STANDIN / "player.x86_64",
    ) -> None:
        game = ["--ledger", self.folder / "ledgers", *game]
        self.launch(trainer, config, [*flags, f"--env={player}", "--env-args", *game])

    def launch(
        self, trainer: Sequence[str], config: dict[str, Any], flags: Sequence[object]
    ) -> None:
        (self.folder / "config.yaml").write_text(yaml.safe_dump(config))
        self.call([*trainer, "config.yaml", "--run-id=bench", *flags])

    def call(self, command: Sequence[object]) -> None:
        packages = os.pathsep.join(
            str(self._checkout / folder) for folder in ("", "cluster", "actors")
        )
        ours = {"STANDIN_PYTHON": sys.executable, "PYTHONPATH": packages}
        self.started_at = time.time()
        with (self.folder / "output.txt").open("wb") as output:
            self.process = subprocess.Popen(
                list(map(str, command)),
                cwd=self.folder,
                env={**os.environ, **ours, "BENCH_TRIAL": self._mark},
                stdout=output,
                stderr=output,
                start_new_session=True,
            )

    def running(self, pause: float = 0.2) -> bool:
        time.sleep(pause)
        return self.process.poll() is None

    def finish(self) -> float:
        """Wait for a successful end. Returns the seconds since the launch."""
        if code := self.process.wait():
            output = (self.folder / "output.txt").read_text()
            raise RuntimeError(f"The trainer failed with code {code}:\n{output}")
        return time.time() - self.started_at

    def interrupt(self) -> None:
        self.process.send_signal(signal.SIGINT)
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(30)

    def ledgers(self) -> list[dict[str, Any]]:
        """Of the players that have played."""
        ledgers = [json.loads(path.read_bytes()) for path in self.folder.glob("ledgers/*.json")]
        return [ledger for ledger in ledgers if ledger.get("first_exchange_at")]

    def tallies(self) -> list[dict[str, Any]]:
        return [tally for ledger in self.ledgers() for tally in ledger["behaviors"].values()]

    def summary(self) -> dict[str, Any]:
        with suppress(FileNotFoundError):
            return dict(json.loads((self.run / "summary.json").read_bytes()))
        return {"behaviors": {}, "engines": [], "incidents": []}

    def told_findings(self) -> list[str]:
        """The findings that the console has shown, also any that were later withdrawn."""
        lines = (self.run / "run_logs" / "playfleet.log").read_text(encoding="utf-8").splitlines()
        return [line.partition("Finding: ")[2] for line in lines if "[WARNING] Finding: " in line]

    def processes(self) -> list[psutil.Process]:
        found = []
        for process in psutil.process_iter():
            with suppress(psutil.Error, OSError):
                if process.environ().get("BENCH_TRIAL") == self._mark:
                    found.append(process)
        return found


def speed_of(run: Trial, window: int = 100) -> Figures:
    """Steps/s are the games' actions over the time from their first exchange to their last."""
    seconds, ledgers = run.finish(), run.ledgers()
    tallies = [t for each in ledgers for t in each.get("behaviors", {"": each}).values()]
    first = min(ledger["first_exchange_at"] for ledger in ledgers)
    last = max(ledger["last_exchange_at"] for ledger in ledgers)
    return {
        "steps/s": sum(tally["actions"] for tally in tallies) / (last - first),
        "launch to exit, s": seconds,
        "return": fmean(
            fmean(t["returns"][-window:]) if "returns" in t else t["mean_return_last_100"]
            for t in tallies
        ),
    }


@contextmanager
def trial(checkout: Path = ROOT) -> Iterator[Trial]:
    with tempfile.TemporaryDirectory(prefix="bench-") as folder:
        made = Trial(Path(folder), checkout)
        try:
            yield made
        finally:
            for process in made.processes():
                with suppress(psutil.Error):
                    process.kill()
