"""What a real autoscaler cannot be made to do. The rest is in `deploy/test_autoscaling.py`."""

import asyncio
from contextlib import nullcontext

import pytest
from ray.core.generated.autoscaler_pb2 import GetClusterStatusReply

from playfleet.core.errors import PlayfleetError
from playfleet.settings.schema import RunSettings
from playfleet_cluster.runtime import capacity, compat


@pytest.fixture
def room(monkeypatch):
    """Asks a cluster of these nodes, whose autoscaler never says a word."""

    def ask(*machines):
        monkeypatch.setattr(capacity, "_machines", lambda: list(machines))
        given = {"fleet_settings": {"address": "auto"}, "env_settings": {"timeout_wait": 1}}
        return asyncio.run(capacity.wait_for_resources(RunSettings.model_validate(given)))

    monkeypatch.setattr(capacity, "ANSWER_SECONDS", capacity.POLL_SECONDS)
    monkeypatch.setattr(capacity, "_autoscaler_answers", lambda: True)
    monkeypatch.setattr(capacity, "_demand", lambda needs: nullcontext("id"))
    monkeypatch.setattr(compat, "autoscaler_status", GetClusterStatusReply)
    return ask


def test_a_silent_autoscaler_leaves_the_learner_on_the_cpus_that_are_there(room, caplog):
    assert not room({"CPU": 4}).learner.get("GPU")
    assert "has started no node" in caplog.text


def test_a_silent_autoscaler_is_waited_for_once_and_then_the_shortfall_is_named(room, caplog):
    with pytest.raises(PlayfleetError, match="needs a node with"):
        room({"memory": 1})
    assert caplog.text.count("has started no node") == 1
