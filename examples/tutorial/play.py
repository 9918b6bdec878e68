"""The finished game: each tier is the opponent in turn, and a script stands in for the player."""

from coins import Chaser, Coins

import playfleet

GAMES = 200

for tier, difficulty in enumerate(("easy", "medium", "hard"), 1):
    opponent = playfleet.load_policy(f"tiers/player-tier{tier}.onnx")
    game, player, coins = Coins(), Chaser(), 0
    for seed in range(GAMES):
        seen, _ = game.reset(seed=seed)
        while game.agents:
            actions = {
                "player_0": player.act(seen["player_0"]),
                "player_1": opponent.act(seen["player_1"]),
            }
            seen, rewards, *_ = game.step(actions)
            coins += rewards["player_1"]
    print(f"The {difficulty} opponent takes {coins / GAMES:.1f} coins a game.")
