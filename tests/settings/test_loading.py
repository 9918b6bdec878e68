from pathlib import Path

import pytest

from playfleet.core.errors import UsageError
from playfleet.settings.loading import changes, dump, load
from playfleet.settings.overrides import Override
from playfleet.settings.schema import RunSettings

CONFIGS = sorted((Path(__file__).parents[2] / "configs").glob("*.yaml"))
CLEAN = "behaviors:\n  Bäll:\n    max_steps: 1000  # größer\n    threaded: false\n"


def test_every_fault_is_listed_with_its_line_and_cure(refused):
    message = refused("""
        behaviors:
          Walker:
            hyperparameters:
              learning_rat: 3e-4
              epsilon: -0.2
              tau: 0.1
            hidden_units: 64
            reward_signals:
              gail: {strength: 0.5}
            time_horizon: soon
        num_envs: 2
        Runner: {trainer_type: ppo}
        engine_settings:
        checkpoint_settings: {inference: true}
    """)
    first, *lines = message.splitlines()
    walker = "behaviors.Walker"
    assert first == "The settings have 9 faults:"
    for start, cure in [
        (f"c.yaml:4: {walker}.hyperparameters.learning_rat:", "Did you mean 'learning_rate'?"),
        (f"c.yaml:5: {walker}.hyperparameters.epsilon:", "or equal to 0. Found '-0.2'."),
        (f"c.yaml:6: {walker}.hyperparameters.tau:", "It goes with trainer_type sac."),
        (f"c.yaml:7: {walker}.hidden_units:", f"It belongs under {walker}.network_settings."),
        (f"c.yaml:9: {walker}.reward_signals.gail.demo_path:", "required"),
        (f"c.yaml:10: {walker}.time_horizon:", "whole number. Found 'soon'."),
        ("c.yaml:11: num_envs:", "It belongs under env_settings."),
        ("c.yaml:12: Runner:", "indent it under `behaviors:`"),
        ("c.yaml:13: engine_settings:", "Found nothing."),
    ]:
        assert any(line.strip().startswith(start) and cure in line for line in lines), start


def test_a_fault_in_the_defaults_is_reported_once_where_it_was_written(refused):
    message = refused("""
        default_settings:
          num_layers: 3
        behaviors:
          A: {max_steps: 5}
          B: {max_steps: 6}
    """)
    assert message == (
        "c.yaml:2: default_settings.num_layers: Unknown key. "
        "It belongs under default_settings.network_settings."
    )


def test_equal_faults_on_one_line_are_all_reported(refused):
    message = refused("behaviors: {A: {max_steps: 0}, B: {max_steps: 0}}")
    assert "behaviors.A.max_steps" in message
    assert "behaviors.B.max_steps" in message


def test_a_flood_of_faults_is_cut_short(refused):
    message = refused("".join(f"key{number}: 1\n" for number in range(1000)))
    assert message.startswith("The settings have more than these 200 faults:")
    assert len(message.splitlines()) == 201


def test_faults_in_parameters_are_named_as_written(refused):
    message = refused("""
        environment_parameters:
          mass: heavy
          size:
            sampler_type: uniform
            sampler_parameters:
              min_value: 3
          wall:
            curriculum:
              - {name: first, value: 1, completion_criteria: {behavior: A}}
              - {name: second, value: 2}
              - {name: third, value: 3}
          gap:
            curiculum: []
    """)
    assert "c.yaml:2: environment_parameters.mass: It should be a valid number" in message
    assert "c.yaml:6: environment_parameters.size.sampler_parameters.min_value: 3.0 is" in message
    assert "c.yaml:10: environment_parameters.wall.curriculum.1: Lesson 'second'" in message
    assert "gap.curiculum: Unknown key. Did you mean 'curriculum'?" in message


def test_what_mlagents_lets_pass_is_loaded_with_a_note(loaded):
    settings, notes = loaded("""
        behaviors:
          Ball:
            max_steps: 1
            max_steps: 2
            network_settings: {hiden_units: 7}
        environment_parameters:
          wall:
            curriculum:
              - {name: low, value: 1, completion_criteria: {behavior: ball}}
              - {name: high, value: 2}
    """)
    assert settings.behavior("Ball").max_steps == 2
    assert settings.behavior("Ball").network_settings.hidden_units == 128
    duplicate, unknown, stuck = notes
    assert duplicate.startswith("c.yaml:4: max_steps is a duplicate")
    assert unknown.startswith("c.yaml:5: behaviors.Ball.network_settings.hiden_units")
    assert unknown.endswith("Did you mean 'hidden_units'?")
    assert stuck.endswith("would never end. Did you mean 'Ball'?")


def test_a_dropped_key_in_the_defaults_leaves_inheritance_whole(loaded):
    settings, notes = loaded("""
        default_settings:
          network_settings: {colour: red}
        behaviors:
          A: {reward_signals: {rnd: {}}}
    """)
    assert list(settings.behavior("A").reward_signals) == ["extrinsic", "rnd"]
    assert len(notes) == 1


def test_names_stay_text(loaded):
    settings, _ = loaded("""
        behaviors: {007: {}, 1.50: {}, No: {}, null: {}, 2024-01-02: {}}
        checkpoint_settings: {run_id: 1e3}
        env_settings: {env_args: [--level, 1.10, on]}
    """)
    assert list(settings.behaviors) == ["007", "1.50", "No", "null", "2024-01-02"]
    assert settings.checkpoint_settings.run_id == "1e3"
    assert settings.env_settings.env_args == ["--level", "1.10", "on"]
    assert loaded(dump(settings)).settings == settings


def test_anchors_and_merge_keys(loaded):
    settings, notes = loaded("""
        behaviors:
          A: &a {max_steps: 5, time_horizon: 6}
          B: {max_steps: 7, <<: *a}
    """)
    assert (settings.behavior("B").max_steps, settings.behavior("B").time_horizon) == (7, 6)
    assert notes == []


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.replace("\n", "\r\n").encode(),
        CLEAN.replace("false", '"False"').replace("1000", "'1e3'").encode(),
    ],
)
def test_files_as_people_save_them(loaded, content):
    assert loaded(content) == loaded(CLEAN)


BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n}: &a{n} [*a{n - 1}, *a{n - 1}]\n" for n in range(1, 30))
UNREADABLE = {
    "c.yaml: is empty": "# nothing\n",
    "not made of `key: value`": "- a\n",
    "c.yaml:2: holds a character that is not UTF-8": CLEAN.encode("cp1252"),
    "not tabs": "behaviors:\n\tA: {}\n",
    "Remove the ```": f"```yaml\n{CLEAN}```\n",
    "no-break spaces": CLEAN.replace("  ", "\N{NO-BREAK SPACE}" * 2),
    "single quotes": 'env_settings: {env_path: "C:\\Users\\me"}',
    "one document": f"{CLEAN}---\n{CLEAN}",
    "limit of 1 MiB": b"#" * (2**20 + 1),
    "limit of 32 levels": "a: " + "[" * 100_000,
    "nested deeper": "a: &a [*a]",
    "limit of 50000 values": BOMB,
    "the tag 'python/object/apply:os.mkdir'": "debug: !!python/object/apply:os.mkdir [made]",
}


@pytest.mark.parametrize("cause", UNREADABLE)
def test_unreadable_files_name_the_cause(refused, cause):
    assert cause in refused(UNREADABLE[cause])
    assert not Path("made").exists()


def test_a_missing_file_is_a_usage_error(tmp_path):
    with pytest.raises(UsageError, match=r"absent\.yaml: cannot be read"):
        load(tmp_path / "absent.yaml")


@pytest.mark.parametrize("path", CONFIGS, ids=lambda path: path.name)
def test_ready_configs_load_without_notes_and_survive_a_dump(loaded, path):
    settings, notes = load(path)
    assert notes == []
    assert loaded(dump(settings)) == (settings, [])


@pytest.mark.parametrize("mode", ["resume", "auto_resume", "force"])
def test_a_dump_repeats_no_mode_and_fixes_no_port(loaded, mode):
    settings, _ = load(None, [Override(f"checkpoint_settings.{mode}", True)])
    again, _ = loaded(dump(settings))
    assert getattr(settings.checkpoint_settings, mode)
    assert not getattr(again.checkpoint_settings, mode)
    assert again.fixed_port is None


def test_changes_name_each_key():
    def resolved(**data):
        return RunSettings.model_validate(data).model_dump(mode="json")

    old = resolved(behaviors={"3DBall": {"max_steps": 1000}}, environment_parameters={"g": 1})
    new = resolved(
        behaviors={"3DBall": {"max_steps": 2000, "self_play": {}}, "New": {}},
        environment_parameters={"g": 2},
        env_settings={"env_path": "a b"},
        checkpoint_settings={"resume": True},
    )
    assert changes(old, old) == []
    assert changes(old, new) == [
        "behaviors.3DBall.max_steps: 1000 -> 2000",
        "behaviors.3DBall.self_play: null -> (set)",
        "behaviors.New: (absent) -> (set)",
        "environment_parameters.g.curriculum.0.value.sampler_parameters.value: 1.0 -> 2.0",
        "env_settings.env_path: null -> a b",
    ]
