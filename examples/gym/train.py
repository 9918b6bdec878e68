"""Train and evaluate from Python."""

from pathlib import Path

import playfleet

playfleet.train(Path(__file__).with_name("cartpole.yaml"), env="CartPole-v1", run_id="pole", seed=1)
(row,) = playfleet.evaluate(["pole"], episodes=20)
print(f"Mean return: {row['mean_return']:.1f}")
