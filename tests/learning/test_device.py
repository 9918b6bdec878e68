from dataclasses import replace

import pytest

from playfleet.core.errors import PlayfleetError
from playfleet.learning.backend import device
from playfleet.learning.backend.device import GpuFacts, choose_device, diagnose

WORKING = GpuFacts("2.6.0", "12.4", (50, 86, 90), "RTX 4090", "570.1", (8, 9))
FAILING = replace(WORKING, kernel_error="CUDA error.")
RTX_50 = {"card": "RTX 5080", "capability": (12, 0)}


@pytest.mark.parametrize(
    ("facts", "words"),
    [
        ({"torch_cuda": None}, ["RTX 4090", "CPU-only", "--upgrade pip, and", "whl/cu126"]),
        ({"torch_cuda": None, "driver": "581.2", **RTX_50}, ["CPU-only", "whl/cu130"]),
        (RTX_50, ["12.0", "too new", "whl/cu128"]),
        ({"capability": (3, 5)}, ["too old"]),
        ({"driver": "470.82.01"}, ["470.82.01", "525 or later"]),
        ({"card": None, "driver_error": "Driver/library version mismatch"}, ["Reboot"]),
        ({"card": None, "driver_error": "has failed"}, ["has failed", "Reinstall"]),
        ({}, ["CUDA error.", "CUDA_VISIBLE_DEVICES"]),
    ],
)
def test_each_fault_names_its_cure(facts, words):
    diagnosis = diagnose(replace(FAILING, **facts))
    assert (diagnosis.usable, diagnosis.present) == (False, True)
    assert [word for word in words if word not in diagnosis.message] == []


@pytest.mark.parametrize(
    ("facts", "chosen", "warnings"),
    [
        (WORKING, "cuda", 0),
        (FAILING, "cpu", 1),
        (GpuFacts("2.6.0", None, kernel_error="No CUDA."), "cpu", 0),
    ],
)
def test_the_automatic_choice_warns_only_of_a_card_that_fails(facts, chosen, warnings, monkeypatch):
    monkeypatch.setattr(device, "gather_facts", lambda: facts)
    name, said = choose_device(None)
    assert (name, len(said)) == (chosen, warnings)


@pytest.mark.parametrize("name", ["cuda:99", "gpu"])
def test_a_requested_device_that_cannot_run_a_kernel_is_an_error(name):
    with pytest.raises(PlayfleetError, match=f"'{name}' cannot be used.*--torch-device cpu"):
        choose_device(name)


def test_the_cpu_can_be_requested():
    assert choose_device("CPU") == ("cpu", [])
