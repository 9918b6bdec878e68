"""What `--reproducible` costs: `python -m bench.reproducible`, on an otherwise idle machine."""

from statistics import median

from bench.trial import PLAYFLEET, standin_config, trial

RUNS, ENGINES = 3, 2
WORK = {  # a config, its steps, and the game's arguments
    "PPO": ("ball_ppo", 60_000, []),
    "PPO, 5 ms an exchange": ("ball_ppo", 20_000, ["--step-ms", 5]),
    "SAC": ("ball_sac", 6_000, []),
}


def measure(runs: int = RUNS) -> None:
    for name in WORK:
        pairs = [(_rate(name), _rate(name, "--reproducible")) for _ in range(runs)]
        usual, reproducible = map(median, zip(*pairs, strict=True))
        ratios = ", ".join(f"{after / before:.0%}" for before, after in pairs)
        print(f"{name}: {usual:,.0f} steps/s, and reproducibly {reproducible:,.0f} ({ratios})")


def _rate(name: str, *flags: str) -> float:
    """From the games' side, once all of them are up."""
    config, steps, game = WORK[name]
    with trial() as run:
        line = ["--seed=1", f"--num-envs={ENGINES}", *flags]
        run.start(PLAYFLEET, standin_config(config, max_steps=steps), line, game)
        run.finish()
        ledgers = run.ledgers()
    began = max(ledger["first_exchange_at"] for ledger in ledgers)
    return float(steps / (max(ledger["last_exchange_at"] for ledger in ledgers) - began))


if __name__ == "__main__":
    measure()
