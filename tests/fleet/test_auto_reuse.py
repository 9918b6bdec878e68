"""`steps_per_update: auto`, in a whole run."""

import yaml


def test_it_is_settled_from_a_slow_game_written_down_and_kept_by_a_resume(fleet):
    def train(steps, *flags, game=()):
        tuning = {"batch_size": 16, "steps_per_update": "auto", "target_networks": False}
        config = fleet.config(steps, trainer_type="sac", hyperparameters=tuning)
        (behavior,) = yaml.safe_load(config.read_bytes())["behaviors"].values()
        config.write_text(yaml.safe_dump({"default_settings": behavior}))
        output = fleet.train(config, *flags, game=["--agents=2", *game])
        written = yaml.safe_load((fleet.run / "configuration.yaml").read_bytes())
        settled = written["default_settings"]["hyperparameters"]["steps_per_update"]
        assert not written["behaviors"]
        assert f"steps_per_update is settled at {settled:g}." in output
        return settled

    settled = train(300, game=["--step-ms=40"])
    assert settled < 1
    assert train(400, "--resume") == settled  # a game this fast would get 1
