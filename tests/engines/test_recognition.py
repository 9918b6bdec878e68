import subprocess
import sys

import pytest

from playfleet.engines.builds.files import shipped_files
from playfleet.engines.builds.recognition import (
    engine_for_evaluation,
    engine_for_settings,
    recognize,
)
from playfleet.settings.schema import RunSettings

UNREAL = ["u/Game.sh", "u/Engine/x", "u/Game/Content/x", "u/Game/Binaries/Linux/Game"]
CASES = [
    (["b/Game.x86_64", "b/Game_Data/x"], ["b", "b/Game", "b/Game.x86_64", "b/Game.exe"], None),
    (["Walker-v2.x86_64", "Walker-v2_Data/x"], ["Walker-v2"], None),
    (["Walker-v2/Game.exe"], ["Walker-v2"], None),
    (["b/My.Game.x86_64", "b/My.Game.pck", "b/Other_Data/x"], ["b", "b/My.Game"], "godot"),
    (["b/Game.exe=MZ...GDPC"], ["b", "b/Game", "b/Game.exe"], "godot"),
    (["p/project.godot"], ["p", "p/project.godot"], "godot"),
    (["bin/godot3-server"], ["bin/godot3-server"], "godot"),
    (
        ["G.app/Contents/MacOS/G", "G.app/Contents/Resources/G.pck"],
        ["G", "G.app", "G.app/Contents/MacOS/G"],
        "godot",
    ),
    (UNREAL, ["u", "u/Game", "u/Game.sh", "u/Game/Binaries/Linux/Game"], "unreal"),
    ([*UNREAL, "u/Game/Plugins/Schola/x"], ["u/Game.sh"], "schola"),
    ([*UNREAL, "u/Manifest_UFSFiles_Linux.txt=G/Plugins/S/Schola.uplugin\t1"], ["u"], "schola"),
    (
        ["CartPole-v1.yaml", "Pendulum-v1/summary.json", "envs.py", "project.godot"],
        ["CartPole-v1", "Pendulum-v1", "ALE/Pong-v5", "envs:make", "envs.py:make", "a.b:C-v0"],
        "gym",
    ),
    ([], ["missing", "~typo/Game", "C:Game", "s3://bucket/Game", "x" * 5000], None),
]


@pytest.mark.parametrize(("files", "spellings", "engine"), CASES)
def test_the_engine_is_told_from_the_files(files, spellings, engine, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, _, content in (file.partition("=") for file in files):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(content)
    assert {each: recognize(each) for each in spellings} == dict.fromkeys(spellings, engine)


def test_a_godot_project_travels_with_its_imported_assets(tmp_path):
    for name in ("project.godot", ".godot/imported/a.ctex", ".git/HEAD"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    assert [path.name for path in shipped_files(tmp_path / "project.godot")] == [
        "a.ctex",
        "project.godot",
    ]


@pytest.mark.parametrize(("text", "engine"), [("import gymnasium", "gym"), ("#!/bin/python", None)])
def test_a_python_file_holds_a_factory_unless_it_is_a_program(tmp_path, text, engine):
    (tmp_path / "game.py").write_text(text)
    assert recognize(str(tmp_path / "game.py")) == engine


def test_settings_that_name_no_engine_get_one():
    def engine(**blocks):
        return engine_for_settings(RunSettings.model_validate(blocks))

    assert engine() == "unity"
    assert engine(env_settings={"env_path": "CartPole-v1"}) == "gym"
    assert engine(fleet_settings={"transport": "socket"}) == "unreal"


@pytest.mark.parametrize(
    ("env", "trained_with", "engine"),
    [
        ("u", "schola", "schola"),
        ("u", "godot", "unreal"),
        ("u", "uninstalled", "unreal"),
        ("unknown", "godot", "godot"),
        ("CartPole-v1", "schola", "gym"),
    ],
)
def test_a_policy_keeps_its_engine_unless_the_game_is_clearly_anothers(
    env, trained_with, engine, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    for path in map(tmp_path.joinpath, UNREAL):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
    assert engine_for_evaluation(env, trained_with) == engine


def test_recognizing_an_engine_imports_nothing_heavy():
    code = (
        "import sys; from playfleet.engines.builds.recognition import recognize;"
        "assert recognize(sys.executable) is None;"
        "assert not {'numpy', 'onnx', 'gymnasium', 'grpc'} & sys.modules.keys()"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
