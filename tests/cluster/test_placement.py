"""When an actor that is still starting is asked for again. Ray is imitated."""

import asyncio
from types import SimpleNamespace
from unittest import mock

import pytest

from playfleet.settings.schema import RunSettings
from playfleet_cluster.runtime import placement


@pytest.mark.parametrize(
    ("before", "after", "is_alive", "asks_again"),
    [
        ([], ["host"], True, True),  # Ray has not noticed the loss, and may have sent it there
        (["host"], [], True, True),  # the host is back, and may have the only room
        (["host"], [], False, False),
    ],
)
def test_a_starting_actor_is_given_up_only_if_the_choice_of_nodes_has_changed(
    before, after, is_alive, asks_again, monkeypatch
):
    ray = mock.Mock(nodes=lambda: [{"NodeID": "host", "Alive": is_alive}])
    monkeypatch.setattr(placement, "ray", ray)
    monkeypatch.setattr(placement, "POLL_SECONDS", 0.001)

    async def location():
        placer = placement.ActorPlacer(RunSettings(), pytest.fail)
        placed, polls = asyncio.get_running_loop().create_future(), []

        def excluded_nodes():
            polls.append(after)
            if len(polls) == 3:
                placed.set_result("elsewhere")
            return after

        monkeypatch.setattr(placement, "as_future", lambda _reference: placed)
        placer._excluded_nodes = excluded_nodes
        spec = SimpleNamespace(description="An engine", resources={"CPU": 1})
        return await placer._wait_until_placed(mock.Mock(), spec, before)

    assert asyncio.run(location()) == (None if asks_again else "elsewhere")
