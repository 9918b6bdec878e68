import pytest

from tests.fleet.harness import Fleet


@pytest.fixture
def fleet(tmp_path):
    folder = tmp_path / "my gamé"
    folder.mkdir()
    fleet = Fleet(folder)
    yield fleet
    fleet.close()
