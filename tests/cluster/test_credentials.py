"""Where credentials go, and where they do not."""

import pickle
import socket
from dataclasses import replace
from multiprocessing import AuthenticationError

import pytest

from playfleet.settings import credentials
from playfleet.settings.loading import dump
from playfleet.settings.schema import RunSettings
from playfleet_cluster.cli.options import settings_for
from playfleet_cluster.cli.parser import parse
from playfleet_cluster.sweeps.handover import serve_value

URI = "s3://me:hush@bucket/{}?region=x"


@pytest.fixture
def settings():
    return RunSettings.model_validate(
        {
            "env_settings": {"env_path": URI.format("game.zip")},
            "checkpoint_settings": {"results_dir": URI.format("r"), "initialize_from": URI},
            "behaviors": {"v1.2": {"init_path": "abfs://box@account/a.pt?sv=1&sig=hush"}},
            "default_settings": {"init_path": URI.format("b.pt")},
        }
    )


def test_neither_actors_nor_files_get_them(settings):
    sent = credentials.for_actors(settings)
    assert b"hush" not in pickle.dumps(sent) + dump(settings).encode()
    assert sent.checkpoint_settings.results_dir == "s3://bucket/r?region=x"
    assert sent.model_dump_json(exclude_unset=True) == settings.model_dump_json(exclude_unset=True)
    assert settings.env_settings.env_path == URI.format("game.zip")


def test_flags_give_them_back_to_a_config_file(settings, tmp_path):
    (config := tmp_path / "config.yaml").write_text(dump(settings))
    flags = credentials.as_flags(settings)
    read = settings_for(parse(["train", str(config), *flags])).settings
    assert len(flags) == 5
    assert read.model_dump() == settings.model_dump()


def test_a_ticket_holds_no_value_and_is_needed_to_get_it():
    with serve_value({"KEY": "hush"}) as ticket:
        assert b"hush" not in pickle.dumps(ticket)
        with pytest.raises(AuthenticationError):
            replace(ticket, key=b"wrong").redeem()
        with socket.create_connection(("127.0.0.1", ticket.port)):  # which stays silent
            assert ticket.redeem() == ticket.redeem() == {"KEY": "hush"}
    with pytest.raises(ConnectionRefusedError):
        ticket.redeem()
