"""The cluster launcher's files, against Ray's own schema. No cloud is asked."""

import runpy
import sys
from pathlib import Path

import jsonschema
import pytest
import ray
import yaml
from packaging.version import Version
from ray.autoscaler._private.util import validate_config

FOLDER = Path(__file__).parents[2] / "configs" / "ray"
FILLED_IN_BY_RAY_UP = {"cluster_synced_files": []}


def cluster_file(name):
    return yaml.safe_load((FOLDER / f"{name}.yaml").read_bytes()) | FILLED_IN_BY_RAY_UP


@pytest.mark.parametrize("name", ["machines", "aws"])
def test_ray_accepts_the_file_and_would_refuse_a_misspelt_key(name):
    config = cluster_file(name)
    if Version(ray.__version__) < Version("2.61"):  # it must not make a cluster without a token
        with pytest.raises(jsonschema.ValidationError, match="'auth_mode' was unexpected"):
            validate_config(config)
        del config["auth_mode"]
    validate_config(config)
    with pytest.raises(jsonschema.ValidationError):
        validate_config(config | {"setup_comands": []})


@pytest.mark.parametrize("name", ["machines", "aws"])
def test_the_head_is_private_and_notices_a_dead_node_within_ten_seconds(name):
    config = cluster_file(name)
    words = dict(w.split("=") for w in config["head_start_ray_commands"][-1].split() if "=" in w)
    period, timeout, failures = (
        int(words[f"RAY_health_check_{key}"])
        for key in ("period_ms", "timeout_ms", "failure_threshold")
    )
    assert (period + timeout) * failures <= 10_000
    assert (config["auth_mode"], words["--dashboard-host"]) == ("token", "127.0.0.1")


def test_aws_has_a_gpu_head_spot_workers_and_no_public_address():
    config = cluster_file("aws")
    head, engines = config["available_node_types"].values()
    assert head["resources"]["GPU"] == 1
    assert "InstanceMarketOptions" not in head["node_config"]
    assert engines["node_config"]["InstanceMarketOptions"] == {"MarketType": "spot"}
    assert config["provider"]["use_internal_ips"]
    for node in (head, engines):
        (interface,) = node["node_config"]["NetworkInterfaces"]
        assert interface["AssociatePublicIpAddress"] is False
        assert interface["Groups"]


def launch(monkeypatch, *arguments):
    monkeypatch.setattr(sys, "argv", ["launch.py", *arguments])
    with pytest.raises(SystemExit) as end:
        runpy.run_path(str(FOLDER / "launch.py"), run_name="__main__")
    return end.value.code


@pytest.mark.parametrize(("code", "word"), [(0, "FINISHED"), (1, "FAILED"), (129, "STOPPED")])
def test_the_script_joins_the_cluster_and_ends_with_the_outcome(monkeypatch, capsys, code, word):
    def train(settings, _notes):
        assert (settings.fleet_settings.address, settings.env_settings.env_args) == ("auto", ["-x"])
        return code

    monkeypatch.setattr("playfleet_cluster.train.train", train)
    assert launch(monkeypatch, "--env", "game", "--env-args", "-x") == code
    assert capsys.readouterr().out == f"playfleet: {word} (exit code {code})\n"


def test_an_argument_that_the_shell_split_is_refused(monkeypatch, capsys):
    assert launch(monkeypatch, "a.yaml", "--run-id", "my", "run") == 2
    output = capsys.readouterr()
    assert "does not take run" in output.err
    assert output.out == "playfleet: REFUSED (exit code 2)\n"


def test_a_head_without_playfleet_is_told_how_to_get_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "playfleet_cluster.cli", None)
    message = launch(monkeypatch)
    assert "setup_commands" in message
    assert message.endswith("playfleet: FAILED (exit code 1)")
