"""One run on a real Ray head with its Jobs API: begun by a client, and finished by the RayJob."""

import shlex
import shutil
import signal
import sys

import pytest
import yaml

from tests.deploy.manifests import only, rendered
from tests.deploy.real_head import ADDRESS, steps_in, until
from tests.fleet.harness import PATIENCE, SMALL
from tests.shared import standin


def write_config(folder, config, max_steps):
    config["default_settings"] = {**SMALL, "max_steps": max_steps}
    config["env_settings"] |= {"num_envs": 1, "env_path": str(standin("player.x86_64"))}
    (folder / "config").mkdir(exist_ok=True)
    (folder / "config" / "config.yaml").write_text(yaml.safe_dump(config))


@pytest.mark.slow
def test_a_run_is_sent_from_a_client_stopped_and_finished_by_the_rayjobs_entry_command(
    head, tmp_path
):
    objects = rendered("overlays/job")
    config = yaml.safe_load(only(objects, "ConfigMap")["data"]["config.yaml"])
    write_config(tmp_path, config, max_steps=10**9)
    build = shutil.copytree(standin(), tmp_path / "Linux Build")
    (build / "player.x86_64").chmod(0o644)  # as if made on Windows
    (build / ".gitignore").write_text("*\n")
    volume, copies = tmp_path / "volume", tmp_path / "results" / "run"
    train = [
        sys.executable,
        "-m",
        "playfleet_cluster",
        "train",
        "config/config.yaml",
        "--run-id=run",
    ]
    train += [f"--address={ADDRESS}", f"--results-dir={volume}", "--env", build / "player.x86_64"]
    train += ["--set=fleet_settings.ship_build=true"]

    assert "RAY_AUTH_TOKEN" in head.run(*train, expect=1, RAY_AUTH_TOKEN="")

    output = tmp_path / "client.txt"
    client = head.start(output, *train)
    until(lambda: client.poll() is not None or steps_in(volume / "run"), output.read_text)
    client.send_signal(signal.SIGINT)
    assert client.wait(PATIENCE) == 130, output.read_text()
    assert "playfleet: STOPPED (exit code 143)" in output.read_text()
    stopped_at = steps_in(copies)
    assert stopped_at == steps_in(volume / "run") > 0
    assert (copies / "3DBall.onnx").read_bytes() == (volume / "run" / "3DBall.onnx").read_bytes()

    write_config(tmp_path, config, max_steps=stopped_at + 777)
    entrypoint = only(objects, "RayJob")["spec"]["entrypoint"]
    entrypoint = entrypoint.replace(" /config/", f" {tmp_path}/config/")  # the pod's two mounts
    entrypoint = entrypoint.replace("=/results", f"={volume}")
    submit = ["ray", "job", "submit", f"--address={ADDRESS}", "--", *shlex.split(entrypoint)]
    assert f"resumes at step {stopped_at} " in head.run(*submit, expect=0)
    assert steps_in(volume / "run") == stopped_at + 777
    resolved = yaml.safe_load((volume / "run" / "configuration.yaml").read_bytes())
    assert resolved["fleet_settings"]["address"] == "auto"
