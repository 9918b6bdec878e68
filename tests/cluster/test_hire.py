"""Waiting for an actor whose calls are plain futures. Time is counted in ticks, here quick ones."""

import asyncio
from concurrent.futures import Future
from types import SimpleNamespace

import pytest

from cluster import hire


def outcome_of_a_long_call(beats, silence):
    """The call ends after the last of these pulses."""
    result, beats = Future(), iter(beats)

    def pulse():
        answer = Future()
        answer.set_result(next(beats, -1))
        if answer.result() == -1 and not result.done():
            result.set_result("done")
        return SimpleNamespace(future=lambda: answer)

    method = SimpleNamespace(options=lambda **_: SimpleNamespace(remote=pulse))
    waiting = hire.Hire(SimpleNamespace(pulse=method), None, False, silence, "pulse")
    return asyncio.run(waiting.answer(SimpleNamespace(future=lambda: result), lambda: 0.05))


@pytest.mark.parametrize("silence", [0.03, 1000])
def test_a_call_may_take_any_time_only_while_it_gets_somewhere(silence, monkeypatch):
    monkeypatch.setattr(hire, "TICK_SECONDS", 0.001)
    assert outcome_of_a_long_call(range(30), silence) == "done"
    with pytest.raises(hire.ActorLost, match="made no progress"):
        outcome_of_a_long_call([7] * 30, silence)
