"""Waiting for an actor whose calls are plain futures. Time is counted in polls, here quick ones."""

import asyncio
import itertools
import socket
from concurrent.futures import Future, ThreadPoolExecutor
from types import SimpleNamespace

import grpc
import pytest

from playfleet_cluster.runtime import actor
from playfleet_cluster.runtime.placement import serves_grpc


def node(lives):
    """`lives` gives None for a question that is never answered."""

    async def answers():
        return await asyncio.Future() if (answer := lives()) is None else answer

    return actor.RemoteNode("host", 10 / 512, answers)


def outcome_of_a_long_call(beats, silence):
    """The call ends after the last of these heartbeats."""
    result, beats = Future(), iter(beats)

    def heartbeat():
        answer = Future()
        answer.set_result(next(beats, -1))
        if answer.result() == -1 and not result.done():
            result.set_result("done")
        return SimpleNamespace(future=lambda: answer)

    method = SimpleNamespace(options=lambda **_: SimpleNamespace(remote=heartbeat))
    waiting = actor.MonitoredActor(
        SimpleNamespace(heartbeat=method), None, node(lambda: True), silence, "heartbeat"
    )
    return asyncio.run(waiting.wait(SimpleNamespace(future=lambda: result), lambda: 0.05))


@pytest.mark.parametrize("silence", [0.03, 1000])
def test_a_call_may_take_any_time_only_while_it_gets_somewhere(silence, monkeypatch):
    monkeypatch.setattr(actor, "POLL_SECONDS", 0.001)
    assert outcome_of_a_long_call(range(30), silence) == "done"
    with pytest.raises(actor.ActorLost, match="made no progress"):
        outcome_of_a_long_call([7] * 30, silence)


def loss_of_a_silent_actor(far):
    """Its kind, and after how many polls. The node has 10 of them, and the actor 140."""
    never = SimpleNamespace(future=Future)
    method = SimpleNamespace(options=lambda **_: SimpleNamespace(remote=lambda: never))
    waiting = actor.MonitoredActor(
        SimpleNamespace(heartbeat=method), None, far, 140 / 512, "heartbeat"
    )
    with pytest.raises(actor.Unreachable) as lost:
        asyncio.run(waiting.wait(never, lambda: 1))
    return lost.type, round(float(str(lost.value).split()[4]) * 512)


@pytest.mark.parametrize("silence", [False, None], ids=["refused", "unanswered"])
def test_a_silent_actor_has_the_hang_timeout_only_while_its_node_answers(silence, monkeypatch):
    monkeypatch.setattr(actor, "POLL_SECONDS", 1 / 512)
    assert loss_of_a_silent_actor(node(lambda: True)) == (actor.Unreachable, 140)
    assert loss_of_a_silent_actor(node(lambda: silence)) == (actor.NodeLost, 10)
    answers = itertools.chain([True] * 4, itertools.repeat(silence))  # at polls 5, 10, 15 and 20
    assert loss_of_a_silent_actor(node(answers.__next__)) == (actor.NodeLost, 30)


def test_a_node_is_alive_only_if_a_process_answers_on_its_port():
    def ask(port, seconds):
        return asyncio.run(asyncio.wait_for(serves_grpc("127.0.0.1", port), seconds))

    server = grpc.server(ThreadPoolExecutor(1))
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    try:
        assert ask(port, 30)
    finally:
        server.stop(None).wait()
    assert not ask(port, 30)
    with socket.create_server(("127.0.0.1", 0)) as frozen, pytest.raises(asyncio.TimeoutError):
        ask(frozen.getsockname()[1], 0.3)
