"""The plugin's messages, from a socket that the test writes to; then the real engine."""

import json
import os
import signal
import socket
import sys
from contextlib import ExitStack, closing

import numpy as np
import pytest

from playfleet.core.engine import Answer, EngineGone, EngineState, NeedsRestart, Sampler
from playfleet.core.errors import UsageError
from playfleet.core.incident import Kind
from playfleet.core.tags import SUCCESS
from playfleet.engines import engine_kind
from playfleet.engines.diagnostics.action_log import ActionLogWriter
from playfleet.engines.diagnostics.replay import replay
from playfleet.engines.godot.arguments import command_line
from playfleet.engines.notices import Notices
from tests.engines.godot_support import changed_game, faulty_game
from tests.engines.support import PATIENCE, Player, free_port, incident_of, is_gone, play

VECTOR = {"obs": {"space": "box", "size": [2]}}
PUSH = {"push": {"action_type": "continuous", "size": 1}}
OLD_INFO = {"type": "env_info", "n_agents": 2, "observation_space": VECTOR, "action_space": PUSH}


def state(kind, *observations, **fields):
    return {"type": kind, "obs": [{"obs": values} for values in observations], **fields}


FIRST = state("reset", [1, 2], [3, 4])


class Plugin:
    """Its replies are written ahead, and wait in the socket."""

    def __init__(self, port):
        self.socket = socket.create_connection(("127.0.0.1", port), PATIENCE)

    def say(self, *messages):
        for message in messages:
            body = message if isinstance(message, bytes) else json.dumps(message).encode()
            self.socket.sendall(len(body).to_bytes(4, "little") + body)

    def hear(self, count):
        sizes = (int.from_bytes(self._read(4), "little") for _ in range(count))
        return [json.loads(self._read(size).decode("ascii")) for size in sizes]

    def _read(self, size):
        return self.socket.recv(size, socket.MSG_WAITALL)


@pytest.fixture
def godot(launch):
    with ExitStack() as stack:
        yield lambda *args, fleet=None, **options: stack.enter_context(
            closing(
                engine_kind("godot").start(
                    launch(*args, fleet_settings={"engine": "godot", **(fleet or {})}, **options)
                )
            )
        )


@pytest.fixture
def editor(godot):
    with ExitStack() as stack:

        def press_play(*messages, **options):
            port = free_port()
            engine = godot(env={"base_port": port}, fleet={"fixed_ports": True}, **options)
            assert engine.status().state == EngineState.AWAITED
            plugin = Plugin(port)
            stack.enter_context(plugin.socket)
            plugin.say(*messages)
            return engine, plugin

        yield press_play


def test_an_old_plugin_takes_the_configs_behavior_and_is_not_reset_after_an_episode(editor):
    step = state("step", [5, 6], [7, 8], reward=[0.5, 1], done=[False, True])
    engine, plugin = editor(OLD_INFO, FIRST, step, FIRST, behaviors={"Mine": {}})
    player = play(engine, 2)
    first, end, second = player.reports
    assert first.spec.name == "Mine"
    assert (end.ids, end.rewards.tolist(), end.truncated.tolist()) == ([1], [1], [False])
    assert (second.ids, second.observations[0].tolist()) == ([0, 1], [[5, 6], [7, 8]])
    player.next_answer = Answer([], reset=True)
    play(engine, 1, player)
    engine.close()
    assert plugin.hear(6) == [
        {"type": "handshake", "major_version": "0", "minor_version": "7"},
        *({"type": "env_info"}, {"type": "reset"}),
        {"type": "action", "action": [{"push": [0.5]}] * 2},
        *({"type": "reset"}, {"type": "close"}),
    ]


def test_policies_are_behaviors_with_heads_in_declared_order(editor):
    mixed = {"zoöm": {"action_type": "discrete", "size": 3}, **PUSH}
    info = OLD_INFO | {
        "n_agents": 3,
        "observation_space": [VECTOR, {"obs": {"space": "discrete", "size": 3}}, VECTOR],
        "action_space": [mixed, PUSH, mixed],
        "agent_policy_names": ["cat", "mouse", "cat"],
    }
    engine, plugin = editor(info, state("reset", [1, 2], 1, [3, 4]))
    player = play(engine, 1)
    assert [(r.spec.name, r.ids, r.observations[0].tolist()) for r in player.reports] == [
        ("cat", [0, 2], [[1, 2], [3, 4]]),
        ("mouse", [1], [[0, 1, 0]]),
    ]
    engine.play(player, 0)
    actions = plugin.hear(4)[-1]["action"]
    assert [list(each.items()) for each in actions[:2]] == [
        [("zoöm", 2), ("push", [0.5])],
        [("push", [0.5])],
    ]


def test_a_time_limit_is_never_bootstrapped_from_the_next_episode(editor):
    cut = {"TimeLimit.truncated": True}
    infos = [cut | {"terminal_observation": {"obs": [9, 9]}}, cut]
    step = state("step", [0, 0], [0, 0], reward=[0, 0], done=[True, True], info=infos)
    first, end, _ = play(editor(OLD_INFO, FIRST, step)[0], 2).reports
    assert end.truncated.tolist() == [True, True]
    assert end.observations[0].tolist() == [[9, 9], [3, 4]]
    assert first.observations[0].tolist() == [[1, 2], [3, 4]]


def test_the_numbers_in_an_info_are_the_episodes_statistics(editor):
    def step(done, *infos):
        return state("step", [0, 0], [0, 0], reward=[0, 0], done=[done] * 2, info=infos)

    last = {"is_success": True, "coins": 3, "TimeLimit.truncated": True, "name": "7"}
    engine, _ = editor(OLD_INFO, FIRST, step(False, {"coins": 1}, None), step(True, last, {}))
    (end,) = (reports for reports in play(engine, 3).reports if not reports.deciding)
    assert end.statistics == [{SUCCESS: 1, "Info/coins": 3, "Info Mean/coins": 2}, None]


@pytest.mark.parametrize(("size", "old"), [([4, 5, 6], False), ([6, 5, 4], True)])
def test_images_are_read_row_by_row(editor, size, old):
    picture = np.arange(120, dtype=np.uint8).reshape(5, 6, 4)
    text = ((picture / 255).astype("<f2") if old else picture).tobytes().hex()
    info = OLD_INFO | {"observation_space": {"camera_2d": {"space": "box", "size": size}}}
    engine, _ = editor(info, {"type": "reset", "obs": [{"camera_2d": text}] * 2})
    (images,) = play(engine, 1).reports[0].observations
    assert images.dtype == np.uint8
    assert (images[1] == picture.transpose(2, 0, 1)).all()
    assert "cannot run a model with images" in engine.status().notices[0]


@pytest.mark.parametrize("observation", [{"eye_2d": ""}, {"eye_2d": None}, None])
def test_a_camera_that_draws_nothing_names_the_flag(editor, observation):
    info = OLD_INFO | {"observation_space": {"eye_2d": {"space": "box", "size": [3, 5, 5]}}}
    message = incident_of(editor(info, {"type": "reset", "obs": [observation] * 2})[0]).message
    assert "'eye_2d'" in message and "--no-graphics" in message


TWO_HEADS = OLD_INFO | {"action_space": {"jump": {"action_type": "discrete", "size": 2}, **PUSH}}


@pytest.mark.parametrize(
    ("info", "plugin", "words"),
    [
        (TWO_HEADS | {"agent_policy_names": ["a", "a"]}, "since-2024-04", None),
        (TWO_HEADS, "before-2024-04", None),
        (dict(sorted(OLD_INFO.items())), "before-2024-04", None),
        (dict(sorted(TWO_HEADS.items())), "before-2024-04", "list them as jump, push"),
        (OLD_INFO | {"observation_space": {"eyes": VECTOR["obs"]}}, "before-2024-04", "key 'obs'"),
    ],
)
def test_the_plugin_is_recognised_and_its_limits_are_told(editor, info, plugin, words):
    first = {"type": "reset", "obs": [dict.fromkeys(info["observation_space"], (1, 2))] * 2}
    engine, _ = editor(info, first)
    assert play(engine, 1).reports[0].spec.plugin == plugin
    assert [words in notice for notice in engine.status().notices] == [True] * bool(words)


def test_godots_spellings_of_bad_numbers_spoil_only_their_places(editor):
    step = b'{"type":"step","obs":[{"obs":[nan,1]},{"obs":[-inf,1e99999]}],'
    step += b'"reward":[null,2],"done":[false,false]}'
    reports = play(editor(OLD_INFO, FIRST, step)[0], 2).reports[-1]
    assert np.isfinite(reports.observations[0]).tolist() == [[False, True], [False, False]]
    assert np.isfinite(reports.rewards).tolist() == [False, True]


@pytest.mark.parametrize(
    ("messages", "words"),
    [
        ([b"<html>"], "no JSON object"),
        ([b"[" * 20_000], "no JSON object"),
        ([FIRST], "'reset', where 'env_info' was due"),
        ([OLD_INFO | {"n_agents": 0}], "0 agents to train"),
        ([OLD_INFO | {"action_space": [PUSH, {}]}], "its own policy_name"),
        ([OLD_INFO, {"type": "reset", "obs": [None, None]}], "SCRIPT ERROR"),
        ([OLD_INFO, state("reset", [1, 2])], "one entry for each of 2 agents"),
        ([OLD_INFO, state("reset", [1, 2], [3])], "'obs' of shared_policy that is not 2 numbers"),
    ],
)
def test_a_bad_message_is_an_incident_that_names_its_fault(editor, messages, words):
    incident = incident_of(editor(*messages)[0])
    assert incident.kind == Kind.BAD_MESSAGE
    assert words in incident.message


def test_an_oversized_message_is_refused_from_its_length(editor):
    engine, plugin = editor()
    plugin.socket.sendall(b"\xff" * 4)
    assert "over the limit" in incident_of(engine).message


def test_stop_in_the_editor_is_no_fault(editor):
    engine, plugin = editor(OLD_INFO, FIRST)
    player = play(engine, 1)
    plugin.socket.close()
    assert incident_of(engine, player) is None


def test_a_busy_port_is_named(godot):
    with socket.create_server(("127.0.0.1", 0)) as other, pytest.raises(EngineGone) as gone:
        godot(env={"base_port": other.getsockname()[1]}, fleet={"fixed_ports": True})
    assert "--base-port" in gone.value.incident.message


def test_the_command_line_frees_the_game_from_the_clock(launch, tmp_path):
    program, notices = tmp_path / "game.x86_64", Notices()
    program.touch(0o755)
    parameters = {"size": 2.5, "wind": Sampler("uniform", (0, 1), 1)}
    given_launch = launch(
        program, ["--a=b"], parameters=parameters, engine_settings={"no_graphics": True}
    )
    assert command_line(given_launch, 9, notices)[1:] == [
        *("--a=b", "--fixed-fps", "60", "--speedup=1", "--headless", "--disable-render-loop"),
        *("--size=2.5", "--port=9", "--env_seed=7"),
    ]
    assert "own values for wind" in notices.take()[0]
    own = command_line(launch(program, ["--fixed-fps=30"]), 9, notices)
    assert (own[1:3], own.count("--fixed-fps")) == (["--fixed-fps", "30"], 1)


@pytest.mark.parametrize(
    ("given", "frame_rate", "pace", "warned"),
    [
        ("--speedup=8", 60, "--speedup=8 --fixed-fps 480", False),
        ("--speedup 2.5", 30, "--speedup=2.5 --fixed-fps 75", False),
        ("--fixed-fps=120", 60, "--fixed-fps 120 --speedup=1", False),
        ("--fixed-fps 120", 0, "--fixed-fps 120 --speedup=1", False),
        ("--fixed-fps 600 --speedup=10", 60, "--fixed-fps 600 --speedup=10", False),
        ("--fixed-fps 60 --speedup=10", 60, "--fixed-fps 60 --speedup=10", True),
        ("", 0, "--speedup=20", False),
        ("--speedup=1", 0, "--speedup=1", False),
    ],
)
def test_the_pace_that_the_user_leaves_out_is_added(launch, given, frame_rate, pace, warned):
    given_launch = launch(
        sys.executable, given.split(), engine_settings={"capture_frame_rate": frame_rate}
    )
    assert command_line(given_launch, 9, notices := Notices())[1:-3] == pace.split()
    assert len(notices.take()) == warned


# Applies a scene's Speed Up of 100 as the plugin does, and reports its frames and a timer.
CLOCKS = """
var _firings = 0
func _ready():
\tvar speedup = float(arguments.get("speedup", 100))
\tEngine.iterations_per_second = speedup * 60
\tEngine.time_scale = speedup
\tvar timer = Timer.new()
\ttimer.connect("timeout", self, "_fire")
\tadd_child(timer)
\ttimer.start(0.25)
func _fire():
\t_firings += 1
func begin():"""


@pytest.mark.parametrize("given", [[], ["--speedup=100"], ["--fixed-fps=60"]])
def test_timers_and_frames_keep_up_with_physics(godot, tmp_path, given):
    report = '{"obs": [Engine.get_idle_frames(), _firings, 0, 0, 0, 0]}'
    game = changed_game(tmp_path, {"func begin():": CLOCKS, "agent.get_obs()": report})
    engine = godot(game, ["--rinks=1", *given], engine_settings={"no_graphics": True})
    frames, firings = play(engine, 150).reports[-1].observations[0][0, :2]
    assert frames == pytest.approx(150 * 8, abs=10)
    assert firings == pytest.approx(150 * 8 / 15, abs=2)


def test_only_other_constants_need_a_restart(godot, tmp_path):
    parameters = {"size": 1.0, "wind": Sampler("uniform", (0, 1), 1)}
    options = {"parameters": parameters, "engine_settings": {"no_graphics": True}}
    engine = godot(faulty_game(tmp_path), **options)
    player = play(engine, 1)
    player.next_answer = Answer([], parameters | {"wind": Sampler("uniform", (0, 2), 1)}, True)
    play(engine, 1, player)
    player.next_answer = Answer([], parameters | {"size": 2.0}, True)
    with pytest.raises(NeedsRestart, match="new lesson"):
        play(engine, 1, player)


def test_a_record_with_a_lesson_that_the_game_never_got_replays(launch, tmp_path):
    options = {"fleet_settings": {"engine": "godot"}, "engine_settings": {"no_graphics": True}}
    given_launch = launch(faulty_game(tmp_path), parameters={"size": 1.0}, **options)
    with closing(engine_kind("godot").start(given_launch)) as engine:
        player = play(engine, 3)
    recorder = ActionLogWriter(given_launch)
    for number, exchange in enumerate(player.exchanges):
        actions = [player.choose(reports) for reports in exchange.reports if reports.deciding]
        recorder.add(exchange, Answer(actions, {"size": 2.0} if number == 1 else None))
    (tmp_path / "replay.bin").write_bytes(recorder.contents(Kind.ENGINE_CRASH, "It crashed."))
    said = []
    assert not replay(tmp_path, env_path=None, editor=False, say=said.append)
    assert "matched the record for all 3 exchanges" in "".join(said)


def test_a_project_without_a_godot_to_run_it_is_refused(tmp_path, monkeypatch):
    (tmp_path / "project.godot").write_bytes(b"\xef\xbb\xbfconfig_version=5\r\n")
    monkeypatch.setenv("PATH", "")
    monkeypatch.delenv("GODOT", raising=False)
    with pytest.raises(UsageError, match="Godot 4 project, and there is no godot4 or godot"):
        engine_kind("godot").find_build(str(tmp_path))


def test_a_killed_engine_is_a_crash_with_its_signal(godot, tmp_path):
    engine = godot(faulty_game(tmp_path), ["--rinks=3"], engine_settings={"no_graphics": True})
    player = play(engine, 40)
    assert player.reports[0].ids == [0, 1, 2]
    assert not all(reports.deciding for reports in player.reports)
    os.kill(engine.status().pid, signal.SIGKILL)
    incident = incident_of(engine, player)
    assert incident.kind == Kind.ENGINE_CRASH
    assert "SIGKILL" in incident.message
    assert b"Godot Engine v3" in incident.evidence["output.txt"]


def test_a_frozen_script_is_a_hang_that_replays(godot, tmp_path, monkeypatch):
    monkeypatch.setattr("playfleet.engines.diagnostics.evidence.stack_command", lambda pid: None)
    game = faulty_game(tmp_path, "freeze")
    options = {"fleet": {"hang_timeout": 2}, "engine_settings": {"no_graphics": True}}
    engine = godot(game, ["--fail_at=50"], **options)
    incident = incident_of(engine, Player())
    assert incident.kind == Kind.ENGINE_HANG
    assert "exchange 51" in incident.message
    engine.close()
    assert is_gone(int(incident.evidence["pid.txt"]))

    (tmp_path / "replay.bin").write_bytes(incident.evidence["replay.bin"])
    (game / "freeze").touch()
    said = []
    assert replay(tmp_path, env_path=None, editor=False, say=said.append)
    assert "at the same exchange" in "".join(said)
    assert "diverged" not in "".join(said)
