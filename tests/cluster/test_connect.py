"""A wrong --address is named before Ray is given it."""

import socket

import pytest

from playfleet.core.errors import PlayfleetError
from playfleet_cluster.runtime.connect import ClusterRay


@pytest.fixture(autouse=True)
def joined(monkeypatch):
    addresses = []
    monkeypatch.setattr("playfleet_cluster.runtime.connect.connect_quietly", addresses.append)
    return addresses


def test_a_head_is_joined_only_once_it_listens(joined):
    with socket.socket() as head:
        head.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{head.getsockname()[1]}"
        with pytest.raises(PlayfleetError, match=f"No Ray cluster answers at {address}"):
            ClusterRay(address, timeout=0).connect()
        head.listen()
        ClusterRay(address, timeout=0).connect()
    ClusterRay("auto", timeout=0).connect()
    assert joined == [address, "auto"]


def test_the_port_of_the_jobs_api_needs_its_scheme():
    with pytest.raises(PlayfleetError, match=r"--address http://127\.0\.0\.1:8265"):
        ClusterRay("127.0.0.1:8265", timeout=0).connect()
