"""Action masks, wherever a game puts them and in whatever form."""

from functools import partial

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv, VectorEnv
from gymnasium.wrappers import FrameStackObservation, TimeLimit
from gymnasium.wrappers.vector import DictInfoToList

from playfleet.core.incident import Kind
from tests.engines.support import incident_of, play

PLACE = spaces.Box(0, 9, (1,))
NESTED = spaces.Dict(
    {
        "aim": spaces.Box(-1, 1, (2,)),
        "keys": spaces.Tuple([spaces.Discrete(2, start=5), spaces.MultiBinary(1)]),
        "move": spaces.MultiDiscrete([2, 3]),
    }
)


def bits(text):
    return np.int8([int(digit) for digit in text])


def shown(reports):
    return ["".join(str(int(each)) for each in row) for row in reports.allowed]


class Fixed(gymnasium.Env):
    observation_space = PLACE

    def __init__(self, action_space, mask):
        self.action_space, self.mask = action_space, mask

    def reset(self, seed=None, options=None):
        return np.zeros(1, np.float32), {"action_mask": self.mask}

    def step(self, action):
        assert self.action_space.contains(action)
        return np.zeros(1, np.float32), 0.0, False, False, {"action_mask": self.mask}


FORMS = [
    (spaces.Discrete(3, start=-1), bits("010"), "010"),
    (spaces.Discrete(3), [True, True, False], "110"),
    (spaces.MultiDiscrete([2, 3]), bits("10011"), "10011"),
    (spaces.MultiDiscrete([2, 3], start=[4, -1]), (bits("10"), bits("011")), "10011"),
    (spaces.MultiDiscrete([2, 2]), np.int8([[1, 0], [0, 1]]), "1001"),
    (spaces.MultiDiscrete([[2, 3], [1, 2]]), ((bits("01"), None), ([1], bits("10"))), "01111110"),
    (spaces.MultiBinary(3), bits("012"), "100111"),  # off, on and free, as sample() has it
    (spaces.MultiBinary(2), bits("1011"), "1011"),  # as sb3-contrib has it
    (spaces.MultiBinary(2), np.array([False, True]), "1011"),
    (spaces.MultiBinary([2, 1]), np.int8([[2], [0]]), "1110"),
    (NESTED, {"aim": None, "keys": (bits("10"), bits("1")), "move": bits("01110")}, "100101110"),
    (NESTED, {"move": (bits("01"), bits("110"))}, "111101110"),
    (NESTED, bits("100101110"), "100101110"),
]


@pytest.mark.parametrize("batched", [False, True])
@pytest.mark.parametrize(("space", "mask", "expected"), FORMS)
def test_every_form_becomes_one_value_for_each_choice(engine_of, space, mask, expected, batched):
    make = partial(Fixed, space, mask)
    engine = engine_of(partial(SyncVectorEnv, [make] * 2) if batched else make, copies=2)
    for reports in play(engine, 2).reports:
        assert shown(reports) == [expected] * 2 and reports.spec.masked


@pytest.mark.parametrize("batched", [False, True])
@pytest.mark.parametrize(
    ("space", "mask"),
    [
        (spaces.Discrete(3), bits("11")),
        (spaces.Discrete(3), np.array([0, 1, 2])),  # the legal actions, and no mask
        (spaces.Discrete(2), np.array([0, -np.inf])),
        (spaces.Discrete(2), "01"),
        (spaces.MultiDiscrete([4, 3]), np.ones((4, 3))),
        (spaces.MultiBinary(2), bits("13")),
        (NESTED, {"mvoe": bits("01110")}),
    ],
)
def test_a_mask_that_cannot_be_read_is_an_incident(engine_of, space, mask, batched):
    make = partial(Fixed, space, mask)
    incident = incident_of(engine_of(partial(SyncVectorEnv, [make] * 2) if batched else make))
    assert incident.kind == Kind.BAD_MESSAGE
    assert "sent the action mask" in incident.message and str(space) in incident.message


def test_a_branch_that_allows_nothing_is_left_open_and_that_is_said_once(engine_of):
    engine = engine_of(partial(Fixed, spaces.MultiDiscrete([2, 3]), bits("00010")))
    assert [shown(reports) for reports in play(engine, 3).reports] == [["11010"]] * 3
    (notice,) = engine.status().notices
    assert "Game: an action mask forbids every choice of a branch" in notice


class Stairs(gymnasium.Env):
    """The only legal action is the number of the stair. Past the last stair there is no mask."""

    action_space = spaces.Discrete(3)

    def __init__(self, place, length=3):
        self.place, self.length = place, length
        with_mask = spaces.Dict(observation=PLACE, action_mask=spaces.MultiBinary(3))
        self.observation_space = with_mask if place == "observation" else PLACE

    def legal(self):
        return np.eye(3, dtype=np.int8)[self.stair]

    def reset(self, seed=None, options=None):
        self.stair = 0
        return self._report(self.legal())

    def step(self, action):
        assert action == self.stair
        self.stair += 1
        over = self.stair == self.length
        seen, info = self._report(bits("000") if over else self.legal())
        return seen, 1.0, over, False, info

    def _report(self, mask):
        seen = np.float32([self.stair])
        if self.place in ("observation", "undeclared"):
            seen = {"observation": seen, "action_mask": mask}
        return seen, {"action_mask": mask} if self.place == "info" else {}


class Masker(gymnasium.Wrapper):
    """As sb3-contrib's ActionMasker."""

    def action_masks(self):
        return self.env.legal().astype(bool)


def stairs(place, length=3):
    env = Stairs(place, length)
    return TimeLimit(Masker(env), 99) if place == "method" else env


def vector_of(kind, mode, place):
    return kind([partial(stairs, place, length) for length in (2, 3)], autoreset_mode=mode)


@pytest.mark.parametrize("place", ["observation", "info", "method"])
@pytest.mark.parametrize(
    "make",
    [
        stairs,
        *(partial(vector_of, SyncVectorEnv, mode) for mode in ("NextStep", "SameStep", "Disabled")),
        partial(vector_of, AsyncVectorEnv, "NextStep"),
        lambda place: DictInfoToList(vector_of(SyncVectorEnv, "NextStep", place)),
        lambda place: FrameStackObservation(stairs(place), 2),
    ],
)
def test_the_mask_is_that_of_the_present_step_wherever_it_is_given(engine_of, make, place):
    requests = [r for r in play(engine_of(partial(make, place)), 12).reports if r.deciding]
    assert len(requests) >= 9
    for reports in requests:
        stair = reports.observations[0][:, -1].astype(int)
        assert reports.allowed.tolist() == np.eye(3, dtype=bool)[stair].tolist()
        assert reports.spec.masked and len(reports.spec.sensors) == 1


def test_taxi_is_masked_by_its_info(start):
    name = next(name for name in gymnasium.registry if name.startswith("Taxi-"))
    taxi = gymnasium.make(name).unwrapped
    with start(name, copies=3) as engine:
        for reports in play(engine, 20).reports:
            states = reports.observations[0].argmax(axis=1)
            assert (reports.allowed == [taxi.action_mask(state) for state in states]).all()


def test_a_copy_that_gives_no_mask_is_free_beside_one_that_does(engine_of):
    makers = [partial(Stairs, "info"), partial(Stairs, "nowhere")]
    (reports,) = play(engine_of(partial(SyncVectorEnv, makers)), 1).reports
    assert shown(reports) == ["100", "111"]


class Table:
    """PettingZoo agents whose masks come in different ways. The last has one only after a step."""

    possible_agents = agents = ("seat_0", "seat_1", "seat_2")

    def observation_space(self, agent):
        return PLACE

    def action_space(self, agent):
        return spaces.Discrete(3)

    def action_masks(self, agent):
        return bits("011") if agent == "seat_1" else None

    def reset(self, seed=None, options=None):
        seen = dict.fromkeys(self.agents, np.zeros(1))
        seen["seat_0"] = {"observation": np.zeros(1), "action_mask": bits("100")}
        return seen, {"seat_1": {"action_mask": bits("110")}}

    def step(self, actions):
        seen = dict.fromkeys(self.agents, np.zeros(1))
        return seen, {}, {}, {}, {"seat_2": {"action_mask": bits("001")}}

    def close(self):
        pass


def test_masks_of_some_agents_at_some_steps_are_obeyed_and_all_sources_count(engine_of):
    first, second = play(engine_of(Table), 2).reports
    assert shown(first) == ["100", "010", "111"]
    assert shown(second) == ["111", "011", "001"]


class Strict(VectorEnv):
    """Checks every copy's action, even in the step that only resets it."""

    metadata = {"autoreset_mode": "NextStep"}
    num_envs, single_observation_space, single_action_space = 2, PLACE, spaces.Discrete(3)

    def reset(self, seed=None, options=None):
        self.time = 0
        return np.zeros((2, 1)), {}

    def action_masks(self):
        return np.eye(3, dtype=bool)[[self.time % 3] * 2]

    def step(self, actions):
        assert (actions == self.time % 3).all()
        self.time += 1
        return np.zeros((2, 1)), [0, 0], [self.time % 2 == 0, False], [False] * 2, {}


def test_a_copy_that_is_only_being_reset_gets_a_legal_action(engine_of):
    reports = play(engine_of(Strict), 7).reports
    assert [r.ids for r in reports if not r.deciding] == [[0]] * 3
