"""The best policy on disk, and what `RUN@best` means to each command."""

from dataclasses import replace

import onnx
import pytest

from playfleet.core.errors import UsageError
from playfleet.core.specs import ActionSpec, BehaviorSpec, SensorSpec
from playfleet.inference.policies import resolve
from playfleet.runs.checkpoints.initial import InitialStates
from playfleet.runs.checkpoints.state import BehaviorCheckpoint, Best, Checkpoint, ReturnWindow
from playfleet.runs.checkpoints.store import CheckpointStore
from playfleet.runs.folder import RunFolder
from playfleet.runs.opening import open_run
from playfleet.runs.references import Reference
from playfleet.runs.remote.store import ObjectStore
from playfleet.settings.schema import RunSettings
from playfleet.settings.uris import join_location
from playfleet_cluster.cli import main
from playfleet_cluster.export import export
from tests.learning.harness import start
from tests.runs.minio import serving

KEEP_ONE = RunSettings.model_validate({"default_settings": {"keep_checkpoints": 1}})
SPEC = BehaviorSpec("a", (SensorSpec("", (8,)),), ActionSpec(2))


def save_a_run(folder, latest=b"latest", best=b"best"):
    folder.write(folder.configuration, b"behaviors: {a: {max_steps: 99}}")
    saved = BehaviorCheckpoint(90, latest, best=Best(40, best, 7.5, {"size": 1}))
    with folder.write_lock:
        CheckpointStore(folder).save(Checkpoint({"a": saved}, {"size": 2}), ["a"], KEEP_ONE)


def origin(results, initialize_from=None, init_path=None):
    names = {"results_dir": str(results), "initialize_from": initialize_from}
    given = {"checkpoint_settings": names, "behaviors": {"a": {"init_path": init_path}}}
    settings = RunSettings.model_validate(given)
    return InitialStates.read(settings).find("a", settings).state


def test_the_best_outlives_rotation_and_resumes_and_its_forerunners_do_not(tmp_path):
    folder, best = RunFolder(tmp_path), None
    for step in range(1, 20):
        checkpoints = CheckpointStore(folder)
        before = checkpoints.load()
        assert step == 1 or before.behaviors["a"].best == best
        best = Best(step, b"best %d" % step, step / 2) if step <= 5 else best
        saved = BehaviorCheckpoint(
            step, b"at %d" % step, ReturnWindow(3, 1.0, (1.0,), earlier=2), best=best
        )
        checkpoints.save(Checkpoint({"a": saved}), ["a"], KEEP_ONE)
    assert CheckpointStore(folder).load().behaviors == {"a": saved}
    assert [path.read_bytes() for path in folder.checkpoints.glob("*.pt")] == [b"best 5"]


def test_a_retired_best_is_kept_under_its_step_for_good(tmp_path):
    folder = RunFolder(tmp_path)

    def save(step, **keys):
        (checkpoints := CheckpointStore(folder)).load()
        checkpoints.save(
            Checkpoint({"a": BehaviorCheckpoint(step, b"at %d" % step, **keys)}), ["a"], KEEP_ONE
        )

    save(5)
    save(9, retired=(Best(3, b"best 3", 1.0), Best(5, b"best 5", 1.0)))
    for step in (10, 11, 12):
        save(step)
    kept = {path.name: path.read_bytes() for path in folder.behavior("a").iterdir()}
    assert kept == {"a-3.pt": b"best 3", "a-5.pt": b"at 5", "a-12.pt": b"at 12"}


def test_a_damaged_best_does_not_cost_the_checkpoint(tmp_path, caplog):
    save_a_run(folder := RunFolder(tmp_path))
    next(folder.checkpoints.glob("*.pt")).write_bytes(b"")
    assert CheckpointStore(folder).load().behaviors["a"] == BehaviorCheckpoint(90, b"latest")
    assert "best policy is left out" in caplog.text
    with pytest.raises(UsageError, match="has no best policy"):
        CheckpointStore(folder).load_best()


def test_a_run_that_is_really_called_so_wins(tmp_path):
    save_a_run(RunFolder(tmp_path / "run"))
    assert (origin(tmp_path, "run"), origin(tmp_path, "run@Best")) == (b"latest", b"best")
    save_a_run(RunFolder(tmp_path / "run@best"), b"its latest", b"its best")
    assert origin(tmp_path, "run@best") == b"its latest"
    assert origin(tmp_path, "run@best@best") == b"its best"


@pytest.fixture(params=["folder", "s3"])
def results(request, tmp_path, monkeypatch):
    monkeypatch.setenv("PLAYFLEET_CACHE", str(tmp_path / "cache"))
    if request.param == "folder":
        yield tmp_path / "my results"
        return
    with serving(tmp_path) as server:
        yield server.uri("results")


def test_every_command_finds_the_best(results, tmp_path):
    learner, _ = start(SPEC)
    best = learner.snapshot("a").state
    latest = start(replace(SPEC, actions=ActionSpec(3)))[0].snapshot("a").state
    with open_run(run := join_location(results, "run")) as folder, folder.locked():
        save_a_run(folder, latest, best)
        folder.begin()
        folder.sync()

    assert origin(results, "run@best") == best
    for name in ("run@best", "run/a@best"):
        assert origin(results, init_path=str(join_location(results, name))) == best
        for policy in (resolve(name, str(results)), resolve(str(join_location(results, name)))):
            assert (policy.networks["a"].content, policy.lessons) == (best, {"size": 1})
    assert resolve("run", str(results)).networks["a"].content == latest

    assert export(Reference.at(join_location(results, "run@best")), None, None) == 0
    file = join_location(run, "a/best.onnx")
    model = onnx.load_from_string(
        ObjectStore(file).read() if isinstance(file, str) else file.read_bytes()
    )
    facts = {each.key: each.value for each in model.metadata_props}
    assert (facts["step"], facts["mean_return"]) == ("40", "7.5")
    out = tmp_path / "out.onnx"
    assert main(["export", "run@best", f"--results-dir={results}", f"--out={out}"]) == 0
    assert onnx.load(out).graph == model.graph
    with pytest.raises(UsageError):
        resolve("other@best", str(results))
