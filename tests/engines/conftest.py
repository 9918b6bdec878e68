import sys

import pytest

from playfleet.engines import engine_kind
from playfleet.engines.launch import Launch
from playfleet.settings.schema import RunSettings
from tests.shared import standin as standin_file


@pytest.fixture
def launch(tmp_path):
    """Makes a Launch whose logs go to the test's folder."""

    def make(path=None, args=(), *, index=0, seed=7, parameters=None, env=None, **blocks):
        env_settings = {"env_path": path and str(path), "env_args": list(map(str, args))}
        settings = RunSettings.model_validate(
            {"env_settings": env_settings | (env or {}), **blocks}
        )
        return Launch(settings, index, seed, tmp_path / "run logs", parameters or {})

    return make


@pytest.fixture
def start(launch):
    """Starts a Unity engine, which is closed after the test."""
    engines = []

    def make(*args, **options):
        engines.append(engine_kind("unity").start(launch(*args, **options)))
        return engines[-1]

    yield make
    for engine in engines:
        engine.close()


@pytest.fixture
def standin_path(monkeypatch):
    monkeypatch.setenv("STANDIN_PYTHON", sys.executable)
    return standin_file("player.x86_64")


@pytest.fixture
def standin(start, standin_path, tmp_path):
    """Starts the stand-in player, with its ledger in the test's folder."""

    def make(arguments="", **options):
        return start(standin_path, [*arguments.split(), "--ledger", tmp_path / "ledger"], **options)

    return make
