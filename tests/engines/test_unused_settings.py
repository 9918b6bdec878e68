"""A setting that cannot take effect on a game is refused, or named if it is harmless."""

import pytest

from playfleet.engines.support import unused_settings
from playfleet.settings.loading import load
from playfleet.settings.overrides import Override
from playfleet_cluster.cli import main

WIND = "environment_parameters.wind={sampler_type: uniform, sampler_parameters: {}}"


def settings(engine, *assignments):
    given = [f"fleet_settings.engine={engine}", "env_settings.env_path=game", *assignments]
    return load(None, list(map(Override.from_assignment, given))).settings


@pytest.mark.parametrize(
    ("assignments", "refused_by", "words"),
    [
        (["default_settings.self_play={}"], "godot schola unreal", "self_play"),
        ([WIND], "godot schola unreal", "Give constants"),
        (["environment_parameters.x=1", "env_settings.env_path=null"], "godot unreal", "editor"),
        (["fleet_settings.side_channels=[a.py:A]"], "godot schola unreal gym", "side_channels"),
        (["fleet_settings.transport=shm"], "unity godot schola gym", "transport"),
        (["fleet_settings.autoreset=same_step"], "unity godot schola unreal", "autoreset"),
        (["fleet_settings.teams={a: 0}"], "unity godot schola unreal gym", "teams"),
        (
            ["fleet_settings.recycle_after_steps=9", "env_settings.env_path=null"],
            "unity godot schola unreal gym",
            "cannot restart an editor",
        ),
    ],
)
@pytest.mark.parametrize("engine", ["unity", "godot", "schola", "unreal", "gym"])
def test_what_would_change_the_training_is_refused(engine, assignments, refused_by, words):
    reasons = " ".join(unused_settings.refusals(settings(engine, *assignments)))
    assert words in reasons if engine in refused_by else not reasons


def test_a_harmless_key_of_mlagents_is_named():
    given = "engine_settings.width=640", "env_settings.num_areas=4", "engine_settings.height=84"
    assert unused_settings.check(settings("unity", *given)) == []
    assert unused_settings.check(settings("godot", *given)) == [
        "The godot engine ignores num_areas, width."
    ]


def test_a_refusal_starts_and_changes_nothing(tmp_path, capsys):
    line = ["train", "--engine=godot", f"--results-dir={tmp_path}", f"--set={WIND}"]
    assert main(line) == 2
    assert "cannot draw environment_parameters" in capsys.readouterr().err
    assert not list(tmp_path.iterdir())
