"""A whole run on a real S3 server."""

import json
import re

import onnx
import pyarrow.parquet as pq
import pytest

from playfleet.runs.remote.store import ObjectStore
from playfleet_cluster.cli import main
from tests.runs.minio import SECRET, serving


@pytest.fixture
def minio(tmp_path):
    with serving(tmp_path) as server:
        yield server


@pytest.mark.slow
def test_a_run_outlives_an_outage_and_a_kill_and_ends_at_its_limit(
    fleet, minio, tmp_path, monkeypatch
):
    def printed_steps():
        return max(map(int, re.findall(r"Step: (\d+)", fleet.output)), default=0)

    def stored_steps():
        names = " ".join(store.list("3DBall"))
        return list(map(int, re.findall(r"3DBall-(\d+)\.onnx", names))) or [0]

    monkeypatch.setenv("PLAYFLEET_CACHE", str(tmp_path))
    store = ObjectStore(minio.uri("r/run"))
    flags = ("--auto-resume", "--results-dir", minio.uri("r"))
    keys = {"checkpoint_interval": 1000, "keep_checkpoints": 2}
    fleet.start(fleet.config(10**9, **keys), *flags, game=("--step-ms", 20))
    fleet.until(lambda: max(stored_steps()))

    minio.kill()
    fleet.until(lambda: "Cannot store" in fleet.output)
    during = printed_steps() + 1500
    fleet.until(lambda: printed_steps() >= during)
    minio.start()
    fleet.until(lambda: "up to date again" in fleet.output and max(stored_steps()) >= during)
    fleet.process.kill()
    fleet.wait(-9)
    assert len(pq.read_table("runs/r/run/episodes", filesystem=minio.files)) > 0

    limit = printed_steps() + 2345
    output = fleet.train(fleet.config(limit, **keys), *flags, game=("--step-ms", 20))
    resumed = int(re.search(r"resumes at step (\d+)", output)[1])
    assert resumed >= during
    assert "damaged" not in output

    minio.download("r/run", fleet.run)
    assert (fleet.summary["status"], fleet.steps()) == ("finished", limit)
    fleet.assert_books_agree()
    assert {row["step"] for row in fleet.table("metrics")} >= set(range(500, resumed, 500))
    assert len(stored_steps()) == 2
    assert list(fleet.run.glob("run_logs/Player-0*.log"))
    assert "Cannot store" in (fleet.run / "run_logs" / "playfleet.log").read_text(encoding="utf-8")
    everything = b"".join(path.read_bytes() for path in fleet.run.rglob("*") if path.is_file())
    assert SECRET.encode() not in everything + output.encode()

    model = onnx.load(fleet.run / "3DBall.onnx")
    store.delete("3DBall.onnx")
    assert main(["export", minio.uri("r/run")]) == 0
    assert onnx.load_from_string(store.read("3DBall.onnx")) == model
    store.delete(f"3DBall/3DBall-{limit}.onnx")
    assert main(["export", minio.uri(f"r/run/3DBall/3DBall-{limit}.pt")]) == 0
    assert onnx.load_from_string(store.read(f"3DBall/3DBall-{limit}.onnx")).graph == model.graph

    before, out = store.list(), minio.uri("rows.json")
    policies = ["run", minio.uri(f"r/run/3DBall/3DBall-{limit}.pt")]
    fleet.launch("eval", *policies, "--results-dir", minio.uri("r"), "--episodes=5", "--out", out)
    output, written = fleet.wait(), ObjectStore(out).read()
    by_id, by_file = json.loads(written)
    assert (by_id["episodes"], by_id["mean_return"]) == (5, by_file["mean_return"])
    assert SECRET.encode() not in written + output.encode()
    assert store.list() == before


@pytest.mark.slow
def test_force_keeps_a_stored_run_until_the_new_one_has_a_checkpoint(fleet, minio):
    def results():
        names = (name for name in store.list() if name.endswith((".onnx", ".pt", ".parquet")))
        return {name: store.read(name) for name in names}

    store, flags = ObjectStore(minio.uri("r/run")), ("--results-dir", minio.uri("r"))
    fleet.train(fleet.config(1500), *flags)
    old = results()
    assert {"3DBall.onnx", "3DBall/3DBall-1500.pt"} <= old.keys()

    fleet.start(fleet.config(10**9), "--force", *flags, game=("--step-ms", 5000))
    fleet.until(lambda: store.has("replacing.json"))
    fleet.process.kill()
    fleet.wait(-9)
    assert results() == old

    assert "resumes at step 1500" in fleet.train(fleet.config(1600), "--resume", *flags)
    fleet.train(fleet.config(700), "--force", *flags)
    minio.download("r/run", fleet.run)
    assert [name for name in results() if "3DBall-" in name] == [
        "3DBall/3DBall-700.onnx",
        "3DBall/3DBall-700.pt",
    ]
    assert store.read("3DBall.onnx") == store.read("3DBall/3DBall-700.onnx")
    assert (fleet.steps(), store.has("replacing.json")) == (700, False)
    fleet.assert_books_agree()
