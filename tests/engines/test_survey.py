import sys

import pytest
import yaml

from playfleet.engines.diagnostics.description import describe
from playfleet.engines.diagnostics.survey import starter_config, survey
from playfleet.engines.unity import demo
from playfleet.settings.schema import RunSettings
from tests.engines.support import ledger_of


def test_the_demo_game_is_described(launch):
    found = survey(launch(sys.executable, demo.ARGUMENTS), 0.3)
    (hover,) = found.behaviors
    assert (hover.spec.describe(), hover.agents) == ("observations [6], 2 continuous actions", 32)
    assert hover.steps == 32 * found.exchanges
    assert found.steps_per_second > 0


@pytest.mark.parametrize(("game", "trainer"), [("grid", "ppo"), ("duel", "poca")])
def test_random_play_is_legal_and_the_starter_config_valid(
    launch, standin_path, tmp_path, game, trainer
):
    found = survey(launch(standin_path, ["--game", game, "--ledger", tmp_path / "ledger"]), 0.5)
    for tally in ledger_of(tmp_path)["behaviors"].values():
        assert tally["actions"] > 0
        assert tally["masked_actions"] == tally["out_of_range_actions"] == 0

    settings = RunSettings.model_validate(yaml.safe_load(starter_config(found)))
    behavior = settings.behaviors[game.title()]
    assert behavior.trainer_type == trainer
    assert (behavior.self_play is not None) == (game == "duel")


def test_ranges_rewards_and_episodes_are_shown(launch, standin_path):
    (recall,) = survey(launch(standin_path, ["--game", "recall"]), 0.3).behaviors
    *_, sensor, rewards, episodes = describe(recall)
    assert sensor.endswith("[2], from -1 to 1")
    assert rewards.startswith(f"  rewards: from -1 to 1, in {len(recall.episodes):,} of ")
    assert "after 4 to 6 steps (mean 5)" in episodes
    assert episodes.endswith("; 0% ran into the time limit")
