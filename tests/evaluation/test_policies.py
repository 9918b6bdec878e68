"""What can be named, what game it then meets, and model files as they are."""

import shutil
from dataclasses import replace

import numpy as np
import pytest

from playfleet.core.errors import PlayfleetError
from playfleet.core.specs import ActionSpec, BehaviorSpec, SensorSpec
from playfleet.engines.unity.model import export_model
from playfleet.engines.unity.playing import UnityModel
from playfleet.inference.policies import resolve
from playfleet.rollout.model_file import open_policy
from playfleet.settings.loading import dump
from playfleet.settings.overrides import Override
from playfleet.settings.schema import RunSettings
from playfleet_cluster.cli import main
from playfleet_cluster.evaluation.inference import load_policy, open_records_folder
from playfleet_cluster.evaluation.tasks import make_task
from tests.policy.kinds import make_policy, masks, observations
from tests.shared import shared, standin


def spec(actions, *shapes):
    return BehaviorSpec("Game", tuple(SensorSpec("", shape) for shape in shapes), actions)


def act(weights, seed=0, allowed=None):
    memory = np.full((40, weights.memory_size), 0.1, np.float32)
    actor = open_policy(weights, np.random.default_rng(seed))
    return actor.act(observations(weights.spec, 40), allowed, memory)


@pytest.mark.parametrize("kind", ["tanh", "discrete", "memory", "everything"])
def test_our_model_file_acts_as_its_checkpoint_does(kind):
    policy = make_policy(kind)
    weights, allowed = replace(policy.weights(0), deterministic=True), masks(policy.spec, 40)
    model = UnityModel(export_model(weights, policy.reference_outputs(), {}), "file")
    assert model.fits(policy.spec)
    ours, files = (act(w, 0, allowed) for w in (weights, model.weights(policy.spec, True)))
    assert files.actions.continuous == pytest.approx(ours.actions.continuous, abs=1e-5)
    assert files.actions.discrete.tolist() == ours.actions.discrete.tolist()
    assert files.memory == pytest.approx(ours.memory, abs=1e-5)


@pytest.mark.parametrize(
    ("file", "game"),
    [
        ("3DBall.onnx", spec(ActionSpec(2), (8,))),
        ("Hallway.onnx", spec(ActionSpec(0, (5,)), (105,), (3,))),
        ("GridFoodCollector.onnx", spec(ActionSpec(3, (2,)), (5, 40, 40))),
    ],
)
def test_models_of_mlagents_learn_sample_from_the_seed_and_obey_masks(file, game):
    policy = resolve(str(shared(f"corpus/unity-models/{file}")))
    allowed = masks(game, 40)
    first, again, other = (act(policy.weights(game, False), s, allowed) for s in (1, 1, 2))
    drawn = [np.hstack([d.continuous, d.discrete]).tolist() for d in (first, again, other)]
    assert drawn[0] == drawn[1] != drawn[2]
    assert np.take_along_axis(allowed, first.discrete, 1).all()
    for misfit in (replace(game, actions=ActionSpec(7)), replace(game, sensors=game.sensors * 2)):
        with pytest.raises(PlayfleetError) as refusal:
            policy.weights(misfit, False)
        assert misfit.describe() in str(refusal.value)
        assert game.describe() in str(refusal.value)


def test_a_model_without_deterministic_outputs_says_so():
    policy = resolve(str(shared("corpus/unity-models/Hallway.onnx")))
    with pytest.raises(PlayfleetError, match="can only sample"):
        policy.weights(spec(ActionSpec(0, (5,)), (105,), (3,)), True)


@pytest.mark.parametrize("part", ["", "PushButton", "PushButton/checkpoint.pt", "PushButton.onnx"])
def test_a_run_of_mlagents_learn_is_played_through_its_model(part):
    policy = resolve(f"PushButton_1/{part}", str(shared("corpus/unity-models")))
    assert policy.networks["PushButton"].spec.actions.branches == (3, 3, 2)
    assert policy.trained_with.checkpoint_settings.run_id == "PushButton_1"


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    folder, policy = tmp_path / "results" / "my run", make_policy("continuous")
    folder.mkdir(parents=True)
    (folder / "Kind.onnx").write_bytes(
        export_model(policy.weights(0), policy.reference_outputs(), {})
    )
    game = {"env_path": str(standin("player.x86_64")), "env_args": ["a"], "seed": 5, "num_envs": 9}
    settings = {"env_settings": game, "environment_parameters": {"prize": 2}}
    (folder / "configuration.yaml").write_text(dump(RunSettings.model_validate(settings)))
    return folder


def test_the_runs_game_is_the_default_and_a_named_one_is_the_same_for_all(run):
    policy = resolve("my run")
    own = make_task(policy, None, 5, []).settings
    assert (own.env_settings.env_args, own.parameter_value("prize", 0)) == (["a"], 2)
    assert (own.env_settings.seed, own.env_settings.num_envs) == (500_000, 1)
    wishes = [Override("environment_parameters.wind", "3"), Override("env_settings.num_envs", 8)]
    named = make_task(policy, str(standin("player.x86_64")), 5, wishes).settings
    assert (named.env_settings.env_args, list(named.environment_parameters)) == (None, ["wind"])
    assert named.env_settings.num_envs == 5


@pytest.mark.parametrize("part", ["", "/Kind.onnx"])
def test_mlagents_learns_run_and_its_model_play_the_lesson_that_it_reached(run, part):
    (run / "run_logs").mkdir()
    (run / "run_logs" / "training_status.json").write_text('{"prize": {"lesson_num": 1}}')
    assert resolve(f"my run{part}").lessons == {"prize": 1}


def test_inference_takes_init_path_and_keeps_out_of_a_trained_run(run):
    shutil.copy(run / "Kind.onnx", "other.onnx")
    settings = RunSettings.model_validate(
        {
            "behaviors": {"Second": {"init_path": "other.onnx"}},
            "checkpoint_settings": {"run_id": "my run", "initialize_from": "my run", "force": True},
        }
    )
    assert list(load_policy(settings).networks) == ["Kind", "Second"]
    with open_records_folder(settings) as folder:
        assert folder.path.name == "my run-inference"


@pytest.mark.parametrize("line", ["eval many --steps=1", "export many", "train --run-id=many"])
def test_a_sweep_is_not_taken_for_a_run(run, capsys, line):
    (sweep := run.with_name("many")).mkdir()
    (sweep / "sweep.json").write_text("{}")
    assert main(line.split()) == 2
    assert "a sweep" in capsys.readouterr().err
    assert not (sweep / "summary.json").exists()


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (["eval", "my run"], "--episodes --steps is required"),
        (["eval", "my run", "--episodes=0"], "from 1 up"),
        (["eval", "my run", "--episodes=2.5"], "invalid count"),
        (["eval", "my run", "--steps=1e3", "--min-return=nan"], "invalid number"),
        (["eval", "my run", "--steps=1", "--out=a.txt"], ".json, .csv, .parquet"),
        (["eval", "my run", "--steps=1", "--out=bad.onnx/a.csv"], "cannot be written"),
        (["eval", "my run", "--steps=1", "--out=a.csv", "--episodes-out=a.csv"], "the same file"),
        (["eval", "my run", "--steps=1", "--env=absent"], "absent"),
        (["eval", "my rum", "--steps=1"], "my rum holds no policy"),
        (["eval", "my rum@best", "--steps=1"], "Did you mean 'my run'?"),
        (["eval", "absent.onnx", "--steps=1"], "absent.onnx cannot be read"),
        (["eval", "bad.onnx", "--steps=1"], "bad.onnx cannot be run"),
        (["eval", "other.onnx", "--steps=1"], "other.onnx is no model for Unity"),
        (["eval", "bad.pt", "--steps=1"], "bad.pt cannot be loaded"),
        (["train", "--inference"], "needs a policy"),
    ],
)
def test_bad_usage_starts_nothing(run, capsys, line, message):
    for name in ("bad.onnx", "bad.pt"):
        (run.parent.parent / name).write_bytes(b"no model")
    (run.parent.parent / "other.onnx").write_bytes(make_policy("tanh").weights(0).graph)
    assert main(line) == 2
    assert message in capsys.readouterr().err
    assert list(run.parent.iterdir()) == [run]
