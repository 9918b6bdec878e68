"""What a run gets when no config is named."""

import shutil
from pathlib import Path

import pytest

from playfleet.core.errors import UsageError
from playfleet.settings.behavior import BehaviorSettings
from playfleet.settings.loading import load
from playfleet_cluster.resolve import overrides_for, settings_from_flags
from playfleet_cluster.sweeps.plan import SweepPlan

ROOT = Path(__file__).parents[2]
STORED = ROOT / "tests" / "released" / "0.1.0"


def behavior(*flags, config=None):
    return settings_from_flags(config, [("--env", "CartPole-v1"), *flags]).settings.behavior(
        "CartPole"
    )


def test_a_new_run_gets_the_shipped_ppo_settings(tmp_path):
    shipped = load(ROOT / "configs" / "ppo.yaml").settings.default_settings
    assert behavior() == shipped
    assert behavior(("--auto-resume", True), ("--results-dir", str(tmp_path))) == shipped
    assert behavior(("--max-steps", "7")) == shipped.model_copy(update={"max_steps": 7})


def test_keys_that_a_file_leaves_out_keep_the_defaults_of_mlagents(tmp_path):
    (tmp_path / "c.yaml").write_text("default_settings: {max_steps: 5}")
    tuning = behavior(config=tmp_path / "c.yaml").hyperparameters
    assert (tuning.buffer_size, tuning.buffers_per_update) == (10240, 1)


def test_sac_and_a_game_with_its_own_settings_get_none_of_them():
    assert behavior(("--set", "behaviors.*.trainer_type=sac")).hyperparameters.buffer_size == 50000
    settings = settings_from_flags(None, [("--engine", "unreal")]).settings
    assert settings.default_settings.model_fields_set == set()


def test_a_resumed_run_or_sweep_keeps_its_settings(tmp_path):
    for name in ("ppo", "sweep"):
        shutil.copytree(STORED / name, tmp_path / name)
    flags = [("--resume", True), ("--results-dir", str(tmp_path)), ("--max-steps", "9000")]
    resumed = behavior(*flags, ("--run-id", "ppo"))
    assert (resumed.network_settings.hidden_units, resumed.max_steps) == (8, 9000)
    sweep = SweepPlan(None, overrides_for([*flags, ("--env", "CartPole-v1")]))
    assert sweep.base.behavior("CartPole") == BehaviorSettings(max_steps=9000)  # as in 0.1.0


def test_a_run_that_starts_from_anothers_weights_gets_its_network():
    started = behavior(("--results-dir", str(STORED)), ("--initialize-from", "ppo"))
    assert (started.network_settings.hidden_units, started.hyperparameters.buffer_size) == (8, 512)


@pytest.mark.parametrize(("text", "value"), [("Auto", "auto"), ("4", 4)])
def test_reuse_is_a_number_or_auto(text, value):
    assignment = f"behaviors.*.hyperparameters.num_epoch={text}"
    assert behavior(("--set", assignment)).hyperparameters.num_epoch == value


@pytest.mark.parametrize("text", ["0", "often", "inf"])
def test_any_other_reuse_is_one_fault(text):
    with pytest.raises(UsageError, match="num_epoch") as refused:
        behavior(("--set", f"behaviors.*.hyperparameters.num_epoch={text}"))
    assert "\n" not in str(refused.value)
