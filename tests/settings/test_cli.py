import os
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from playfleet import __version__
from playfleet.core.errors import PlayfleetError
from playfleet.runs.references import Reference
from playfleet_cluster.cli import main

TWO = "behaviors: {Ball: {}, My.Agent: {}}\ndefault_settings: {}\n"
PLAYFLEET = [sys.executable, "-m", "playfleet_cluster"]

# The function to which each command hands its arguments.
WORK = {
    "train": "train.train",
    "demo": "cli.commands.train._run_demo",
    "status": "cli.commands.runs._show_status",
    "stop": "cli.commands.runs._stop_run",
    "export": "export.export",
    "replay": "cli.commands.runs._replay_incident",
    "doctor": "cli.commands.doctor._run_checks",
}


@pytest.fixture
def replace(monkeypatch):
    """Puts a function in the place of a command's work."""

    def replace(name, function):
        if name in WORK:
            monkeypatch.setattr(f"playfleet_cluster.{WORK[name]}", function)

    return replace


@pytest.fixture
def called(replace):
    """The arguments with which a line calls its command."""

    def called(line):
        calls = []
        replace(line.split()[0], lambda *arguments: calls.append(arguments) or 7)
        assert main(shlex.split(line)) == 7
        return calls[0]

    return called


def test_every_mlagents_flag_reaches_its_key(check):
    line = """--run-id=a --results-dir out --force --initialize-from b --seed -1 --debug
        --torch-device cpu --deterministic --env=game --num-envs 2 --num-areas 3 --base-port 6000
        --timeout-wait 4 --max-lifetime-restarts -1 --restarts-rate-limit-n 6
        --restarts-rate-limit-period-s 7 --width 8 --height 9 --quality-level 1 --time-scale 2.5
        --target-frame-rate 30 --capture-frame-rate 0 --no-graphics --no-graphics-monitor"""
    resolved = check(*line.split())
    assert list(resolved["env_settings"].values()) == ["game", None, 6000, 2, 3, 4, -1, -1, 6, 7]
    assert list(resolved["engine_settings"].values()) == [8, 9, 1, 2.5, 30, 0, True, True]
    run = {key: value for key, value in resolved["checkpoint_settings"].items() if value}
    assert run == {"run_id": "a", "results_dir": "out", "force": True, "initialize_from": "b"}
    assert resolved["torch_settings"]["device"] == "cpu"
    assert resolved["default_settings"]["network_settings"]["deterministic"]
    assert resolved["debug"]


def test_prefixes_mean_what_they_do_to_mlagents(check):
    resolved = check("--run=a", "--se", "3", "--max=2", "--tr", "--hang", "5")
    assert resolved["checkpoint_settings"]["run_id"] == "a"
    assert resolved["env_settings"]["seed"] == 3
    assert resolved["env_settings"]["max_lifetime_restarts"] == 2
    assert resolved["fleet_settings"]["hang_timeout"] == 5


def test_env_args_takes_the_rest_untouched(check):
    rest = ["--seed", "1", "--", "--help", "a b", "$HOME", "--run=x", "null"]
    assert check("--env-args", *rest)["env_settings"]["env_args"] == rest
    assert check("--env-a=first", "second")["env_settings"]["env_args"] == ["first", "second"]


def test_a_flag_wins_only_where_it_is_given(check, write):
    path = write("env_settings: {seed: 5, num_areas: 2}\nengine_settings: {no_graphics: true}")
    resolved = check("--seed=6", path)
    assert (resolved["env_settings"]["seed"], resolved["env_settings"]["num_areas"]) == (6, 2)
    assert resolved["engine_settings"]["no_graphics"]


def test_max_steps_reaches_every_behavior_and_set_reaches_one(check, write):
    resolved = check(
        write(TWO),
        "--max-steps=9007199254740993",
        "--set=behaviors.My.Agent.max_steps=1e3",
        "--set=behaviors.Ball.network_settings.memory={memory_size: 8}",
        "--set=checkpoint_settings.run_id=a: b #1",
    )
    ball = resolved["behaviors"]["Ball"]
    assert ball["max_steps"] == resolved["default_settings"]["max_steps"] == 2**53 + 1
    assert resolved["behaviors"]["My.Agent"]["max_steps"] == 1000
    assert ball["network_settings"]["memory"]["memory_size"] == 8
    assert resolved["checkpoint_settings"]["run_id"] == "a: b #1"


def test_set_reaches_into_a_list(check, write):
    path = write("environment_parameters: {g: {curriculum: [{name: a, value: 1}]}}")
    resolved = check(path, "--set", "environment_parameters.g.curriculum.0.name=b")
    assert resolved["environment_parameters"]["g"]["curriculum"][0]["name"] == "b"


@pytest.mark.parametrize(
    ("in_file", "flags", "left"),
    [
        ("force: true", "--resume", {"resume"}),
        ("resume: true", "--force", {"force"}),
        ("force: true", "--load", {"resume"}),
        ("resume: true, force: true", "", {"resume"}),
        ("resume: true", "--initialize-from b", {"initialize_from"}),
        ("initialize_from: b", "--resume", {"resume"}),
        ("resume: true, initialize_from: b", "", {"resume"}),
        ("", "--resume --initialize-from b", {"resume"}),
        ("force: true", "--auto-resume --initialize-from b", {"auto_resume", "initialize_from"}),
    ],
)
def test_one_way_to_begin_is_left(called, write, in_file, flags, left):
    settings, notes = called(f"train {write(f'checkpoint_settings: {{{in_file}}}')} {flags}")
    assert {key for key, on in settings.checkpoint_settings if on} - {
        "run_id",
        "results_dir",
    } == left
    assert notes


def test_ports_are_fixed_only_on_purpose(called, write):
    assert called(f"train {write('env_settings: {base_port: 5005}')}")[0].fixed_port is None
    assert called(f"train {write('env_settings: {base_port: 6000}')}")[0].fixed_port == 6000
    assert called("train --base-port 5005")[0].fixed_port == 5005


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("train --resume --force", "--resume and --force exclude each other"),
        ("train --num-envs 2", "--num-envs: env_settings.num_envs: 2 games need env_path"),
        ("train --env g --num-envs 2 --base-port 65535", "above 65535"),
        ("train c.yaml --max-steps 0", "--max-steps: behaviors.Ball.max_steps"),
        ("train c.yaml --set behaviors.ball.max_steps=1", "Did you mean 'Ball'?"),
        ("train c.yaml --set behaviors.Ball.beta=1", "--set: behaviors.Ball.beta: Unknown key"),
        ("train c.yaml --set behaviors.Ball.self_play.windw=1", "Did you mean 'window'?"),
        ("train --set debug", "KEY=VALUE"),
        ("train --run_id=a", "did you mean --run-id?"),
        ("train --num 2", "ambiguous"),
        ("trian", "did you mean `playfleet train`?"),
        ("c.yaml", "did you mean `playfleet train c.yaml`?"),
        ("demo --num-envs 0", "--num-envs"),
        ("stop c --timeout nan", "invalid seconds"),
        ("status absent", "There is no run 'absent'"),
    ],
)
def test_bad_usage_exits_2_and_names_the_cause(write, capsys, replace, line, cause):
    write("behaviors: {Ball: {max_steps: 5}}")
    replace(line.split()[0], lambda *_: pytest.fail("The command was started."))
    assert main(line.split()) == 2
    output = capsys.readouterr()
    assert cause in output.err
    assert output.out == ""


def test_commands_get_their_arguments(called, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for folder in ("results/a", "other/b", "a"):
        Path(folder).mkdir(parents=True)
    Path("results/a/configuration.yaml").touch()
    Path("a.pt").touch()
    assert called("demo") == (Path("results"), 2, None)
    assert called("demo --results-dir x --num-envs 3 --max-steps 1e4") == (Path("x"), 3, 10_000)
    assert called("status a --json") == (Path("results/a"), True)
    assert called("stop other/b") == (Path("other/b"), 600)
    assert called("stop b --results-dir other --timeout 2.5") == (Path("other/b"), 2.5)
    exporting = called("export a.pt --behavior B --out m.onnx --plugin 2.0.1")
    assert exporting == (Reference(Path("a.pt"), "a.pt"), "B", Path("m.onnx"), "2.0.1", False)
    assert called("replay a --env game") == (Path("a"), "game", False)
    settings, editor = called("doctor --editor --timeout-wait 3 --env-args --x")
    assert editor
    assert (settings.env_settings.timeout_wait, settings.env_settings.env_args) == (3, ["--x"])


@pytest.mark.parametrize(
    ("error", "code"),
    [(PlayfleetError("lost"), 1), (KeyError("lost"), 1), (KeyboardInterrupt, 130)],
)
def test_an_error_is_one_message_with_a_traceback_only_on_request(replace, capsys, error, code):
    def fail(*_):
        raise error

    replace("train", fail)
    assert main(["train"]) == code
    message = capsys.readouterr().err
    assert message.startswith("playfleet: ")
    assert "Traceback" not in message
    assert main(["train", "--debug"]) == code
    assert ("Traceback" in capsys.readouterr().err) == (code == 1)


def test_version(capsys):
    with pytest.raises(SystemExit) as caught:
        main(["--version"])
    assert caught.value.code == 0
    assert capsys.readouterr().out == f"playfleet {__version__}\n"


@pytest.mark.parametrize("command", ["--help", "check"])
def test_quick_commands_import_nothing_heavy(command):
    line = [sys.executable, "-X", "importtime", "-m", "playfleet_cluster", command]
    report = subprocess.run(line, capture_output=True, text=True, check=True).stderr
    imported = {row.rpartition("|")[2].strip() for row in report.splitlines()}
    assert "argparse" in imported
    assert not imported & {"ray", "torch", "numpy", "pyarrow", "grpc"}


def test_a_console_that_is_not_utf8():
    script = (
        "import sys; from playfleet_cluster.cli import main;"
        "from playfleet_cluster.cli.commands import train;"
        "train.demo = lambda *_: print('\\u7403') or 0;"
        "sys.exit(main(['demo']))"
    )
    environment = os.environ | {"PYTHONIOENCODING": "cp1252"}
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, env=environment)
    assert (done.returncode, done.stdout.strip()) == (0, rb"\u7403")


def test_a_closed_pipe_is_no_error():
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run([*PLAYFLEET, "check"], stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (done.returncode, done.stderr) == (0, b"")
