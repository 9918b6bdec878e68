"""Exactly 3,000,000 steps of an Unreal 5.7 game, over shared memory, in batches of 100,000."""

import json
from pathlib import Path

from bench.trial import PLAYFLEET, trial

GAME = Path(__file__).parents[1] / "tests" / "unreal" / "Game.sh"
# The engine's default networks and learning rate. Its IterationNum is 30.
DEFAULTS = ["--hidden=128", "--memory=64", "--iterations=32", "--learning-rate=1e-4"]


def measure(steps: int = 3_000_000, batch: int = 100_000) -> None:
    with trial() as run:
        game = ["--version=5.7", f"--batch={batch}", f"--episodes={batch}", *DEFAULTS]
        config = {"behaviors": {"Runner": {"max_steps": steps}}}
        run.start(PLAYFLEET, config, ["--seed=1", "--transport=shm"], game, GAME)
        seconds, summary = run.finish(), run.summary()
        (ledger,) = (json.loads(path.read_bytes()) for path in run.folder.glob("ledgers/*.json"))
        left = [name for name in ledger["segments"] if Path("/dev/shm", name).exists()]
        learned, returns = summary["behaviors"]["Runner"]["steps"], ledger["returns"]
        print(f"Learned {learned:,} steps in {seconds:.0f} s ({learned / seconds:,.0f} a second)")
        print(f"The game sent {sum(ledger['sent']):,} steps in {len(returns)} batches")
        print(f"Return, of at most 4: {returns[0]:.2f} in the first, {returns[-1]:.2f} in the last")
        print(f"Told that training is complete: {ledger['complete']}; pings: {ledger['pings']}")
        print(f"Incidents: {len(summary['incidents'])}; segments left: {len(left)}")
        if learned != steps or left or summary["incidents"] or not ledger["complete"]:
            raise RuntimeError("The run did not end exactly and cleanly.")
