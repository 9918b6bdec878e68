"""Real users' files, against what mlagents-learn 1.1.0 made of them."""

import json

import pytest

from playfleet.core.errors import UsageError
from playfleet.settings.loading import changes, dump, load
from tests.shared import shared


def test_accepted_configs_resolve_as_in_mlagents(check):
    expected_files = sorted(shared("corpus/unity-configs").glob("*.resolved.json"))
    assert expected_files
    for path in expected_files:
        resolved = check(path.with_name(path.name.replace(".resolved.json", ".yaml")))
        del resolved["fleet_settings"], resolved["checkpoint_settings"]["auto_resume"]
        assert resolved == json.loads(path.read_bytes()), path.name


def test_all_others_load_too_and_every_dump_loads_the_same(loaded):
    paths = sorted(shared("corpus/unity-configs").glob("*.yaml"))
    assert paths
    for path in paths:
        if "offline-bc" in path.name:
            with pytest.raises(UsageError, match="'offline_bc' no longer exists"):
                load(path)
            continue
        before = load(path).settings.model_dump(mode="json")
        after = loaded(dump(load(path).settings)).settings.model_dump(mode="json")
        assert changes(before, after) == [], path.name
