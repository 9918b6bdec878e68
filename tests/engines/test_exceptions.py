"""What becomes of an exception in another package's engine."""

import sys
from contextlib import closing
from types import SimpleNamespace

import numpy as np
import pytest

from playfleet.core import registry
from playfleet.core.engine import (
    BadMessage,
    EngineGone,
    EngineState,
    EngineStatus,
    Exchange,
    NeedsRestart,
    Reports,
)
from playfleet.core.errors import UsageError
from playfleet.core.incident import Kind
from playfleet.engines.notices import Notices
from playfleet.engines.process import GameProcess
from playfleet.engines.spaces import Box, Choices, Spaces
from playfleet.engines.stepping import Disconnected, SteppedEngine
from playfleet.engines.support import guard
from playfleet.engines.watch import Watch
from tests.engines.support import PATIENCE, Player, incident_of, play, wait_until

SPEC = Spaces("A", [Box("obs", (1,))], [Choices("action", (3,))]).spec


class Game:
    """Raises `error` in the method `place`, once it has sent `after` exchanges."""

    longest_pause = None

    def __init__(self, place=None, error=None, after=2, **fields):
        self.place, self.error, self.left, self.answers = place, error, after, []
        self.fields = {"rewards": np.zeros(1, np.float32), **fields}

    def meet(self, place):
        if place == self.place and self.left <= 0:
            raise self.error

    def receive(self):
        self.meet("receive")
        self.left -= 1
        return Exchange([Reports(SPEC, 0, [0], [np.zeros((1, 1), np.float32)], **self.fields)])

    def send(self, answer):
        self.meet("send")
        self.answers.append(answer)

    def close(self):
        self.meet("close")


class OwnEngine:
    """An Engine that uses none of our helpers."""

    def __init__(self, game):
        self.game, self.close = game, game.close

    def play(self, driver, seconds):
        while driver.observe(self.game.receive()):
            self.game.send(driver.act())

    def status(self):
        self.game.meet("status")
        return EngineStatus(EngineState.PLAYING)


@pytest.fixture
def plugged_in(launch, monkeypatch):
    def start(game, stepped=True, env_path="16", **blocks):
        def start_kind(given_launch):
            game.meet("start")
            watch = Watch(given_launch, None, "")
            watch.connected()
            return SteppedEngine(game, watch, Notices()) if stepped else OwnEngine(game)

        monkeypatch.setattr(registry, "load", lambda *_: SimpleNamespace(start=start_kind))
        fleet = {"engine": "theirs", "hang_timeout": 0.2}
        return guard.start_engine(launch(env_path, fleet_settings=fleet, **blocks))

    return start


both_kinds = pytest.mark.parametrize("stepped", [True, False])


@both_kinds
@pytest.mark.parametrize(
    ("place", "after", "kind"),
    [
        ("start", 0, Kind.ENGINE_START),
        ("receive", 0, Kind.ENGINE_START),
        ("receive", 2, Kind.ENGINE_CRASH),
        ("send", 2, Kind.ENGINE_CRASH),
    ],
)
@pytest.mark.parametrize(
    ("error", "words"),
    [(ValueError("two\nlines"), "ValueError: two lines"), (SystemExit(3), "SystemExit: 3")],
)
def test_it_is_an_incident_with_its_cause(plugged_in, stepped, place, after, kind, error, words):
    with pytest.raises(EngineGone) as gone:
        plugged_in(Game(place, error, after), stepped).play(Player(), PATIENCE)
    incident = gone.value.incident
    assert (incident.kind, incident.message) == (kind, f"Engine 0 raised {words}")
    assert b"in meet" in incident.evidence["output.txt"]


@both_kinds
def test_one_in_closing_is_an_incident_and_is_not_raised(plugged_in, stepped):
    engine = plugged_in(Game("close", OSError("disk full")), stepped)
    play(engine, 3)
    engine.close()
    message = guard.closing_incident(engine).message
    assert message == "Engine 0 failed to close: it raised OSError: disk full"


def test_one_in_status_ends_the_next_play(plugged_in):
    engine = plugged_in(Game("status", KeyError("pid"), 0), stepped=False)
    assert engine.status().state is EngineState.DOWN
    assert incident_of(engine).message == "Engine 0 raised KeyError: 'pid'"


def test_one_between_plays_is_met_by_the_next(plugged_in):
    game = Game("send", ValueError("too late"), after=2, allowed=np.array([[False, False, True]]))
    game.longest_pause = 0.05
    with closing(plugged_in(game)) as engine:
        wait_until(lambda: engine.status().state is EngineState.DOWN)
        assert incident_of(engine).message == "Engine 0 raised ValueError: too late"
    assert game.answers[0].actions[0].discrete.tolist() == [[2]]  # an idle action obeys the mask


@both_kinds
@pytest.mark.parametrize("place", ["start", "receive", "send"])
@pytest.mark.parametrize("error", [NeedsRestart("for a lesson"), UsageError("Correct the config.")])
def test_a_planned_restart_and_a_refusal_pass_untouched(plugged_in, stepped, place, error):
    with pytest.raises(type(error)) as raised:
        plugged_in(Game(place, error, after=0), stepped).play(Player(), PATIENCE)
    assert raised.value is error


@both_kinds
@pytest.mark.parametrize("call", ["observe", "act"])
@pytest.mark.parametrize("error", [ValueError("ours"), BadMessage("ours"), Disconnected()])
def test_the_drivers_own_is_no_incident(plugged_in, stepped, call, error):
    def fail(*_):
        raise error

    player = Player()
    setattr(player, call, fail)
    with pytest.raises(type(error)) as raised:
        plugged_in(Game(), stepped).play(player, PATIENCE)
    assert raised.value is error


def test_hanging_up_is_an_incident_unless_the_game_is_run_by_hand(plugged_in):
    make = lambda: Game("receive", Disconnected("the server has left"))  # noqa: E731
    incident = incident_of(plugged_in(make()))
    assert incident.kind == Kind.ENGINE_CRASH
    assert incident.message == "Engine 0 hung up after 2 exchanges: the server has left."
    assert incident_of(plugged_in(make(), env_path=None)) is None


def test_silence_is_a_hang_also_with_no_process_to_watch(plugged_in):
    engine = plugged_in(game := Game())
    player = play(engine, 2)
    game.receive = lambda: None
    incident = incident_of(engine, player)
    assert incident.kind == Kind.ENGINE_HANG and "sent nothing for 0.2 s" in incident.message


def test_the_exception_of_a_games_own_process_is_in_the_sentence(launch, tmp_path):
    process = GameProcess([sys.executable, "-c", "{}['door']"], tmp_path / "output.log", None)
    watch = Watch(launch("game"), process, "")
    watch.heard(Game().receive())
    process.exit_code(wait=PATIENCE)
    with pytest.raises(EngineGone, match=r"code 1 after 1 exchanges; .*KeyError: 'door'"):
        watch.check()
    watch.close()


def test_rewards_in_a_column_are_flattened_and_others_refused(plugged_in):
    (reports,) = play(plugged_in(Game(rewards=np.array([[2.5]]))), 1).reports
    assert reports.rewards.tolist() == [2.5]
    incident = incident_of(plugged_in(Game(rewards=[1, 2])))
    assert incident.kind == Kind.BAD_MESSAGE and "the reward [1, 2]" in incident.message
