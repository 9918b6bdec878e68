import io

import numpy as np
import pytest
from PIL import Image

from playfleet.core.engine import BadMessage
from playfleet.core.specs import SensorSpec
from playfleet.engines.unity.messages import DemoRecord
from playfleet.engines.unity.sensors import Sensor
from tests.engines.support import floats

PIXELS = np.arange(6 * 2 * 4, dtype=np.uint8).reshape(6, 2, 4) * 5  # two RGB frames, 2 x 4


def decode(fields, package=(3, 0, 0)):
    (observation,) = DemoRecord(agent={"observations": [fields]}).agent.observations
    sensor = Sensor(observation, package, "sensor 0")
    first, second = sensor.decode([observation, observation])
    assert (first.shape, first.dtype) == (sensor.spec.shape, sensor.spec.dtype)
    np.testing.assert_array_equal(first, second)
    return sensor.spec, first


def pngs(pixels):
    stream = io.BytesIO()
    for image in pixels.reshape(-1, 3, *pixels.shape[1:]):
        Image.fromarray(image.transpose(1, 2, 0)).save(stream, "PNG")
    return stream.getvalue()


def compressed(channels, data, **fields):
    return {"shape": (channels, 2, 4), "compression": 1, "png": data, **fields}


@pytest.mark.parametrize(
    ("package", "shape", "properties", "order"),
    [
        ((1, 0, 0), (2, 4, 3), (), (1, 2, 0)),
        ((2, 3, 0), (2, 4, 3), (2, 2, 1), (1, 2, 0)),
        ((3, 0, 0), (3, 2, 4), (1, 2, 2), (1, 2, 0)),
        ((4, 0, 0), (3, 2, 4), (1, 2, 2), (1, 2, 0)),
        ((4, 0, 1), (3, 2, 4), (1, 2, 2), (0, 1, 2)),
    ],
)
def test_every_packages_floats_come_out_channels_first(package, shape, properties, order):
    image = PIXELS[:3] / np.float32(255)
    fields = floats(image.transpose(order), properties=properties) | {"shape": shape}
    np.testing.assert_array_equal(decode(fields, package)[1], image)


@pytest.mark.parametrize(
    ("channels", "frames", "mapping", "expected"),
    [
        (3, 1, [], PIXELS[:3]),
        (4, 2, [], PIXELS[:4]),
        (4, 2, [0, 1, -1, 2, 3, -1], PIXELS[[0, 1, 3, 4]]),
        (3, 1, [2, 1, 0], PIXELS[[2, 1, 0]]),
        (1, 1, [], PIXELS[[1]] / 255),  # the middle channel is the mean of the three
        (2, 2, [0, 0, 0, 1, 1, 1], PIXELS[[1, 4]] / 255),
    ],
)
def test_pngs_stay_bytes_unless_channels_are_averaged(channels, frames, mapping, expected):
    spec, image = decode(compressed(channels, pngs(PIXELS[: 3 * frames]), mapping=mapping))
    assert (spec.dtype == "uint8") == (expected.dtype == np.uint8)
    np.testing.assert_allclose(image, expected, rtol=1e-6)


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        (compressed(6, pngs(PIXELS[:3])), "1 whole PNG images where it needs 2"),
        (compressed(3, pngs(PIXELS[:3, :, :3])), "2 high and 3 wide"),
        (compressed(3, pngs(PIXELS[:3])[:45] + b"IEND\xaeB`\x82"), "cannot be decoded"),
        (compressed(3, pngs(PIXELS[:3]), mapping=[0, 0, 5]), "does not give 3 channels"),
        (compressed(2000, b""), "limit of 1024 channels"),
        (floats([1], compression=1), "only images"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_faulty_images_are_named(fields, words):
    with pytest.raises(BadMessage, match=words):
        decode(fields)


def test_entities_goals_and_empty_vectors():
    spec, entities = decode(floats([[1, 2], [3, 4], [0, 0]], properties=(4, 1), name="Foes"))
    assert (spec, entities[1].tolist()) == (SensorSpec("Foes", (3, 2)), [3, 4])
    assert decode(floats([1], purpose=1))[0].goal
    assert decode(floats([]))[0].shape == (0,)


@pytest.mark.parametrize("png_first", [False, True])
def test_agents_of_one_behavior_may_compress_differently(png_first):
    image = PIXELS[:3]
    sent = [floats(image / np.float32(255)), compressed(3, pngs(image))][:: -1 if png_first else 1]
    observations = DemoRecord(agent={"observations": sent}).agent.observations
    decoded = Sensor(observations[0], (4, 1, 0), "sensor 0").decode(observations)
    np.testing.assert_allclose(decoded * (1 if png_first else 255), [image, image], atol=1e-4)


@pytest.mark.parametrize("channels", [3, 4])
def test_a_pngs_alpha_is_a_channel_where_the_sensor_has_four(channels):
    stream = io.BytesIO()
    Image.fromarray(PIXELS[:4].transpose(1, 2, 0)).save(stream, "PNG")
    decoded = decode(compressed(channels, stream.getvalue()))[1]
    np.testing.assert_array_equal(decoded, PIXELS[:channels])
