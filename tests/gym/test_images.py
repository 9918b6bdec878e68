"""Which axis of an observation holds its channels."""

from functools import partial

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import SyncVectorEnv
from gymnasium.wrappers import FrameStackObservation

from playfleet.core.errors import PlayfleetError
from playfleet.engines.spaces import Box, Spaces
from playfleet.engines.support.images import keep_layouts
from playfleet.settings.schema import RunSettings
from tests.engines.support import play


class Screen(gymnasium.Env):
    """Dark, but for one value at the index (1, 2, 0), which shows the number of the frame."""

    action_space = spaces.Discrete(2)

    def __init__(self, shape, dtype=np.uint8):
        self.observation_space = spaces.Box(0, 255, shape, dtype)

    def reset(self, seed=None, options=None):
        self.frame = 0
        return self.step(0)[0], {}

    def step(self, action):
        self.frame += 1
        seen = np.zeros(self.observation_space.shape, self.observation_space.dtype)
        seen[(1, 2, 0)[: seen.ndim]] = self.frame
        return seen, 0.0, False, False, {}


def sensed(engine, exchanges=1):
    reports = play(engine, exchanges).reports[-1]
    assert reports.observations[0].shape[1:] == reports.spec.sensors[0].shape
    return reports.observations[0][0]


@pytest.mark.parametrize(
    ("shape", "read_as", "spot"),
    [
        ((210, 160, 3), (3, 210, 160), [0, 1, 2]),
        ((4, 84, 96), (4, 84, 96), [1, 2, 0]),
        ((24, 24, 27), (27, 24, 24), [0, 1, 2]),
        ((27, 24, 24), (27, 24, 24), [1, 2, 0]),
        ((12, 60, 80), (12, 60, 80), [1, 2, 0]),
        ((60, 80, 12), (12, 60, 80), [0, 1, 2]),
        ((30, 40), (1, 30, 40), [0, 1, 2]),
        ((7, 7, 3), (147,), [27]),
        ((32, 3, 32), (3072,), [160]),
    ],
)
def test_a_shape_that_shows_its_channels_is_read_by_them(engine_of, shape, read_as, spot):
    seen = sensed(engine_of(partial(Screen, shape)))
    assert seen.shape == read_as and np.argwhere(seen).tolist() == [spot]


@pytest.mark.parametrize("shape", [(24, 32, 27), (20, 20, 20), (10, 20, 27)])
def test_any_other_is_refused_until_the_setting_decides_it(engine_of, shape):
    make = partial(Screen, shape, np.float32)
    with pytest.raises(PlayfleetError, match=r"image_layouts: \{obs: channels_last\}"):
        play(engine_of(make), 1)
    spots = {
        "channels_last": [0, 1, 2],
        "channels_first": [1, 2, 0],
        "vector": [(shape[1] + 2) * shape[2]],
    }
    for layout, spot in spots.items():
        seen = sensed(engine_of(make, fleet={"image_layouts": {"obs": layout}}))
        assert np.argwhere(seen).tolist() == [spot]


def test_a_key_that_names_no_observation_is_pointed_out(engine_of):
    engine = engine_of(partial(Screen, (30, 40)), fleet={"image_layouts": {"osb": "vector"}})
    play(engine, 1)
    (notice,) = engine.status().notices
    assert "names 'osb'" in notice and "are: obs" in notice


@pytest.mark.parametrize("batched", [False, True])
@pytest.mark.parametrize(
    ("frames", "shape", "dtype", "read_as", "newest"),
    [
        (4, (20, 24), np.uint8, (4, 20, 24), [3, 1, 2]),
        (24, (24, 32), np.float32, (24, 24, 32), [23, 1, 2]),
        (4, (20, 24, 3), np.uint8, (12, 20, 24), [9, 1, 2]),
        (2, (3, 20, 24), np.float32, (6, 20, 24), [4, 2, 0]),
        (4, (5,), np.float32, (20,), [16]),
        (20, (128,), np.uint8, (2560,), [19 * 128 + 1]),  # an Atari's memory, and no picture
    ],
)
def test_stacked_frames_join_their_channels(
    engine_of, frames, shape, dtype, read_as, newest, batched
):
    def make():
        return FrameStackObservation(Screen(shape, dtype), frames)

    seen = sensed(engine_of(partial(SyncVectorEnv, [make]) if batched else make), exchanges=2)
    assert seen.shape == read_as and np.argwhere(seen == 2).tolist() == [newest]
    assert np.count_nonzero(seen == 1) == frames - 1


@pytest.mark.parametrize(
    ("shape", "as_it_was_read"),
    [
        ((24, 24, 27), Box("obs", (24, 24, 27))),
        ((24, 32, 27), Box("obs", (24, 32, 27))),
        ((30, 32, 27), Box("obs", (30, 32, 27), channels_last=True)),
        ((4, 20, 24, 3), Box("obs", (5760,))),
        ((20, 128), Box("obs", (1, 20, 128))),
        ((20, 24, 3), Box("obs", (3, 20, 24))),  # another game, which needs no setting to fit
    ],
)
def test_a_trained_policy_keeps_the_reading_that_it_had(engine_of, shape, as_it_was_read):
    trained = Spaces("Game", [as_it_was_read], [Box("action", (1,))]).spec
    settings = RunSettings.model_validate({"fleet_settings": {"engine": "gym"}})
    keep_layouts(settings, [trained])
    fleet = {"image_layouts": settings.fleet_settings.image_layouts}
    (reports,) = play(engine_of(partial(Screen, shape, np.float32), fleet=fleet), 1).reports
    assert reports.spec.sensors == trained.sensors
