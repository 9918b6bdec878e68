"""Our client against a stand-in game, and against the test server in Schola's own repository."""

import os
import subprocess
import sys
import time
from contextlib import ExitStack, closing
from pathlib import Path

import numpy as np
import psutil
import pytest

from playfleet.core.engine import Answer, EngineState
from playfleet.core.errors import UsageError
from playfleet.core.fragment import End
from playfleet.core.incident import Kind
from playfleet.core.lease import EnvConfig, Lease
from playfleet.core.tags import SUCCESS
from playfleet.engines import engine_kind
from playfleet.engines.diagnostics.replay import replay
from playfleet.engines.notices import Notices
from playfleet.engines.schola.agents import Agents
from playfleet.engines.schola.game import flags
from playfleet.engines.schola.messages import Definition, Space, State
from playfleet.engines.support.unreal_launch import command_line
from playfleet.policy.network import Policy
from playfleet.rollout.collector import EngineCollector
from playfleet.settings.behavior import NetworkSettings
from playfleet.settings.schema import RunSettings
from tests.engines.support import PATIENCE, Player, free_port, incident_of, is_gone, play
from tests.shared import WINDOWS

STANDIN = Path(__file__).with_name("schola_standin.py")


@pytest.fixture
def schola(launch):
    with ExitStack() as stack:

        def start(*arguments, fleet=None, **options):
            program = sys.executable if arguments else None
            fleet = {"engine": "schola", **(fleet or {})}
            engine = engine_kind("schola").start(
                launch(program, arguments, fleet_settings=fleet, **options)
            )
            return stack.enter_context(closing(engine))

        yield start


@pytest.fixture
def their_server(schola):
    if "SCHOLA_REPOSITORY" not in os.environ:
        pytest.skip("SCHOLA_REPOSITORY does not name a checkout of Schola 2.x")
    server = STANDIN.with_name("schola_server.py")
    return lambda *arguments: schola(server, *arguments, behaviors={"Mine": {}})


def outline(exchange):
    return [(r.spec.name, r.ids, None if r.deciding else r.truncated[0]) for r in exchange.reports]


def test_every_space_travels_both_ways_and_an_early_end_counts_once(schola, tmp_path):
    engine = schola(STANDIN, parameters={"speed": 4.0})
    player = play(engine, 4)
    asking = [("Scout", [0, 2], None), ("Tank", [1, 3], None)]
    assert list(map(outline, player.exchanges)) == [
        asking,
        asking,
        [("Scout", [0, 2], True), ("Tank", [1, 3], None)],
        [("Tank", [1, 3], False), *asking],
    ]
    final, _, first = player.exchanges[-1].reports
    assert [s.name for s in final.spec.sensors] == ["drive.gears", "drive.speed", "lamps"]
    assert [v[0].tolist() for v in final.observations] == [[0, 1, 0, 0, 0, 1], [17.5], [1, 1]]
    assert first.observations[1].tolist() == [[4], [4]]
    assert "cannot bind a model with the key 'drive.gears'" in "".join(engine.status().notices)

    player.next_answer = Answer([], parameters={"speed": 6.0})
    lesson = play(engine, 1, player).exchanges[-1]
    assert lesson.after_gap
    assert lesson.reports[1].observations[1].tolist() == [[6], [6]]

    pid = engine.status().pid
    engine.close()
    assert is_gone(pid)
    assert "closed" in (tmp_path / "run logs" / "Schola-0-output.log").read_text()


def test_an_agent_that_joins_in_mid_episode_plays_in_every_episode():
    doors = Space(discrete={"size": 3}).SerializeToString()
    defined = [{"key": name, "value": {"observed": doors, "acted": doors}} for name in "ab"]
    agents = Agents(Definition(environments=[{"agents": defined}]), RunSettings(), Notices())

    def read(*, resets=False, **terminated):
        states = [{"key": name, "value": {"terminated": end}} for name, end in terminated.items()]
        begun = [{"value": {"agents": [{"key": "a"}]}}] * resets
        training = {"environments": [{"agents": states}]}
        exchange = agents.read(State(training=training, initial={"environments": begun}))
        return [(r.ids, r.deciding) for r in exchange.reports]

    assert read(resets=True) == [([0], True)]
    for _ in range(2):
        assert read(a=False, b=False) == [([0, 1], True)]
        assert read(a=True, b=True, resets=True) == [([0, 1], False), ([0], True)]
        assert read(a=False, b=True) == [([0], True)]  # the plugin repeats its last state


def test_the_texts_in_an_info_that_spell_numbers_are_the_episodes_statistics():
    doors = Space(discrete={"size": 3}).SerializeToString()
    defined = [{"key": "a", "value": {"observed": doors, "acted": doors}}]
    agents = Agents(Definition(environments=[{"agents": defined}]), RunSettings(), Notices())
    begun = {"environments": [{"value": {"agents": [{"key": "a"}]}}]}

    def step(ends, **info):
        entries = [{"key": key.encode(), "value": value} for key, value in info.items()]
        states = [{"key": "a", "value": {"terminated": ends, "info": entries}}]
        training = {"environments": [{"agents": states}]}
        return agents.read(State(training=training, initial=begun if ends else {})).reports[0]

    agents.read(State(initial=begun))
    step(False, hits=b"100")
    agents.read(State(initial=begun))  # a reset that we ordered
    step(False, hits=b"1.5")
    end = step(True, hits=b" 2.5", is_success=b"True", mood=b"\xff", speed=b"nan")
    assert end.statistics == [{SUCCESS: 1, "Info/hits": 2.5, "Info Mean/hits": 2}]


def test_images_are_read_by_their_shapes_or_by_the_setting():
    def sensor(*shape, **layouts):
        seen = Space(box={"shape": shape}).SerializeToString()
        doors = Space(discrete={"size": 3}).SerializeToString()
        defined = [{"key": "a", "value": {"observed": seen, "acted": doors}}]
        settings = RunSettings.model_validate({"fleet_settings": {"image_layouts": layouts}})
        agents = Agents(Definition(environments=[{"agents": defined}]), settings, Notices())
        values = np.zeros(shape, np.float32).tobytes()
        first = {"key": "a", "value": {"observations": {"box": {"values": values}}}}
        state = State(initial={"environments": [{"value": {"agents": [first]}}]})
        return agents.read(state).reports[0].observations[0].shape[1:]

    assert sensor(3, 8, 12) == sensor(8, 12, 3) == (3, 8, 12)
    assert sensor(24, 24, 27) == (27, 24, 24)
    assert sensor(4, 3, 20, 24) == (12, 20, 24)
    with pytest.raises(UsageError, match="image_layouts"):
        sensor(8, 12, 6)
    assert sensor(8, 12, 6, obs="channels_last") == (6, 8, 12)


@pytest.mark.parametrize(("believed", "survives"), [(1.0, True), (1000.0, False)])
def test_the_game_is_kept_alive_between_leases_and_those_steps_are_not_learned(
    schola, monkeypatch, believed, survives
):
    monkeypatch.setattr("playfleet.engines.schola.game.TIMEOUT", believed)
    collector, weights = EngineCollector(0, 0, np.random.default_rng(0)), {}
    collector.attach(schola(STANDIN, "--environments=1", "--timeout=3"), EnvConfig())
    for spec, _ in collector.collect(Lease(0, {}, {}, PATIENCE))[0].new_behaviors:
        weights[spec.name] = Policy(spec, NetworkSettings(hidden_units=4), "clip").weights(0)
    collector.collect(Lease(1, weights, {"Tank": 1}, PATIENCE))
    time.sleep(3.5)
    result, fragments = collector.collect(Lease(2, weights, {"Tank": 9}, PATIENCE))
    assert result.engine_ended != survives
    if survives:
        tank = fragments["Tank"]
        assert tank.timesteps[0] == 0  # a new stream, not the second step of the one before the gap
        assert {episode.length for episode in result.fragment_infos["Tank"].episodes} == {3}
        following = tank.observations[1][1:][tank.ends[:-1] == End.NONE]
        chosen = tank.continuous[:-1][tank.ends[:-1] == End.NONE].clip(-3, 3) / 3
        np.testing.assert_allclose(following, 15 + 5 * chosen, atol=1e-4)
    else:
        assert "timed out" in result.fatal_incident.message


def test_a_killed_game_is_a_crash(schola):
    engine = schola(STANDIN)
    player = play(engine, 2)
    psutil.Process(engine.status().pid).kill()
    assert incident_of(engine, player).kind == Kind.ENGINE_CRASH


def test_a_frozen_game_is_a_hang_that_replays(schola, tmp_path, monkeypatch):
    monkeypatch.setattr("playfleet.engines.diagnostics.evidence.stack_command", lambda pid: None)
    incident = incident_of(schola(STANDIN, "--freeze_at=20", fleet={"hang_timeout": 2}))
    assert incident.kind == Kind.ENGINE_HANG
    (tmp_path / "replay.bin").write_bytes(incident.evidence["replay.bin"])
    said = []
    assert replay(tmp_path, env_path=None, editor=False, say=said.append)
    assert "at the same exchange" in "".join(said)
    assert "diverged" not in "".join(said)


def test_schola_1_is_refused_by_name(schola):
    assert "Schola 1.x" in incident_of(schola(STANDIN, "--old")).message


def test_the_editor_is_awaited_and_its_stop_is_no_fault(schola):
    port = free_port()
    engine = schola(env={"base_port": port}, fleet={"fixed_ports": True})
    engine.play(Player(), 0.1)
    assert engine.status().state == EngineState.AWAITED
    with subprocess.Popen([sys.executable, STANDIN, f"-ScholaPort={port}"]) as editor:
        try:
            player = play(engine, 2)
        finally:
            editor.kill()
    assert incident_of(engine, player) is None


def test_a_packaged_game_is_launched_through_its_script(launch, tmp_path):
    (launcher := tmp_path / ("Game.exe" if WINDOWS else "Game.sh")).touch(0o755)
    for spelling in (tmp_path, tmp_path / "Game"):
        order = launch(spelling, ["/Game/Map"], engine_settings={"no_graphics": True})
        assert command_line(order, flags(order, 9)) == [
            *(str(launcher), "/Game/Map", "-ScholaPort=9", "-ScholaDisableScript"),
            *("-UNATTENDED", "-BENCHMARK", "-FPS=60", "-nullRHI"),
        ]


@pytest.mark.parametrize("copies", [1, 3])
def test_scholas_own_server_plays_cartpole(their_server, copies):
    """The server of one environment never resets by itself."""
    reports = play(their_server("CartPole-v1", copies), 40).reports
    assert (reports[0].spec.name, reports[0].ids) == ("Mine", list(range(copies)))
    assert len(np.unique(reports[0].observations[0], axis=0)) == copies
    ends = [each for each in reports if not each.deciding]
    assert sum(len(each.ids) for each in ends) >= 3 * copies
    for end in ends:  # pushed to the right, the pole falls to the left
        assert (end.observations[0][:, 2] < -0.2).all()
        assert (end.rewards == 1).all() and not end.truncated.any()


def test_scholas_own_server_truncates_pendulum(their_server):
    end, _ = play(their_server("Pendulum-v1", 2), 21).exchanges[-1].reports
    assert end.truncated.tolist() == [True, True]


def test_scholas_own_server_understands_every_kind_of_action(their_server):
    (echo,) = play(their_server("echo", 2), 2).exchanges[-1].reports
    assert [values[1].tolist() for values in echo.observations] == [
        *([17.5] * 4, [0, 0, 1], [1, 1], [0, 1, 0, 0, 1]),
    ]
