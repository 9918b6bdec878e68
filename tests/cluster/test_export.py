"""Which plugin `playfleet export` writes a model for."""

from dataclasses import replace

import onnx
import pytest

from playfleet.core.specs import ActionSpec, BehaviorSpec
from playfleet.engines.spaces import Box, Choices, Spaces
from playfleet.runs.checkpoints.state import BehaviorCheckpoint, Checkpoint
from playfleet.runs.checkpoints.store import CheckpointStore
from playfleet.runs.folder import RunFolder
from playfleet.settings.schema import RunSettings
from playfleet_cluster.cli import main
from tests.learning.harness import start
from tests.policy.kinds import ENTITIES, HYBRID, VECTOR

LISTS = BehaviorSpec("A", (ENTITIES,), ActionSpec(2))
PLAIN = BehaviorSpec("A", (VECTOR,), HYBRID)
MIXED = Spaces("A", [Box("obs", (3,))], [Box("turn", (1,)), Choices("gear", (3,), True)]).spec


def save(folder, spec, engine="unity", steps=5):
    saved = BehaviorCheckpoint(steps, start(spec)[0].snapshot("A").state)
    settings = RunSettings.model_validate({"fleet_settings": {"engine": engine}})
    checkpoints = CheckpointStore(RunFolder(folder))
    checkpoints.load()
    checkpoints.save(Checkpoint({"A": saved}), ["A"], settings)


def exported(source, out, *flags):
    assert main(["export", str(source), "--out", str(out / "out.onnx"), *flags]) == 0
    return onnx.load(out / "out.onnx").graph


def is_for_barracuda(graph):
    return [node.op_type for node in graph.node if "obs_0" in node.input] == ["Transpose"]


@pytest.mark.parametrize(
    ("stored", "flags", "barracuda", "assumed"),
    [
        ("2.0.1", [], True, False),
        ("2.0.1", ["--plugin=3.0.0"], False, False),
        ("3.0.0", [], False, False),
        ("", [], False, True),
        ("", ["--plugin=2.3.0-exp.3"], True, False),
    ],
)
def test_the_flag_comes_before_the_games_package(
    tmp_path, capsys, stored, flags, barracuda, assumed
):
    save(tmp_path, replace(LISTS, plugin=stored))
    assert is_for_barracuda(exported(tmp_path, tmp_path, *flags)) == barracuda
    assert ("--plugin 2.0.1" in capsys.readouterr().out) == assumed


def test_an_older_checkpoint_goes_by_what_the_run_has_learned_since(tmp_path):
    save(tmp_path, LISTS)
    save(tmp_path, replace(LISTS, plugin="2.0.1"), steps=9)
    assert is_for_barracuda(exported(tmp_path / "A" / "A-5.pt", tmp_path))


@pytest.mark.parametrize(
    ("stored", "flags", "width", "assumed"),
    [
        ("before-2024-04", [], 4, False),
        ("before-2024-04", ["--plugin=since-2024-04"], 5, False),
        ("", [], 5, True),
        ("", ["--plugin=before-2024-04"], 4, False),
    ],
)
def test_the_same_for_godot(tmp_path, capsys, stored, flags, width, assumed):
    save(tmp_path, replace(MIXED, plugin=stored), "godot")
    output = exported(tmp_path, tmp_path, *flags).output[0]
    assert output.type.tensor_type.shape.dim[1].dim_value == width
    assert ("--plugin before-2024-04" in capsys.readouterr().out) == assumed


@pytest.mark.parametrize(
    ("spec", "output"),
    [
        (PLAIN, "version_number"),
        (replace(MIXED, plugin="since-2024-04"), "output"),
        (MIXED, "turn"),
    ],
)
def test_a_checkpoint_outside_any_run_shows_its_engine(tmp_path, spec, output):
    (tmp_path / "loose.pt").write_bytes(start(spec)[0].snapshot("A").state)
    assert exported(tmp_path / "loose.pt", tmp_path).output[0].name == output


@pytest.mark.parametrize(
    ("spec", "engine", "plugin", "words"),
    [
        (PLAIN, "unity", "latest", "no version of ML-Agents"),
        (PLAIN, "unity", "0.16", "no version of ML-Agents"),
        (PLAIN, "unity", "1.0.8", "has hybrid actions"),
        (MIXED, "godot", "2.0.1", "names no Godot plugin"),
        (MIXED, "gym", "2.0.1", "Leave out --plugin"),
    ],
)
def test_a_wrong_plugin_is_bad_usage(tmp_path, capsys, spec, engine, plugin, words):
    save(tmp_path, spec, engine)
    assert main(["export", str(tmp_path), f"--plugin={plugin}"]) == 2
    assert words in capsys.readouterr().err
    assert not list(tmp_path.rglob("*.onnx"))


def test_only_an_earlier_export_of_the_same_run_is_replaced_without_force(tmp_path, capsys):
    def export(run, out, *flags):
        return main(["export", str(tmp_path / run), f"--out={out}", *flags])

    save(tmp_path / "one", PLAIN)
    save(tmp_path / "two", PLAIN)
    model, checkpoint = tmp_path / "out.onnx", tmp_path / "two" / "A" / "A-5.pt"
    assert export("one", model) == 0
    early = model.read_bytes()
    save(tmp_path / "one", PLAIN, steps=9)
    assert export("one", model) == 0
    assert model.read_bytes() != early

    for run, out in [("two", model), ("one", checkpoint)]:
        before = out.read_bytes()
        assert export(run, out) == 2
        assert "--force" in capsys.readouterr().err
        assert out.read_bytes() == before
    assert export("two", model, "--force") == 0
    assert ("step", "5") in [(p.key, p.value) for p in onnx.load(model).metadata_props]


def test_a_model_beside_a_loose_checkpoint_is_not_replaced(tmp_path):
    (tmp_path / "loose.pt").write_bytes(start(PLAIN)[0].snapshot("A").state)
    (tmp_path / "loose.onnx").write_bytes(b"the one that shipped")
    assert main(["export", str(tmp_path / "loose.pt")]) == 2
    assert (tmp_path / "loose.onnx").read_bytes() == b"the one that shipped"
