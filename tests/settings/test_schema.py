import pickle

import pytest
from hypothesis import given
from hypothesis import settings as hypothesis_settings
from hypothesis import strategies as st
from pydantic import ValidationError

from playfleet.core.engine import Sampler
from playfleet.core.errors import PlayfleetError
from playfleet.settings.behavior import BehaviorSettings, SACHyperparameters
from playfleet.settings.schema import RunSettings


@pytest.mark.parametrize(
    ("text", "steps"),
    [
        ("1e18", 10**18),
        ("5.0e5", 500_000),
        ("1_000_000", 10**6),
        ("9007199254740993", 2**53 + 1),
        ("9.007199254740993e+15", 2**53 + 1),
        ("9223372036854775807", 2**63 - 1),
        ("100.9", 100),
    ],
)
def test_max_steps_is_read_exactly(loaded, text, steps):
    assert (
        loaded(f"behaviors: {{A: {{max_steps: {text}}}}}").settings.behavior("A").max_steps == steps
    )


@hypothesis_settings(derandomize=True, deadline=None)
@given(st.integers(1, 2**63 - 1))
def test_any_step_count_survives_scientific_notation(steps):
    digits = str(steps)
    text = f"{digits[0]}.{digits[1:]}e{len(digits) - 1}"
    assert BehaviorSettings(max_steps=text).max_steps == steps


@pytest.mark.parametrize("value", [0, -1, 2**63, "1e999999999", "nan", "inf", "1,000", True, None])
def test_max_steps_out_of_range_is_refused(value):
    with pytest.raises(ValidationError):
        BehaviorSettings(max_steps=value)


@pytest.mark.parametrize(
    "behavior",
    [
        {"hyperparameters": {"learning_rate": "nan"}},
        {"hyperparameters": {"lambd": 1.01}},
        {"reward_signals": {"extrinsic": {"strength": float("inf")}}},
        {"reward_signals": {}},
        {"reward_signals": {"gail": {}}},
        {"network_settings": {"memory": {"memory_size": 127}}},
        {"network_settings": {"memory": {}}, "hyperparameters": {"batch_size": 63}},
        {"trainer_type": "sac", "hyperparameters": {"steps_per_update": 0}},
        {"trainer_type": "poca", "hyperparameters": {"shared_critic": True}},
    ],
)
def test_senseless_values_are_refused(behavior):
    with pytest.raises(ValidationError):
        BehaviorSettings.model_validate(behavior)


def test_defaults_that_follow_other_keys():
    ppo = BehaviorSettings(
        hyperparameters={"learning_rate_schedule": "constant", "beta_schedule": "linear"},
        self_play={"save_steps": 7},
        reward_signals={
            "rnd": {"encoding_size": 32},
            "curiosity": {"encoding_size": 32, "network_settings": {}},
        },
    )
    sac = BehaviorSettings(trainer_type="SAC", hyperparameters={"steps_per_update": 12})
    assert ppo.hyperparameters.beta_schedule == "linear"
    assert ppo.hyperparameters.epsilon_schedule == "constant"
    assert ppo.self_play.team_change == 35
    widths = {name: s.network_settings.hidden_units for name, s in ppo.reward_signals.items()}
    assert widths == {"rnd": 32, "curiosity": 128}
    assert sac.hyperparameters.reward_signal_steps_per_update == 12


def test_even_checkpoints_divide_the_run():
    assert BehaviorSettings(max_steps=1003, even_checkpoints=True).checkpoint_every == 200
    assert BehaviorSettings(max_steps=1003, even_checkpoints=True).checkpoint_interval == 200
    assert BehaviorSettings(max_steps=3, even_checkpoints=True).checkpoint_every == 1
    assert BehaviorSettings(max_steps=1003, checkpoint_interval=9).checkpoint_every == 9


def test_behaviors_are_merged_over_the_completed_defaults(loaded):
    settings, _ = loaded("""
        default_settings:
          hyperparameters: {batch_size: 32}
          network_settings: {hidden_units: 8, memory: {sequence_length: 4}}
        behaviors:
          A:
            hyperparameters: {learning_rate_schedule: constant}
            network_settings: {memory: null}
            reward_signals: {curiosity: {}}
    """)
    own = settings.behavior("A")
    assert (own.hyperparameters.batch_size, own.network_settings.hidden_units) == (32, 8)
    assert own.network_settings.memory is None
    assert own.hyperparameters.beta_schedule == "linear"
    assert list(own.reward_signals) == ["extrinsic", "curiosity"]
    assert settings.behavior("unlisted").network_settings.memory.sequence_length == 4


def test_other_trainers_under_ppo_defaults(loaded):
    settings, notes = loaded("""
        default_settings:
          max_steps: 77
          hyperparameters: {buffer_size: 2048, shared_critic: true}
        behaviors:
          A: {trainer_type: sac}
          B: {trainer_type: poca}
    """)
    assert settings.behavior("A").hyperparameters == SACHyperparameters()
    assert settings.behavior("A").max_steps == 77
    assert settings.behavior("B").hyperparameters.buffer_size == 2048
    assert notes == [
        "c.yaml:5: behaviors.A.trainer_type: It inherits no hyperparameters from ppo defaults."
    ]


def test_a_missing_behavior_shows_both_sides():
    settings = RunSettings.model_validate({"behaviors": {"3dBall": {}, "Walker": {}}})
    with pytest.raises(PlayfleetError, match=r"'3DBall'.*'3dBall', 'Walker'.*Rename '3dBall'"):
        settings.behavior("3DBall")


def test_parameters_become_what_the_game_is_sent(loaded):
    settings, _ = loaded("""
        env_settings: {seed: 100}
        environment_parameters:
          drag: 1e-3
          own: {sampler_type: gaussian, sampler_parameters: {seed: 5, st_dev: 2}}
          wall:
            curriculum:
              - {name: low, value: true, completion_criteria: {behavior: A}}
              - name: high
                value:
                  sampler_type: multirangeuniform
                  sampler_parameters: {intervals: [[1, 2], [4, 8]]}
    """)
    assert settings.parameter_value("drag", 0) == 0.001
    assert settings.parameter_value("own", 0) == Sampler("gaussian", (1, 2), seed=5)
    assert settings.parameter_value("wall", 0) == 1
    assert settings.parameter_value("wall", 1) == Sampler("multirangeuniform", (1, 2, 4, 8), 102)
    assert pickle.loads(pickle.dumps(settings)) == settings


def test_hang_timeout_falls_back_to_timeout_wait():
    patient = {"env_settings": {"timeout_wait": 90}}
    assert RunSettings(**patient).hang_timeout == 90
    assert RunSettings(**patient, fleet_settings={"hang_timeout": 0.5}).hang_timeout == 0.5
