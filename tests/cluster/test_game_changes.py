"""Which changes between a checkpoint and its resume make the old scores void."""

import hashlib
import os

import pytest

from playfleet.engines.builds.build import Build
from playfleet.engines.builds.files import game_files
from playfleet.engines.builds.fingerprint import build_fingerprint, build_hash
from playfleet.runs.checkpoints.state import BuildId
from playfleet.settings.overrides import Override, apply
from playfleet.settings.schema import RunSettings
from playfleet_cluster.training.game_changes import game_change, reward_change


def settings(*assignments):
    criteria = {"behavior": "a", "threshold": 1}
    lessons = [{"name": str(n), "value": n, "completion_criteria": dict(criteria)} for n in (1, 2)]
    wind = {"sampler_type": "uniform", "sampler_parameters": {"max_value": 3}}
    data = {
        "behaviors": {"a": {"reward_signals": {"extrinsic": {}}}},
        "env_settings": {"env_path": "/games/a/game", "seed": 1},
        "environment_parameters": {"size": {"curriculum": lessons}, "wind": wind},
    }
    apply(data, [Override.from_assignment(each) for each in assignments])
    return RunSettings.model_validate(data)


def change(assignment, same_files=True, before=()):
    old, new = settings(*before), settings(*before, assignment)
    return game_change(old, new, {"size": 0}, same_files) or reward_change(old, new, "a")


@pytest.mark.parametrize(
    "assignment",
    [
        "env_settings.seed=2",
        "env_settings.num_envs=8",
        "env_settings.env_path=/moved/game",
        "env_settings.env_args=[]",
        "behaviors.a.max_steps=9",
        "behaviors.a.hyperparameters.learning_rate=0.1",
        "environment_parameters.size.curriculum.0.completion_criteria.threshold=7",
        "environment_parameters.size.curriculum.1.value=7",
    ],
)
def test_the_same_game_keeps_its_scores(assignment):
    assert change(assignment) is None


@pytest.mark.parametrize(
    ("assignment", "words"),
    [
        ("env_settings.env_args=[--hard]", "arguments"),
        ("env_settings.env_path=null", "editor"),
        ("environment_parameters.size.curriculum.0.value=7", "parameters"),
        ("environment_parameters.wind.sampler_parameters.max_value=4", "parameters"),
        ("environment_parameters.gravity=4", "parameters"),
        ("behaviors.a.reward_signals.extrinsic.strength=2", "reward_signals"),
        ("behaviors.a.reward_signals.curiosity={}", "reward_signals"),
        ("behaviors.a.self_play={}", "self_play was added"),
    ],
)
def test_another_game_does_not(assignment, words):
    assert words in change(assignment)


def test_a_game_is_told_by_its_files_and_without_any_by_its_name():
    assert change("env_settings.seed=1", same_files=False)
    assert change("env_settings.env_path=/other/game", same_files=None)
    assert not change("env_settings.seed=1", same_files=None)
    gym = "fleet_settings.engine=gym", "env_settings.env_path=/a/game.py:easy"
    assert change("env_settings.env_path=/a/game.py:hard", before=gym)
    assert not change("env_settings.env_path=/b/game.py:easy", before=gym)


def test_a_python_game_is_its_file_and_what_that_imports_beside_it(tmp_path, monkeypatch):
    sources = {
        "game.py": "import os, rules\ndef make():\n    from levels.first import MAP",
        "rules.py": "import pay",
        "pay.py": "import game",
        "levels/first.py": "",
        "plot.py": "import game",
    }
    (tmp_path / "levels").mkdir()
    for name, text in sources.items():
        (tmp_path / name).write_text(text)
    monkeypatch.chdir(tmp_path)
    for reference in (f"{tmp_path / 'game.py'}:make", "game:make"):
        assert game_files(reference) == sorted(tmp_path / n for n in sources if n != "plot.py")
    assert game_files("levels.first:make") == [tmp_path / "levels" / "first.py"]
    assert build_hash("CartPole-v1") is None


def test_a_build_that_is_only_touched_is_the_same_and_an_edited_script_is_not(tmp_path):
    for name in ("project.godot", "player.gd"):
        (tmp_path / name).write_text("1")
    build = Build(settings(f"env_settings.env_path={tmp_path / 'project.godot'}"))
    build.hash().result()
    first = build.id
    os.utime(tmp_path / "player.gd", (1, 1))
    assert (build.refresh(), build.is_same(first)) == (False, True)
    (tmp_path / "player.gd").write_text("2")
    assert (build.refresh(), build.is_same(first), build.revision) == (True, False, 1)


def put(folder, name, text="1"):
    (folder / name).parent.mkdir(parents=True, exist_ok=True)
    with (folder / name).open("a") as file:
        file.write(text)


FACTORY = """
import gymnasium, importlib, rules
gymnasium.register("Mine-v0", entry_point="world:World")
importlib.import_module("levels.first")
print("plot")
"""


@pytest.mark.parametrize(
    ("program", "edited", "written"),
    [
        (
            "project.godot",
            ["a.gd", "addons/b/b.gd", "C.cs", "d.tscn", "d.scn", "e.tres", "f.gdshader"],
            [
                ".godot/mono/obj/Info.cs",
                ".godot/editor/a.tres",
                ".mono/a.cs",
                ".#a.gd",
                "godot.log",
            ],
        ),
        (
            "game.py:make",
            ["game.py", "rules.py", "world.py", "levels/first.py"],
            ["__pycache__/rules.pyc", "levels/.ipynb_checkpoints/first.py", "plot.py", "out.csv"],
        ),
    ],
)
def test_what_a_person_edits_counts_and_what_is_generated_does_not(
    tmp_path, program, edited, written
):
    put(tmp_path, program.partition(":")[0], FACTORY)
    for name in edited:
        put(tmp_path, name)

    def look():
        return build_fingerprint(tmp_path / program), build_hash(tmp_path / program)

    before = look()
    for name in ("configuration.yaml", "run_logs/a.txt", "copy.gd", "copy.py"):
        put(tmp_path / "levels" / "results" / "run", name)
    for name in written:
        put(tmp_path, name)
    assert look() == before
    for name in edited:
        put(tmp_path, name)
        assert not set(look()) & set(before), name
        before = look()


def test_a_godot_project_is_the_same_as_in_a_run_of_0_1_0_until_it_is_edited(tmp_path):
    counted, stored = (".godot/mono/Info.cs", "player.gd", "project.godot"), hashlib.sha256()
    for name in (*counted, "water.gdshader"):
        put(tmp_path, name)
    for name in counted:
        stored.update(repr((name.rpartition("/")[2], 1)).encode() + b"1")
    project = settings(f"env_settings.env_path={tmp_path / 'project.godot'}")
    assert Build(project).is_same(BuildId(hash=stored.hexdigest())) is True
    put(tmp_path, "player.gd")
    assert Build(project).is_same(BuildId(hash=stored.hexdigest())) is False
