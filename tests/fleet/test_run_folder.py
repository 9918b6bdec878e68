"""What a run leaves, and what the commands do with a folder that is taken, damaged or full."""

import re
import shutil
import subprocess
import time
from pathlib import Path

import onnx
import pytest

from tests.runs.small_disk import fill, small_disk
from tests.shared import shared, standin


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("[!.]*") if path.is_file()}


def test_checkpoints_rotate_survive_damage_and_export_again(fleet):
    config = fleet.config(6000, checkpoint_interval=1000, keep_checkpoints=3)
    fleet.train(config)
    kept = sorted(int(path.stem[7:]) for path in fleet.run.glob("3DBall/*.pt"))
    assert (len(kept), kept[-1]) == (3, 6000)
    assert sorted(int(path.stem[7:]) for path in fleet.run.glob("3DBall/3DBall-*.onnx")) == kept

    model = (fleet.run / "3DBall.onnx").read_bytes()
    (fleet.run / "3DBall.onnx").unlink()
    fleet.command("export", "run")
    assert onnx.load(fleet.run / "3DBall.onnx") == onnx.load_from_string(model)
    fleet.command("export", fleet.run / "3DBall" / f"3DBall-{kept[0]}.pt", "--out=old.onnx")
    old = onnx.load(fleet.run / "3DBall" / f"3DBall-{kept[0]}.onnx")
    assert onnx.load(fleet.folder / "old.onnx").graph == old.graph

    newest = fleet.run / "3DBall" / "3DBall-6000.pt"
    newest.write_bytes(newest.read_bytes()[:-100])
    output = fleet.train(fleet.run / "configuration.yaml", "--resume")
    assert "3DBall-6000.pt" in output
    assert f"resumes at step {kept[1]}" in output
    assert fleet.steps() == 6000
    fleet.assert_books_agree()

    shutil.rmtree(fleet.run / "checkpoints")
    before = contents(fleet.run)
    assert "init_path" in fleet.train(config, "--resume", expect=2)
    assert contents(fleet.run) == before


@pytest.mark.slow
def test_usual_mistakes_are_named_and_change_nothing(fleet):
    config = fleet.config(300)
    assert "no run to resume" in fleet.train(config, "--resume", expect=2)
    assert "inside the results folder" in fleet.train(config, "--run-id=../out", expect=2)
    assert "does not exist" in fleet.train(config, "--initialize-from=nope", expect=2)
    assert "cuda:99" in fleet.train(config, "--torch-device=cuda:99", expect=2)
    assert "nowhere" in fleet.command("train", config, "--env=nowhere", expect=2)
    assert not fleet.run.parent.exists()

    output = fleet.train(fleet.config(300, "3DBal"), expect=1)
    assert "the behavior '3DBall', and the config has only '3DBal'" in output
    assert "train" in (fleet.run / "run_logs" / "error-1.txt").read_text(encoding="utf-8")

    unused = "--set=behaviors={3DBall: {max_steps: 300}, Ghost: {}}"
    assert "Ghost is in the config" in fleet.train(config, unused)
    before = contents(fleet.run)
    assert "--force" in fleet.train(config, expect=2)
    assert "hidden_units: 128 -> 16" in fleet.train(fleet.config(600), "--resume", expect=2)
    assert contents(fleet.run) == before

    longer = "--set=behaviors={3DBall: {max_steps: 600}}"
    output = fleet.train(config, longer, "--resume", game=("--obs-size", 9), expect=1)
    assert re.search(r"\[9\].*\[8\]|\[8\].*\[9\]", output.splitlines()[-1])
    assert fleet.steps() == 300
    assert "--obs-size" not in (fleet.run / "configuration.yaml").read_text(encoding="utf-8")

    (fleet.run / "notes.txt").write_text("mine")
    fleet.train(fleet.config(200), "--force")
    assert [path.name for path in fleet.run.glob("3DBall/*.pt")] == ["3DBall-200.pt"]
    assert (fleet.run / "notes.txt").exists()
    fleet.assert_books_agree()


def test_a_statistics_sink_gets_every_summary_and_its_errors_end_nothing(fleet):
    (fleet.folder / "broken.py").write_text(
        "class Sink:\n"
        "    def __init__(self, settings): pass\n"
        "    def write(self, behavior, step, values): raise OSError('offline')\n"
        "    def close(self): pass\n"
    )
    example = Path(__file__).parents[2] / "examples" / "statistics_sinks.py"
    sinks = ["broken.py:Sink", f"{example}:JsonLines"]
    output = fleet.train(fleet.config(2000, top={"fleet_settings": {"statistics_sinks": sinks}}))

    assert output.count("offline") == 1
    lines = (fleet.run / "statistics.jsonl").read_text().splitlines()
    assert [int(re.search(r'"step": (\d+)', line)[1]) for line in lines] == [500, 1000, 1500, 2000]


@pytest.mark.slow
def test_a_full_disk_harms_no_earlier_checkpoint(fleet):
    with small_disk(results := fleet.run.parent):
        fleet.start(fleet.config(6000, checkpoint_interval=1000), game=("--step-ms", 10))
        fleet.until(lambda: any(fleet.run.glob("3DBall/3DBall-*.onnx")))
        while fleet.process.poll() is None:
            filler = fill(results)
            time.sleep(0.01)
        assert "No space left" in fleet.wait(1).splitlines()[-1]

        filler.unlink()
        output = fleet.train(fleet.config(6000), "--resume")
        assert "damaged" not in output
        assert "resumes at step" in output
        assert fleet.steps() == 6000
        fleet.assert_books_agree()


@pytest.mark.slow
def test_no_command_takes_a_folder_that_holds_only_a_model_or_a_sweep(fleet):
    config, model = fleet.config(300), fleet.run / "3DBall.onnx"
    fleet.run.mkdir(parents=True)
    model.write_bytes(b"the one that shipped")
    assert "3DBall.onnx" in fleet.train(config, expect=2)
    assert "models and no checkpoint" in fleet.train(config, "--auto-resume", expect=2)
    assert "is kept" in fleet.train(config, "--force", game=("--game", "unknown"), expect=1)
    assert model.read_bytes() == b"the one that shipped"

    model.rename(fleet.run / "sweep.json")
    before = contents(fleet.run)
    assert "holds a sweep" in fleet.train(config, "--inference", "--auto-resume", expect=2)
    assert contents(fleet.run) == before


def test_a_local_run_speaks_to_loopback_only(fleet):
    sandbox = shared("tools/loopback-only")  # so that a regression could reach nobody
    if not shutil.which("strace") or subprocess.run([sandbox, "true"]).returncode:
        pytest.skip("needs strace, and the right to make a network namespace")
    trace = fleet.folder / "trace.txt"
    bare = ["env", "-u", "RAY_USAGE_STATS_ENABLED", "-u", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"]
    bare += ["-u", "ORT_DISABLE_TELEMETRY", f"HOME={fleet.folder}"]
    strace = ["strace", "--seccomp-bpf", "-fqq", "-e", "trace=connect,bind,sendto", "-o", trace]
    fleet.launch("demo", "--max-steps=30000", prefix=[sandbox, *bare, *strace])
    fleet.wait()

    addresses = set(re.findall(r'(?:inet_addr\(|AF_INET6, )"([^"]*)"', trace.read_text()))
    assert "::ffff:127.0.0.1" in addresses
    assert addresses <= {"127.0.0.1", "::1", "::ffff:127.0.0.1"}


def test_doctor_checks_the_machine_and_writes_a_config_that_loads(fleet):
    player = standin("player.x86_64")
    output = fleet.command("doctor", "--env", player, "--env-args", "--game", "relay")

    assert re.findall(r"^ok +([\w ]+):", output, re.M) == [
        *("Python", "Ray", "Shared memory", "GPU", "Game")
    ]
    (fleet.folder / "starter.yaml").write_text(output[output.index("behaviors:") :])
    assert "Relay Runner" in fleet.command("check", "starter.yaml")
