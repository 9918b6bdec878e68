import json
from dataclasses import replace

import numpy as np
import pytest

from playfleet.core.errors import UsageError
from playfleet.core.fragment import End
from playfleet.engines import engine_kind
from playfleet.engines.unity import demonstrations
from playfleet.engines.unity.messages import Brain, DemoHeader, DemoRecord
from playfleet.learning.data.demonstrations import demonstrated_steps
from tests.engines.support import agent, floats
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
    assert steps.bootstrap_observations[0].ravel().tolist() == [12, 21]
    assert (steps.streams.tolist(), steps.timesteps.tolist()) == ([0, 0, 1], [0, 1, 0])
    assert steps.action_mask[:, 0].tolist() == [True, False, True]
    assert steps.bootstrap_action_mask.all()


unusable = pytest.mark.parametrize(
    ("data", "words"),
    [
        (b"", "no recording"),
        (recording([]), "no recording"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:0\n", "Git LFS"),
        (b"\x03\xff\xff\xff" * 20, "no Unity recording"),
        (recording(version=9), "of format 9"),
        (recording(count=2**30), "reads up to 2,097,152"),
        (recording(TWO_EPISODES[:1]), "no whole step"),
        (recording([(agent(0), 0), (agent(0), 3)]), "outside the branches"),
        (recording([(agent(0, [np.nan]), 0), (agent(0), 1)]), "NaN"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)


@unusable
def test_an_unusable_file_is_skipped_beside_a_good_one(tmp_path, caplog, data, words):
    (tmp_path / "bad.demo").write_bytes(data)
    (tmp_path / "good.demo").write_bytes(recording())
    (demonstration,) = read(str(tmp_path))
    assert (demonstration.source, len(demonstration.steps)) == (str(tmp_path / "good.demo"), 3)
    (warning,) = caplog.messages
    assert "bad.demo" in warning and words in warning


def walk(**odd):
    """Sees 0 to 4 and so takes four steps. `odd` replaces records, as in `r2=...`."""
    return recording([odd.get(f"r{n}", (agent(0, [n]), n % 3)) for n in range(5)])


@pytest.mark.parametrize(
    ("data", "seen", "successors", "words"),
    [
        (walk()[:-3], [0, 1, 2], [3], "after 4 of its 5 records"),
        (walk(r2=(agent(0, [2]), 3)), [0, 2, 3], [1, 4], "1 more are left out"),
        (walk(r2=(agent(0, [2]), -1)), [0, 2, 3], [1, 4], "1 more are left out"),
        (walk(r2=(agent(0, [2], reward=np.inf), 2)), [0, 2, 3], [1, 4], "1 more are left out"),
        (walk(r2=(agent(0, [np.nan]), 2)), [0, 3], [1, 4], "2 more are left out"),
        (walk(r2=(agent(0, [2, 2]), 2)), [0, 3], [1, 4], "2 more are left out"),
        (walk(r0=(agent(0, [0, 0]), 0)), [1, 2, 3], [4], "1 more are left out"),
        (walk(r2=(agent(0, [2], forbidden=b"\1\1\1"), 2)), [0, 1, 2, 3], [4], "whole branch"),
        (walk(r2=(agent(0, [2], forbidden=b"\1"), 2)), [0, 1, 2, 3], [4], "the 3 entries"),
        (walk().replace(b"\x3a\x01\x02", b"\x3a\x7f\x02"), [0, 3], [1, 4], "2 more are left"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_odd_file_gives_its_good_steps(tmp_path, caplog, data, seen, successors, words):
    (tmp_path / "odd.demo").write_bytes(data)
    steps = read(str(tmp_path / "odd.demo"))[0].steps
    assert steps.observations[0].ravel().tolist() == seen
    assert steps.discrete.ravel().tolist() == [(n + 1) % 3 for n in seen]
    assert steps.bootstrap_observations[0].ravel().tolist() == successors
    assert steps.action_mask.all()
    (warning,) = caplog.messages
    assert "odd.demo" in warning and words in warning


@pytest.mark.parametrize("odd", [[np.nan], [], [0.5, 0.5]])
def test_an_odd_continuous_action_costs_one_step(tmp_path, odd):
    records = [(agent(0, [n]), odd if n == 2 else [n / 4]) for n in range(4)]
    (tmp_path / "odd.demo").write_bytes(recording(records, actions={"continuous": 1}))
    assert read(str(tmp_path))[0].steps.continuous.ravel().tolist() == [0.25, 0.75]


@pytest.mark.parametrize(("package", "order"), [("3.0.0", (1, 2, 0)), ("4.1.0", (0, 1, 2))])
def test_float_images_are_read_in_the_order_of_the_games_package(tmp_path, package, order):
    image = np.arange(12).reshape(2, 2, 3)
    grid = floats(image.transpose(order), properties=(1, 2, 2)) | {"shape": image.shape}
    (tmp_path / "a.demo").write_bytes(recording([(agent(0, observations=[grid]), 1)] * 2))
    (demonstration,) = read(str(tmp_path))
    steps = demonstrated_steps(replace(demonstration.spec, plugin=package), [demonstration])
    assert steps.observations[0].tolist() == [image.tolist()] * 2


@unusable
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
