import json

import numpy as np
import pytest

from playfleet.core.errors import UsageError
from playfleet.core.fragment import End
from playfleet.engines import engine_kind
from playfleet.engines.unity import demonstrations
from playfleet.engines.unity.messages import Brain, DemoHeader, DemoRecord
from tests.engines.support import agent
from tests.shared import shared

read = engine_kind("unity").read_demonstrations

# The action in a record is the one that led to it.
TWO_EPISODES = [
    (agent(0, [10]), 0),
    (agent(0, [11], reward=1, forbidden=b"\1\0\0"), 1),
    (agent(0, [12], reward=2, done=True, forbidden=b"\1\0\0"), 2),
    (agent(0, [20]), 0),
    (agent(0, [21], reward=3), 1),
]


def recording(records=TWO_EPISODES, count=None, version=1, actions=None):
    def delimited(message):
        return bytes([message.ByteSize()]) + message.SerializeToString()

    header = DemoHeader(version=version, records=len(records) if count is None else count)
    parts = [Brain(key="A?team=0", actions=actions or {"branches": [3]})]
    for seen, chosen in records:
        action = {"continuous": chosen} if actions else {"discrete": [chosen]}
        parts.append(DemoRecord(agent=seen, action=action))
    return delimited(header).ljust(33, b"\0") + b"".join(map(delimited, parts))


@pytest.mark.parametrize(
    "data",
    [recording() + b"\x08\x01\x18\x05", recording(count=0) + b"\x20cut"],
    ids=["closed", "open"],
)
def test_each_observation_is_paired_with_the_action_taken_from_it(tmp_path, data):
    (tmp_path / "My Play.DEMO").write_bytes(data)
    (tmp_path / "My Play.demo.meta").write_text("fileFormatVersion: 2")
    (demonstration,) = read(str(tmp_path))
    steps = demonstration.steps
    assert steps.observations[0].ravel().tolist() == [10, 11, 20]
    assert steps.discrete.ravel().tolist() == [1, 2, 1]
    assert steps.rewards.tolist() == [1, 2, 3]
    assert steps.ends.tolist() == [End.NONE, End.TERMINATED, End.OPEN]
    assert steps.successors[0].ravel().tolist() == [12, 21]
    assert (steps.streams.tolist(), steps.ages.tolist()) == ([0, 0, 1], [0, 1, 0])
    assert steps.allowed[:, 0].tolist() == [True, False, True]
    assert steps.successor_allowed.all()


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (b"", "no recording"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:0\n", "Git LFS"),
        (b"\x03\xff\xff\xff" * 20, "no Unity recording"),
        (recording()[:-3], "only 4 of its 5 records"),
        (recording(version=9), "of format 9"),
        (recording(count=2**30), "reads up to 2,097,152"),
        (recording(TWO_EPISODES[:1]), "no whole step"),
        (recording([(agent(0), 0), (agent(0), 3)]), "outside the branches"),
        (recording([(agent(0, [np.nan]), 0), (agent(0), 1)]), "NaN"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_faulty_file_is_named(tmp_path, data, words):
    (tmp_path / "bad.demo").write_bytes(data)
    with pytest.raises(UsageError, match=rf"bad\.demo holds .*{words}"):
        read(str(tmp_path / "bad.demo"))


def test_a_wrong_path_is_named(tmp_path):
    with pytest.raises(UsageError, match=r"holds no \.demo file"):
        read(str(tmp_path))
    with pytest.raises(UsageError, match=r"absent\.demo cannot be read"):
        read(str(tmp_path / "absent.demo"))


@pytest.mark.parametrize(
    "name", ["ant-continuous", "discrete-png-hwc", "hybrid-png-chw", "pushbutton-vector"]
)
def test_real_recordings(name):
    path = shared(f"corpus/unity-demos/{name}.demo")
    expected = json.loads(path.with_suffix(".expected.json").read_text())
    behavior, records = demonstrations.read_records(path.read_bytes())
    agents = [record.agent for record in records]

    assert behavior.key == expected["brain_name"]
    assert behavior.spec.actions.continuous == expected["continuous_size"]
    assert list(behavior.spec.actions.branches) == expected["discrete_branches"]
    assert len(agents) == expected["records"]
    assert sum(a.done for a in agents) == expected["done_records"]
    assert sum(a.truncated for a in agents) == expected["max_step_records"]
    assert sum(bool(a.forbidden) for a in agents) == expected["records_with_action_mask"]
    assert len({a.id for a in agents}) == expected["distinct_agent_ids"]
    assert sum(a.reward for a in agents) == pytest.approx(expected["reward_sum"])
    sums = [
        sum(sum(getattr(r.action, f)) for r in records) for f in ("old", "continuous", "discrete")
    ]
    assert sums == pytest.approx(list(expected["action_sums"].values()))
    for values, sensor in zip(behavior.observations(agents), expected["observations"], strict=True):
        values = values / (255 if values.dtype == np.uint8 else 1)
        assert values.sum(dtype=float) == pytest.approx(sensor["sum_all_records"], rel=1e-5)
        if means := sensor.get("first_record_channel_means"):
            assert values[0].mean(axis=(1, 2)) == pytest.approx(means, rel=1e-5)

    (demonstration,) = read(str(path))
    without_action = name == "discrete-png-hwc"  # its last record has none
    unpaired = 1 + sum(a.done for a in agents[:-1]) + without_action
    assert len(demonstration.steps) == len(agents) - unpaired
