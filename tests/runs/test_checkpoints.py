import json

import pytest

from playfleet.core.errors import UsageError
from playfleet.runs import files
from playfleet.runs.checkpoints.initial import InitialStates, read_checkpoint
from playfleet.runs.checkpoints.replay_file import ReplayLost
from playfleet.runs.checkpoints.state import (
    BehaviorCheckpoint,
    Checkpoint,
    Opponent,
    Pool,
    ReturnWindow,
)
from playfleet.runs.checkpoints.store import CheckpointStore
from playfleet.runs.folder import RunFolder
from playfleet.runs.references import Reference
from playfleet.settings.schema import RunSettings
from tests.runs.states import state

SETTINGS = RunSettings.model_validate({"default_settings": {"keep_checkpoints": 2}})


def at(**steps):
    return Checkpoint(
        {name: BehaviorCheckpoint(n, state(f"{name} at {n}")) for name, n in steps.items()}
    )


@pytest.fixture
def folder(tmp_path):
    return RunFolder(tmp_path / "results" / "run")


def test_everything_comes_back_after_a_move(folder):
    pool = Pool(1.5, (Opponent(b"graph", 2.5),))
    saved = BehaviorCheckpoint(
        2**62 + 1, b"state", ReturnWindow(3, 0.15, (0.1, 0.2)), [b"re", b"play"], pool
    )
    checkpoint = Checkpoint({"a/b: c": saved}, {"gravity": 2}, learning_team=1, team_steps=9)
    CheckpointStore(folder).save(checkpoint, {"a/b: c"}, SETTINGS)

    moved = RunFolder(folder.path.rename(folder.path.with_name("moved")))
    checkpoints = CheckpointStore(moved)
    assert checkpoints.load() == checkpoint.without_replay()
    assert list(checkpoints.read_replay("a/b: c")) == [b"re", b"play"]


def test_a_replay_buffer_that_is_cut_off_leaves_the_earlier_one_and_a_damaged_one_none(
    folder, caplog
):
    def cut_off():
        yield b"new"
        raise ReplayLost

    checkpoints = CheckpointStore(folder)
    for steps, parts in ((1, [b"old"]), (2, cut_off())):
        saved = BehaviorCheckpoint(steps, b"at %d" % steps, replay=parts)
        checkpoints.save(Checkpoint({"a": saved}), {"a"}, SETTINGS)
    assert (checkpoints.load().steps, list(checkpoints.read_replay("a"))) == ({"a": 2}, [b"old"])
    (path,) = folder.checkpoints.glob("*replay*")

    path.write_bytes(path.read_bytes().replace(b"old", b"odd"))
    assert list(checkpoints.read_replay("a")) == []
    assert "is not the file that was saved" in caplog.text


def test_each_behavior_keeps_its_own_numbered_checkpoints_and_files_stay_few(folder):
    checkpoints = CheckpointStore(folder)
    checkpoints.save(at(a=1, b=1), {"a", "b"}, SETTINGS)
    (folder.checkpoints / "mine.txt").touch()
    for step in range(2, 60):
        checkpoints.save(at(a=step, b=step), {"a"} if step % 10 == 0 else (), SETTINGS)

    assert sorted(p.name for p in folder.path.glob("[ab]/*")) == ["a-40.pt", "a-50.pt", "b-1.pt"]
    assert len(list(folder.checkpoints.glob("*.json"))) == 4
    assert len(list(folder.checkpoints.glob("*.pt"))) == 6
    assert (folder.checkpoints / "mine.txt").exists()


@pytest.mark.parametrize("damaged", ["a/a-2.pt", "checkpoints/00000002.json"])
@pytest.mark.parametrize("content", [b"", state("a at 3")], ids=["empty", "another"])
def test_a_damaged_checkpoint_is_named_and_the_one_before_used(folder, caplog, damaged, content):
    checkpoints = CheckpointStore(folder)
    for step in (1, 2):
        checkpoints.save(at(a=step), {"a"}, SETTINGS)
    (folder.path / damaged).write_bytes(content)

    resumed = CheckpointStore(folder)
    assert resumed.load() == at(a=1)
    assert str(folder.path / damaged) in caplog.text
    resumed.save(at(a=2), {"a"}, SETTINGS)
    assert CheckpointStore(folder).load() == at(a=2)


@pytest.mark.parametrize("writes", range(3))
def test_a_save_that_is_cut_off_leaves_the_last_checkpoint(folder, monkeypatch, writes):
    checkpoints, write, allowed = CheckpointStore(folder), files.write, iter(range(writes))
    checkpoints.save(at(a=1, b=1), {"a"}, SETTINGS)

    def failing(path, content):
        if next(allowed, None) is None:
            raise OSError("No space left on device")
        write(path, content)

    monkeypatch.setattr(files, "write", failing)
    with pytest.raises(OSError, match="No space"):
        checkpoints.save(at(a=2, b=2), {"a"}, SETTINGS)
    assert CheckpointStore(folder).load() == at(a=1, b=1)


@pytest.mark.parametrize(
    ("edit", "words"),
    [
        (lambda m: m.update(format_version=99, behaviors=0), "Upgrade playfleet"),
        (lambda m: m["behaviors"]["a"]["state"].update(path="../x"), "Every checkpoint"),
    ],
)
def test_a_newer_or_wayward_manifest_is_refused(folder, edit, words):
    CheckpointStore(folder).save(at(a=1), {"a"}, SETTINGS)
    (path,) = folder.checkpoints.glob("*.json")
    manifest = json.loads(path.read_bytes())
    edit(manifest)
    path.write_text(json.dumps(manifest))
    with pytest.raises(UsageError, match=words):
        CheckpointStore(folder).load()


def test_every_way_to_name_a_starting_point(folder):
    checkpoints = CheckpointStore(folder)
    checkpoints.save(at(a=9, b=9), {"a", "b"}, SETTINGS)
    checkpoints.save(at(a=10, b=10), {"a", "b"}, SETTINGS)
    run = {"results_dir": str(folder.path.parent), "initialize_from": "run"}

    def origin(init_path, name="a"):
        behaviors = {name: {"init_path": init_path and str(init_path)}}
        settings = RunSettings.model_validate({"behaviors": behaviors, "checkpoint_settings": run})
        found = InitialStates.read(settings).find(name, settings)
        return found and found.state

    assert origin(None) == origin(folder.path) == state("a at 10")
    assert origin("a-9.pt") == state("a at 9")
    assert origin(folder.path / "b") == origin(folder.path / "b/checkpoint.pt") == state("b at 10")
    assert origin(None, "new") is None
    copied = (folder.path / "a").rename(folder.path.parent / "copied")
    assert read_checkpoint(Reference.at(copied)).state == state("a at 10")


@pytest.mark.parametrize(
    ("name", "words"),
    [("a.nn", "TensorFlow"), ("model-5.ckpt.index", "TensorFlow"), ("a.onnx", "not a checkpoint")],
)
def test_files_that_hold_no_weights_for_us_are_recognised(tmp_path, name, words):
    (tmp_path / name).write_bytes(b"")
    with pytest.raises(UsageError, match=words):
        read_checkpoint(Reference.at(tmp_path / name))
