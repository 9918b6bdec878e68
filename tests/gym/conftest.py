import sys
from contextlib import ExitStack, closing
from types import SimpleNamespace

import pytest

from playfleet.engines import engine_kind
from playfleet.engines.launch import Launch
from playfleet.settings.schema import RunSettings


@pytest.fixture
def start(tmp_path):
    def make(reference, *arguments, copies=1, parameters=None, watched=False, **blocks):
        env = {"env_path": reference, "env_args": list(arguments), "num_areas": copies}
        settings = RunSettings.model_validate({"env_settings": env, **blocks})
        launch = Launch(settings, 0, 5, tmp_path, parameters or {}, watched)
        return closing(engine_kind("gym").start(launch))

    return make


@pytest.fixture
def engine_of(start, monkeypatch):
    """Starts an engine, in this process, whose factory is any function."""
    with ExitStack() as stack:

        def make(factory, fleet=None, **options):
            monkeypatch.setitem(sys.modules, "made", SimpleNamespace(Game=factory))
            fleet = {"in_process": True, **(fleet or {})}
            return stack.enter_context(start("made:Game", fleet_settings=fleet, **options))

        yield make
