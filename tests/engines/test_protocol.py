"""Odd and faulty messages, with no process and no socket."""

import struct
from uuid import UUID

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from playfleet.core.engine import Actions, Aggregation, Answer, BadMessage, Sampler, Statistic
from playfleet.core.errors import PlayfleetError
from playfleet.core.specs import ActionSpec
from playfleet.engines.notices import Notices
from playfleet.engines.unity import messages
from playfleet.engines.unity.actions import ActionWriter
from playfleet.engines.unity.messages import Message
from playfleet.engines.unity.protocol import UnityProtocol
from tests.engines.support import agent, floats, greeting, step
from tests.engines.test_sensors import PIXELS, compressed, pngs

ONE = {"continuous": 1}
STATISTICS = UUID("a1d8f7b7-cec8-50f9-b78b-d3e165a78520")
REMARKS = UUID("7c1f3a52-9b0e-4d68-a1c4-52e8d7b6f903")


@pytest.fixture
def notices():
    return Notices()


@pytest.fixture
def greeted(launch, notices):
    def make(api="1.5.0", package="3.0.0", **options):
        protocol = UnityProtocol(launch(**options), notices)
        protocol.greet(greeting(api, package).output.hello)
        return protocol

    return make


def frame(channel, message):
    return channel.bytes_le + struct.pack("<i", len(message)) + message


def sent_actions(protocol, *values):
    actions = Actions(np.float32(values).reshape(-1, 1), np.zeros((len(values), 0), np.int64))
    reply = Message.FromString(protocol.write(Answer([actions] if values else [])))
    assert reply.input.HasField("step")
    lists = [messages.Actions.FromString(entry.value) for entry in reply.input.step.behaviors]
    return [action.continuous[0] for each in lists for action in each.actions]


def test_an_end_comes_before_the_same_agents_next_request(greeted):
    protocol = greeted()
    records = [agent(1, [1]), agent(0, [2], done=True, truncated=True, reward=3), agent(0, [4])]
    ended, deciding = protocol.read(step(records, "My Agent?team=2", ONE).output).reports
    assert (ended.spec.name, ended.team, ended.ids, deciding.ids) == ("My Agent", 2, [0], [1, 0])
    assert (ended.truncated.tolist(), ended.rewards.tolist()) == ([True], [3])
    assert deciding.observations[0].tolist() == [[1], [4]]
    assert sent_actions(protocol, 0.25, 0.5) == [0.25, 0.5]


def test_a_request_overtaken_by_its_end_keeps_its_slot_and_its_reward(greeted):
    protocol = greeted()
    records = [agent(0, reward=1), agent(1), agent(0, [9], done=True, reward=2)]
    ended, deciding = protocol.read(step(records, actions=ONE).output).reports
    assert (ended.ids, ended.rewards.tolist(), deciding.ids) == ([0], [3], [1])
    assert ended.observations[0].tolist() == [[9]]
    assert sent_actions(protocol, 0.5) == [0, 0.5]

    records = [agent(1, done=True, reward=5), agent(1), agent(1, done=True, reward=7)]
    (ended,) = protocol.read(step(records).output).reports
    assert ended.rewards.tolist() == [5]
    assert sent_actions(protocol) == [0]


def test_ends_alone_and_empty_lists_get_an_empty_step(greeted):
    protocol = greeted()
    assert protocol.read(step([], "Late?team=0").output).reports == []
    protocol.read(step([agent(0, done=True)], actions=ONE).output)
    assert sent_actions(protocol) == []


def test_ragged_masks_and_groups(greeted):
    records = [agent(0), agent(1, forbidden=bytes([1, 0, 0, 0, 1]), group=4, group_reward=2)]
    (reports,) = greeted().read(step(records, actions={"branches": [3, 2]}).output).reports
    assert reports.allowed.astype(int).tolist() == [[1, 1, 1, 1, 1], [0, 1, 1, 1, 0]]
    assert (reports.groups.tolist(), reports.group_rewards.tolist()) == ([0, 4], [0, 2])


@pytest.mark.parametrize(
    ("forbidden", "allowed", "words"),
    [
        ([1, 1, 1, 0, 1], [1, 1, 1, 1, 0], "forbids a whole branch"),
        ([0, 1, 0, 1, 1], [1, 0, 1, 1, 1], "forbids a whole branch"),
        ([1, 0], [1, 1, 1, 1, 1], "does not have the 5 entries"),
    ],
)
def test_an_odd_mask_is_opened_and_told_once(greeted, notices, forbidden, allowed, words):
    protocol = greeted()
    records = [agent(0, forbidden=bytes(forbidden)), agent(1, forbidden=bytes([1, 0, 0, 0, 1]))]
    for _ in range(3):
        (reports,) = protocol.read(step(records, actions={"branches": [3, 2]}).output).reports
        assert reports.allowed.astype(int).tolist() == [allowed, [0, 1, 1, 1, 0]]
    (notice,) = notices.take()
    assert words in notice


def test_sensors_beyond_the_first_agents_are_ignored(greeted, notices):
    records = [agent(0, [1]), agent(1, observations=[floats([2]), floats([3, 4])])]
    (reports,) = greeted().read(step(records, actions=ONE).output).reports
    assert [values.tolist() for values in reports.observations] == [[[1], [2]]]
    assert "more sensors" in notices.take()[0]


def test_teams_may_compress_their_images_differently(greeted):
    protocol, image = greeted(package="4.1.0"), PIXELS[:3]
    sent = [compressed(3, pngs(image)), floats(image / np.float32(255))]
    for team, camera in enumerate(sent):
        message = step([agent(0, observations=[camera])], f"A?team={team}", ONE)
        (reports,) = protocol.read(message.output).reports
        assert reports.observations[0].tolist() == [image.tolist()]


ENTITIES, GRID = floats(np.ones((2, 3)), properties=(4, 1)), floats(np.ones((2, 5, 5)))


@pytest.mark.parametrize(
    ("package", "sensors", "words"),
    [
        ("1.9.1-preview", [ENTITIES], None),
        ("1.9.1-preview", [ENTITIES, GRID], "a BufferSensor and images. Its models are written"),
        ("2.0.1", [ENTITIES, GRID], None),
        ("4.0.0", [GRID], "A later checkout with that number"),
        ("4.0.0", [floats(np.ones((1, 5, 5)))], None),
        ("3.0.0", [GRID], None),
    ],
)
def test_the_package_is_kept_and_its_limits_are_told(greeted, notices, package, sensors, words):
    message = step([agent(0, observations=sensors)], actions=ONE)
    (reports,) = greeted(package=package).read(message.output).reports
    assert reports.spec.plugin == package
    assert [words in notice for notice in notices.take()] == [True] * bool(words)


@pytest.mark.parametrize(
    ("message", "words"),
    [
        (step([agent(0, [1, 2])]), r"sensor 0 of 'A' with shape \[1\], and later with shape \[2\]"),
        (step([agent(0), agent(1, [1, 2])]), "but 2 values for one agent"),
        (step([agent(0, observations=[])]), "with 0 sensors, where the first had 1"),
        (step([agent(0), agent(0)]), "two requests"),
        (step([agent(0), agent(0), agent(0, done=True)]), "two requests"),
        (step([agent(0)], actions=ONE), "a second time, with other actions"),
        (step([agent(0)], "A?team=1", ONE), "give teams that differ their own behavior names"),
        (step([agent(0)], "B?team=x", ONE), "team is no number"),
        (step([agent(0)], "B", {}), "give it an action"),
        (step([agent(0)], "B", {"branches": [2, 0]}), "no empty branch"),
        (step([agent(0)], "B", {"branches": [2**30]}), "over 1,048,576 actions"),
        (step([agent(0)], "B" * 2000, ONE), "over the limit of 1024 characters"),
        (step([agent(0, observations=[{"shape": [2**30]}])], "B", ONE), "outside the limit"),
        (step([agent(0, observations=[{"shape": [-1]}])], "B", ONE), "outside the limit"),
        (step([agent(0, [[1.0]])], "B", ONE), "no vector, entity list"),
        (step([], side_channel=b"short"), "ends in the middle"),
        (step([], side_channel=frame(REMARKS, b"cut")[:-1]), "ends in the middle"),
        (step([], side_channel=frame(STATISTICS, b"\xff" * 12)), "statistic that cannot be read"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_faulty_messages_are_named(greeted, message, words):
    protocol = greeted()
    protocol.read(step([agent(0)], actions={"branches": [2]}).output)
    with pytest.raises(BadMessage, match=words):
        protocol.read(message.output)


@pytest.mark.parametrize("api", ["0.15.0", "2.0.0", "API-13"])
def test_other_major_versions_are_refused(greeted, api):
    with pytest.raises(BadMessage, match=f"API '{api}'"):
        greeted(api)


@settings(derandomize=True, max_examples=60, deadline=None, database=None)
@given(
    continuous=st.sampled_from([0, 1, 31, 32, 5000]),
    branches=st.lists(st.sampled_from([1, 2, 128, 129, 70_000]), max_size=4),
    agents=st.integers(1, 4),
    old_fields=st.booleans(),
)
def test_the_table_of_actions_reads_as_protobuf_would_write_it(
    continuous, branches, agents, old_fields
):
    random = np.random.default_rng(0)
    values = random.uniform(-1, 1, (agents, continuous)).astype(np.float32)
    choices = random.integers(0, np.array(branches, int), (agents, len(branches)))
    choices[0] = np.array(branches) - 1
    plain = messages.Actions()
    for row, chosen in zip(values.tolist(), choices.tolist(), strict=True):
        fields = {"old": row + chosen} if old_fields else {"continuous": row, "discrete": chosen}
        plain.actions.add(**fields)
    writer = ActionWriter(ActionSpec(continuous, tuple(branches)), old_fields)
    assert messages.Actions.FromString(writer.encode(Actions(values, choices))) == plain


def test_the_time_scale_frame_has_unitys_bytes(greeted):
    expected = bytes.fromhex("2c3451e9 7e4f ea11 b238784f4387d1f7 08000000 02000000 0000a041")
    assert expected in greeted().begin()


def test_an_old_player_gets_constants_and_the_user_a_notice(greeted, notices):
    parameters = {"mass": Sampler("uniform", (1, 2), 0), "size": 1.0}
    first = greeted("1.0.0", "1.0.8", parameters=parameters).begin()
    assert (b"size" in first, b"mass" in first) == (True, False)
    (sampler,) = notices.take()
    assert "own values for mass" in sampler


def test_statistics_are_read_and_an_unknown_channel_is_told_once(greeted, notices):
    protocol = greeted()
    data = frame(REMARKS, b"hi") + frame(STATISTICS, struct.pack("<i3sfi", 3, b"a/b", 1.5, 2))
    for _ in range(2):
        exchange = protocol.read(step([], side_channel=data).output)
        assert exchange.statistics == [Statistic("a/b", 1.5, Aggregation.SUM)]
    (notice,) = notices.take()
    assert str(REMARKS) in notice


@pytest.mark.parametrize("moving", [False, True])
def test_a_camera_that_never_changes_is_pointed_out(greeted, notices, moving):
    protocol = greeted()
    for tick in range(150):
        camera = floats(np.full((1, 2, 2), moving and tick == 50), name="Eye")
        protocol.read(step([agent(0, observations=[floats([0]), camera])], actions=ONE).output)
    told = notices.take()
    assert len(told) == (not moving)
    assert all("sensor 1 ('Eye')" in notice and "--no-graphics" in notice for notice in told)


def test_the_example_side_channel(greeted, notices, request, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    example = f"{request.config.rootpath / 'examples/side_channel.py'}:Remarks"
    for _life in range(2):
        protocol = greeted(index=4, fleet_settings={"side_channels": [example]})
        assert frame(REMARKS, b"\7\0\0\0level 1") in protocol.begin()
        protocol.read(step([], side_channel=frame(REMARKS, b"\4\0\0\0ouch")).output)
        assert REMARKS.bytes_le not in protocol.write(Answer([]))
    assert (tmp_path / "remarks-4.txt").read_text() == "ouch\nouch\n"
    assert notices.take() == []

    with pytest.raises(PlayfleetError, match="same channel_id"):
        greeted(fleet_settings={"side_channels": [example, example]})


def test_a_users_exception_names_their_class(greeted, tmp_path):
    source = tmp_path / "my channel.py"
    source.write_text(
        f"class Mine:\n channel_id = '{REMARKS}'\n def __init__(self, engine): pass\n"
        " def receive(self, message): 1 / 0\n"
    )
    protocol = greeted(fleet_settings={"side_channels": [f"{source}:Mine"]})
    with pytest.raises(PlayfleetError, match=r"channel\.py:Mine failed with ZeroDivisionError"):
        protocol.read(step([], side_channel=frame(REMARKS, b"")).output)
