import json
import re
import shutil
import subprocess
import sys
import threading
from contextlib import closing
from pathlib import Path

import av
import numpy as np
import pytest

from playfleet.engines.godot.arguments import command_line
from playfleet.engines.launch import Launch
from playfleet.engines.notices import Notices
from playfleet.engines.support.display import VirtualDisplay, has_xvfb
from playfleet.engines.unity import demo
from playfleet.inference import policies
from playfleet.runs.folder import RunFolder
from playfleet.watching import footage
from playfleet_cluster.cli import main
from playfleet_cluster.cli.commands import watch as command
from playfleet_cluster.watching import live_run
from playfleet_cluster.watching.tasks import watching_task
from tests.engines.godot_support import EXAMPLE
from tests.shared import standin

GAMES = Path(__file__).with_name("games.py")
RELEASED = Path(__file__).parents[1] / "released" / "0.3.0"
needs_xvfb = pytest.mark.skipif(not has_xvfb(), reason="Xvfb is not installed")


def watch(game, *flags, policy="random"):
    return main(["watch", str(policy), "--env", f"{GAMES}:{game}", *flags])


def frames(name):
    with av.open(name) as file:
        return [frame.to_ndarray(format="rgb24") for frame in file.decode()]


def episodes_and_steps(name):
    return [(round(f[9, 9, 1] / 20), round(f[9, 9, 0] / 20)) for f in frames(name)]


@pytest.mark.parametrize(
    ("game", "name"),
    [("Counter", "a.mp4"), ("takes_no_mode", "a.gif"), ("vector", "a.gif"), ("Eyes", "a.gif")],
)
def test_a_video_has_every_step_of_its_episodes_and_no_more(game, name, capsys):
    assert watch(game, "--episodes=2", f"--video={name}") == 0
    assert episodes_and_steps(name) == [(0, 0), (0, 1), (0, 2), (1, 0), (1, 1), (1, 2), (1, 3)]
    output = capsys.readouterr().out
    assert re.findall(r"return (\d) in (\d) steps", output) == [("2", "2"), ("3", "3")]
    assert "lasts 0.7 s" in output


def test_an_endless_episode_ends_at_the_seconds():
    assert (
        watch("Counter", "--seconds=1", "--fps=5", "--video=a.gif", "--env-args", "lengths=[0]")
        == 0
    )
    assert episodes_and_steps("a.gif") == [(0, step) for step in range(5)]


def test_a_crash_is_named_and_the_video_so_far_is_kept(capsys):
    assert watch("Counter", "--video=a.gif", "--env-args", "dies_in=1") == 1
    error = capsys.readouterr().err
    evidence = Path(re.search(r"exited with code 7.* The evidence is in (.*)\.", error)[1])
    assert (evidence / "diagnosis.txt").exists()
    shutil.rmtree(evidence)
    assert episodes_and_steps("a.gif") == [(0, 0), (0, 1), (0, 2), (1, 0)]


@pytest.mark.parametrize(
    ("game", "flag", "words"),
    [
        ("Blind", "--episodes=1", "render_mode is 'rgb_array'"),
        ("Eyes", "--camera=rear", "no camera 'rear'. Give one of: obs"),
        ("Counter", "--behavior=Typo", "no agent of Typo in 0 s. It has Counter."),
    ],
)
def test_nothing_to_show_is_explained(game, flag, words, capsys, monkeypatch):
    monkeypatch.setattr(footage, "BEHAVIOR_SECONDS", 0)
    assert watch(game, flag, "--video=a.gif") == 1
    assert words in capsys.readouterr().err
    assert not Path("a.gif").exists()


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--video=a.avi", "End it in .mp4, .gif"),
        ("--video=a.mp4", 'pip install "playfleet[video]"'),
        ("--video=a.gif --episodes=0", "above 0"),
        ("--video=a.gif --fps=0", "from 0.1"),
        ("--episodes=1", "no screen"),
    ],
)
def test_bad_usage_starts_no_game(flags, words, capsys, monkeypatch):
    monkeypatch.setattr(command, "can_write_mp4", lambda: False)
    monkeypatch.setattr(command, "has_screen", lambda: False)
    assert watch("Counter", *flags.split()) == 2
    assert words in capsys.readouterr().err


def test_a_game_that_runs_its_own_policy_is_refused(capsys):
    assert main(["watch", str(RELEASED / "unreal"), "--video=a.gif"]) == 2
    assert "press Play there" in capsys.readouterr().err


@pytest.mark.parametrize("name", ["a.gif", "a.mp4"])
def test_only_our_own_video_is_replaced_without_force(name):
    Path(name).write_bytes(b"a holiday")
    flags = ["watch", "random", "--env=CartPole-v1", "--episodes=1", f"--video={name}"]
    assert main(flags) == 2
    assert Path(name).read_bytes() == b"a holiday"
    assert main([*flags, "--force"]) == 0
    assert main(flags) == 0


def test_a_run_s_history_is_played_in_order_and_the_run_is_left_alone(capsys):
    run = shutil.copytree(RELEASED / "ppo", "results/ppo")
    before = {path: path.read_bytes() for path in Path(run).rglob("[!.]*.*")}
    assert main(["watch", "ppo@all", "--seconds=0.1", "--video=a.gif"]) == 0
    played = re.findall(r"Recording (\S+) on CartPole-v1", capsys.readouterr().out)
    assert played == policies.expand("ppo@all", "results") and len(played) > 1
    assert {path: path.read_bytes() for path in Path(run).rglob("[!.]*.*")} == before


def test_a_live_run_is_waited_for_and_followed(monkeypatch, capsys):
    monkeypatch.setattr(live_run, "POLL_SECONDS", 0.01)
    run = RunFolder(Path(shutil.copytree(RELEASED / "ppo", "run")))
    older, newer = sorted(run.checkpoints.glob("*.json"), key=lambda path: int(path.stem))[-2:]
    manifests = {path: path.read_bytes() for path in run.checkpoints.glob("*.json")}
    for path in manifests:
        path.unlink()
    played, weights = [], policies.EvalPolicy.weights

    def spy(policy, *arguments):
        played.append(weights(policy, *arguments))
        if len(played) == 2:
            raise KeyboardInterrupt
        run.write(newer, manifests[newer])
        return played[-1]

    def save_the_first(*_):
        threading.Thread(target=run.write, args=[older, manifests[older]]).start()

    monkeypatch.setattr(policies.EvalPolicy, "weights", spy)
    monkeypatch.setattr(live_run.log, "info", save_the_first)  # once it says that it waits
    with run.locked():
        assert watch("Counter", "--video=a.gif", "--episodes=100000", policy="run") == 130
    assert played[0].version < played[1].version
    assert episodes_and_steps("a.gif")[:3] == [(0, 0), (0, 1), (0, 2)]  # Ctrl-C keeps the video


def test_unity_is_asked_for_real_speed_and_its_camera_is_recorded(monkeypatch):
    monkeypatch.setattr(footage, "WINDOW_SECONDS", 0)
    game = ["--env", str(standin("player.x86_64")), "--env-args", "--game=grid", "--camera"]
    assert main(["watch", "random", "--episodes=1", "--video=a.gif", *game, "--ledger=."]) == 0
    shown = frames("a.gif")
    assert shown[0].shape == (400, 400, 3) and np.ptp(shown[0]) > 100
    told = json.loads(next(Path().glob("*.json")).read_bytes())["engine"]
    assert (told["time_scale"], told["capture_frame_rate"], told["width"]) == (1, 0, 1280)


def test_godot_loses_the_flags_that_sped_its_training_up(monkeypatch):
    monkeypatch.setenv("GODOT", sys.executable)
    settings = watching_task(policies.resolve("random"), str(EXAMPLE), []).settings
    settings.env_settings.env_args = ["--speedup", "8", "--rinks=2", "--fixed-fps=480"]
    arguments = command_line(Launch(settings, 0, 1, Path(), {}, watched=True), 5, Notices())
    assert arguments[3:] == ["--rinks=2", "--speedup=1", "--port=5", "--env_seed=1"]


@needs_xvfb
@pytest.mark.skipif(not shutil.which("godot3"), reason="godot3 is not installed")
def test_the_window_of_real_godot_is_filmed():
    game = shutil.copytree(EXAMPLE, "game")
    assert main(["watch", "random", f"--env={game}", "--seconds=2", "--video=a.gif"]) == 0
    shown = frames("a.gif")
    assert shown[0].shape == (375, 640, 3)  # the window's 1024 by 600, without the screen around it
    pucks = [(abs(frame.astype(int) - (255, 165, 0)).max(2) < 50) for frame in shown]
    assert pucks[-1].sum() > 8 * 20
    assert len({each.tobytes() for each in pucks}) > 2


@needs_xvfb
def test_the_demo_draws_itself_at_the_size_that_is_asked_for():
    game = ["--env", sys.executable, "--engine=unity", "--env-args", *demo.ARGUMENTS]
    size = ["--width=400", "--height=200"]
    assert main(["watch", "random", "--seconds=1", "--video=a.gif", *size, *game]) == 0
    shown = frames("a.gif")
    assert shown[0].shape == (200, 400, 3)
    drones = [(frame == (255, 165, 0)).all(2) for frame in shown]
    assert drones[-1].sum() > 8 * 10 and len({each.tobytes() for each in drones}) > 2


@needs_xvfb
def test_the_window_shows_each_picture_in_its_time_and_escape_closes_it(tmp_path):
    """In a process of its own, since Tk does not outlive its display."""
    with closing(VirtualDisplay(tmp_path / "log", (200, 200))):
        subprocess.run([sys.executable, Path(__file__).with_name("window_check.py")], check=True)
