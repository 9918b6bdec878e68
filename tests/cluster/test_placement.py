import pytest

from playfleet.settings.schema import RunSettings
from playfleet_cluster.runtime.resources import ResourceRequest

SMALL, GPU = {"CPU": 1}, {"CPU": 4, "GPU": 1}


def needs(machines, device=None, address="auto", **fleet):
    fleet["address"] = address
    settings = {"fleet_settings": fleet, "torch_settings": {"device": device}}
    return ResourceRequest.of(RunSettings.model_validate(settings), machines)


def test_the_learner_goes_where_a_gpu_is_unless_told_otherwise():
    assert needs([SMALL, GPU]).learner == {"CPU": 1, "GPU": 1}
    assert needs([SMALL, GPU], "cpu").learner == needs([SMALL]).learner == {"CPU": 1}


def test_a_local_run_reserves_nothing():
    assert needs([GPU], address=None) == ResourceRequest({}, {})


@pytest.mark.parametrize(
    ("machines", "keys", "words"),
    [
        ([SMALL, SMALL], {"device": "cuda"}, "The learner needs a node with 1 CPU, 1 GPU"),
        ([GPU], {"engine_cpus": 8}, "the most that any node has is 4 CPU"),
        ([GPU], {"engine_resources": {"licence": 1}}, "1 CPU, 1 licence"),
        ([GPU], {"engine_gpus": 0.25}, "Beside the learner's 1 CPU, 1 GPU"),
        ([SMALL], {}, "Beside the learner's 1 CPU"),
    ],
)
def test_what_can_never_be_had_is_named(machines, keys, words):
    assert words in needs(machines, **keys).shortfall(machines)


def test_an_evaluation_that_is_refused_hears_nothing_of_a_learner():
    assert "learner" not in needs([SMALL], learner_cpus=0, engine_cpus=3).refusal()


def test_room_for_one_engine_is_enough_to_start():
    assert needs([SMALL, SMALL]).shortfall([SMALL, SMALL]) is None
    assert needs([GPU, GPU], engine_gpus=0.25).shortfall([GPU, GPU]) is None
