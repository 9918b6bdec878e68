import pytest

import playfleet  # noqa: F401  (first, so that onnxruntime's telemetry is off in every test)


@pytest.fixture(autouse=True)
def _own_cache(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("PLAYFLEET_CACHE", str(tmp_path_factory.getbasetemp() / "cache"))
