"""A sweep on a real head."""

import json
import sys
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from tests.deploy.manifests import needs
from tests.deploy.real_head import until
from tests.runs.minio import SECRET, USER


@pytest.mark.slow
def test_a_sweep_runs_as_a_job_and_its_trials_join_the_cluster(head):
    (head.folder / "client").mkdir()
    (head.folder / "client" / "config.yaml").write_text("behaviors: {Pole: {max_steps: 1500}}")
    job = "ray", "job", "submit", "--address=http://127.0.0.1:8265", "--working-dir=client", "--"
    flags = "--env=CartPole-v1", "--grid=beta=0.1,0.01", "--seeds=1"
    flags += (f"--results-dir={head.folder / 'results'}",)

    output = head.run(*job, "playfleet", "sweep", "config.yaml", *flags, expect=0)

    assert "Pole: score at step 1,500" in output
    trials = sorted((head.folder / "results" / "sweep").glob("*/seed-0"))
    assert len(trials) == 2
    for trial in trials:
        assert json.loads((trial / "summary.json").read_bytes())["status"] == "finished"
        assert "address: auto" in (trial / "configuration.yaml").read_text()
        assert not (trial / "run_logs" / "ray.log").exists()  # that of a private Ray


def holders_of(secret, head, clients):
    """Ray's object store and files, and the command lines of its processes."""
    found, stores = set(), 0
    for process in head.processes():
        with suppress(psutil.Error, OSError):
            line = " ".join(process.cmdline())
            places = {f"the command line {line[:150]}": line.encode()}
            if process.name() == "raylet":
                home = Path(process.environ()["RAY_TMPDIR"])
                files = [*filter(Path.is_file, home.rglob("*")), *clients.rglob("pf-*/*.*")]
                places |= {str(file): file.read_bytes() for file in files}
                for file in Path(f"/proc/{process.pid}/fd").iterdir():
                    with suppress(FileNotFoundError):
                        if "plasma" in file.readlink().name:
                            places["the object store"], stores = file.read_bytes(), stores + 1
            found |= {name for name, content in places.items() if secret.encode() in content}
    return found if stores else None


@pytest.mark.slow
@pytest.mark.parametrize("given_in", ["variables", "the URI"])
def test_trials_get_the_users_credentials_and_the_cluster_does_not(head, given_in):
    needs("minio")
    folder, log, output = head.folder, head.folder / "minio.txt", head.folder / "sweep.txt"
    (folder / "data" / "runs").mkdir(parents=True)
    server = {"MINIO_ROOT_USER": USER, "MINIO_ROOT_PASSWORD": SECRET, "MINIO_UPDATE": "off"}
    head.start(log, "minio", "server", "data", "--address=127.0.0.1:9000", **server)
    until(lambda: "API:" in log.read_text(), log.read_text)

    variables = {"AWS_EC2_METADATA_DISABLED": "true", "TMPDIR": str(folder)}
    user = f"{USER}:{SECRET}@"
    if given_in == "variables":
        variables, user = (
            variables | {"AWS_ACCESS_KEY_ID": USER, "AWS_SECRET_ACCESS_KEY": SECRET},
            "",
        )
    results = f"s3://{user}runs/r?endpoint_override=127.0.0.1:9000&scheme=http&region=us-east-1"
    (folder / "config.yaml").write_text("behaviors: {Pole: {max_steps: 3000}}")
    flags = "--env=CartPole-v1", "--grid=beta=0.1", "--seeds=1", "--early-stopping"
    flags += "--address=127.0.0.1:6379", f"--results-dir={results}"
    command = sys.executable, "-m", "playfleet_cluster", "sweep", "config.yaml", *flags
    sweep, looks = head.start(output, *command, **variables), []

    def look():
        looks.append(holders_of(SECRET, head, folder))
        return sweep.poll() is not None

    until(look, output.read_text)
    assert sweep.returncode == 0, output.read_text()
    assert "Pole: score at step 3,000" in output.read_text()
    assert {frozenset(found) for found in looks if found is not None} == {frozenset()}
