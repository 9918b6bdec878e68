from playfleet.core.engine import Sampler
from playfleet.settings.loading import dump


def test_a_flat_behavior_is_a_shallow_merge_over_the_default(loaded):
    settings, notes = loaded("""
        default:
          trainer: ppo
          batch_size: 64
          max_steps: 5.0e4
          hidden_units: 32
          use_recurrent: false
          memory_size: 256
          reward_signals: {extrinsic: {gamma: 0.9}}
        Copier:
          use_recurrent: true
          learning_rate_schedule: constant
          reward_signals: {gail: {demo_path: a.demo, encoding_size: 16}}
          pretraining: {demo_path: b.demo}
          self_play: {play_against_current_self_ratio: 0.25}
          colour: red
    """)
    copier, other = settings.behavior("Copier"), settings.behavior("other")
    assert (copier.max_steps, copier.hyperparameters.batch_size) == (50_000, 64)
    assert copier.hyperparameters.beta_schedule == "constant"
    assert copier.network_settings.memory.memory_size == 256
    assert list(copier.reward_signals) == ["gail"]
    assert copier.behavioral_cloning.demo_path == "b.demo"
    assert copier.self_play.play_against_latest_model_ratio == 0.25
    assert other.network_settings.memory is None
    assert other.reward_signals["extrinsic"].gamma == 0.9
    assert "flat format" in notes[0]
    assert notes[1].startswith("c.yaml:15: colour")
    assert loaded(dump(settings)).settings == settings


def test_the_oldest_keys_become_signals_and_a_ratio(loaded):
    settings, _ = loaded("""
        Brain:
          trainer: sac
          gamma: 0.9
          use_curiosity: true
          curiosity_strength: 0.02
          curiosity_enc_size: 64
          train_interval: 6
          num_update: 2
    """)
    brain = settings.behavior("Brain")
    curiosity = brain.reward_signals["curiosity"]
    assert brain.reward_signals["extrinsic"].gamma == curiosity.gamma == 0.9
    assert (curiosity.strength, curiosity.network_settings.hidden_units) == (0.02, 64)
    assert brain.hyperparameters.steps_per_update == 3


def test_a_fault_in_a_flat_file_keeps_its_line(refused):
    message = refused("default:\n  trainer: ppo\n  batch_size: 0\nA:\n  beta: 0.1\n")
    assert message.startswith("c.yaml:3: default_settings.hyperparameters.batch_size")


def test_a_trainer_that_no_longer_exists_is_refused_by_name(refused):
    assert "'offline_bc' no longer exists" in refused("default: {trainer: offline_bc}")


def test_curriculum_blocks_become_parameters(loaded):
    settings, notes = loaded("""
        behaviors:
          Jumper: {trainer_type: ppo, output_path: old}
        curriculum:
          Jumper:
            measure: progress
            thresholds: [0.1, 0.5]
            parameters: {wall: [1, 2, 4], mass: [1, 1, 1]}
        parameter_randomization:
          resampling-interval: 5000
          mass: {sampler-type: uniform, min_value: 2, max_value: 3, seed: 9}
    """)
    lessons = settings.environment_parameters["wall"].curriculum
    criteria = lessons[1].completion_criteria
    assert [settings.parameter_value("wall", index) for index in range(3)] == [1, 2, 4]
    assert (criteria.behavior, criteria.measure, criteria.threshold) == ("Jumper", "progress", 0.5)
    assert (criteria.min_lesson_length, criteria.signal_smoothing) == (1, False)
    assert lessons[2].completion_criteria is None
    assert settings.parameter_value("mass", 0) == Sampler("uniform", (2, 3), seed=9)
    for word in ("output_path", "curriculum", "resampling-interval", "parameter_randomization"):
        assert any(word in note for note in notes)


def test_a_curriculum_needs_one_more_value_than_thresholds(refused):
    message = refused("curriculum: {A: {thresholds: [0.1, 0.5], parameters: {wall: [1, 2]}}}")
    assert "2 thresholds need 3 values of wall" in message


def test_python_tags_are_read_as_data(loaded):
    settings, notes = loaded("""
        behaviors: !!python/object/apply:mlagents.trainers.settings.DefaultTrainerDict
          args: [!!python/name:mlagents.trainers.settings.TrainerSettings '']
          dictitems:
            A:
              trainer_type: !!python/object/apply:mlagents.trainers.settings.TrainerType [sac]
    """)
    assert settings.behavior("A").trainer_type == "sac"
    assert notes == ["c.yaml: its Python tags were read as data, and not run."]
