"""A game that we did not launch, played by hand over gRPC."""

import pytest

from playfleet.core.engine import EngineState
from playfleet.core.incident import Kind
from playfleet.engines.unity import UNITY
from playfleet.engines.unity import engine as unity_engine
from playfleet.engines.unity.messages import RESET, Message
from tests.engines.support import (
    Editor,
    Player,
    agent,
    free_port,
    greeting,
    incident_of,
    play,
    step,
)

FIRST_STEP = step([agent(0)], actions={"continuous": 1})


@pytest.fixture
def port(monkeypatch):
    monkeypatch.setattr(UNITY, "editor_port", free_port())
    return UNITY.editor_port


def test_the_editor_is_awaited_and_never_timed_out(start, port):
    engine = start(env={"timeout_wait": 1}, fleet_settings={"hang_timeout": 0.2})
    engine.play(Player(), 1.3)
    assert engine.status().state == EngineState.AWAITED

    editor = Editor(port)
    assert editor.press_play().input.step.command == RESET
    reply = editor.send(FIRST_STEP)
    player = play(engine, 1)
    assert engine.status().state == EngineState.PLAYING
    for _ in range(5):
        engine.play(player, 0.1)
    assert reply.result().header.status == 200
    assert engine.status().state == EngineState.SILENT

    reply = editor.send(step([agent(0)]))
    play(engine, 1, player)
    assert engine.status().state == EngineState.PLAYING
    engine.close()
    assert reply.result().header.status == 400


def test_stop_is_no_incident_and_play_works_again(start, port):
    for _ in range(2):
        engine, editor = start(), Editor(port)
        editor.press_play()
        editor.send(Message(header={"status": 400})).result()
        assert incident_of(engine) is None
        engine.close()


def test_a_new_play_without_a_goodbye_goes_to_the_next_engine(start, port):
    engine, vanishing = start(seed=1), Editor(port)
    vanishing.press_play()
    _unanswered = vanishing.send(FIRST_STEP)
    player = play(engine, 1)
    vanishing.channel.close()

    editor = Editor(port)
    greeted = editor.send(greeting())
    assert incident_of(engine, player) is None
    engine.close()
    engine = start(seed=2)
    assert greeted.result().input.hello.seed == 2
    editor.send(Message(header={"status": 200})).result()
    _unanswered = editor.send(step([agent(0, [1, 2])], actions={"branches": [2]}))
    assert play(engine, 1).reports[0].spec.actions.branches == (2,)


def test_a_play_that_began_with_an_earlier_trainer_is_sent_away(start, port):
    engine = start()
    assert Editor(port).send(FIRST_STEP).result().header.status == 400
    engine.play(Player(), 0.01)
    assert engine.status().state == EngineState.AWAITED


@pytest.mark.parametrize(
    ("message", "words"),
    [
        (b"\xff\xff\xff", "sent 3 bytes that are no ML-Agents message."),
        (b"", "sent 0 bytes that are no ML-Agents message."),
        (bytes(5 << 20), "5,242,880 bytes, over the limit of 4,500,000"),
        (step([agent(0)]), "a behavior that it never described"),
    ],
    ids=["malformed", "empty", "oversized", "unannounced"],
)
def test_a_bad_message_is_an_incident(start, port, monkeypatch, message, words):
    monkeypatch.setattr(unity_engine, "MAX_MESSAGE_BYTES", 4_500_000)
    engine, editor = start(), Editor(port)
    editor.press_play()
    assert editor.send(message).result().header.status == 400
    incident = incident_of(engine)
    assert incident.kind == Kind.BAD_MESSAGE
    assert words in incident.message


def test_a_second_message_before_the_answer_is_an_incident(start, port):
    engine, editor = start(), Editor(port)
    editor.press_play()
    first = editor.send(FIRST_STEP)
    play(engine, 1)
    assert editor.send(FIRST_STEP).result().header.status == 400
    assert first.result().header.status == 400
    assert "before the last one was answered" in incident_of(engine).message
