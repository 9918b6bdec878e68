"""A recorded step must give what the step as written gives."""

from dataclasses import replace
from itertools import product

import pytest
import torch

from playfleet.core.fragment import End
from playfleet.core.specs import BehaviorSpec
from playfleet.learning.backend import capture, cuda_graphs
from playfleet.learning.backend.capture import CapturedStep
from playfleet.learning.backend.scratch import address, share_memory
from playfleet.learning.learner import Learner
from playfleet.learning.metrics import Metrics
from tests.learning.harness import Game, Player, algorithm_of, run_settings
from tests.learning.sparse_games import record
from tests.policy.kinds import KINDS, masks, observations

DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.skipif("not torch.cuda.is_available()"))]


@pytest.mark.parametrize("device", DEVICES)
def test_a_step_is_run_once_for_each_shape_and_then_repeated_on_new_values(device, monkeypatch):
    monkeypatch.setattr(capture, "RECORD_AFTER", 1)
    total, runs, metrics = torch.zeros((), device=device), [], Metrics()

    def step(slots, metrics):
        runs.append(len(slots))
        doubled = torch.ones_like(slots).add_(1).unsqueeze_(0) * slots
        total.add_(doubled.sum())
        metrics.add("total", total * 1)

    captured = CapturedStep(step)
    for slots in ([1, 2], [3, 4], [5], [0, 1], [2]):
        captured(torch.tensor(slots, device=device), metrics)
    assert runs == [2, 1]
    assert metrics.means() == {"total": pytest.approx((6 + 20 + 30 + 32 + 36) / 5)}


@pytest.mark.parametrize("read", [lambda s: s.sum().item(), lambda s: s[s > 1].sum()])
def test_a_step_that_reads_values_runs_as_written(read, monkeypatch):
    monkeypatch.setattr(capture, "RECORD_AFTER", 1)
    seen = []

    def step(slots, metrics):
        seen.append(int(read(slots)))
        metrics.add("x", slots.float().sum())

    captured = CapturedStep(step)
    for slots in ([2, 3], [4, 5]):
        captured(torch.tensor(slots), Metrics())
    assert seen == [5, 9]


@pytest.mark.parametrize(
    "broken",
    ["_KernelRecorder._record_call", "_KernelRecorder.repeat", "CapturedStep._side_stream"],
)
def test_an_error_in_recording_or_repeating_leaves_the_step_as_written(broken, monkeypatch):
    def fail(*_):
        raise RuntimeError("this torch is different")

    def step(slots, metrics):
        total.add_(slots.sum())
        metrics.add("total", total * 1)

    monkeypatch.setattr(capture, "RECORD_AFTER", 1)
    monkeypatch.setattr(f"playfleet.learning.backend.capture.{broken}", fail)
    total, captured, metrics = torch.zeros(()), CapturedStep(step), Metrics()
    for slots in ([1, 2], [3, 4], [5, 6]):
        captured(torch.tensor(slots), metrics)
    assert total == 21
    assert metrics.means() == {"total": pytest.approx((3 + 10 + 21) / 3)}


def test_results_that_nest_are_repeated():
    """On the CPU, no kernel that a network uses has such results."""
    result = torch.zeros(1), None, [torch.zeros(1)]
    capture._call_and_copy(result, lambda: (torch.ones(1), None, [torch.ones(1)]), False)
    assert result[0] == result[2][0] == 1


def test_a_number_on_another_device_is_not_frozen_into_a_recording():
    weights, rate = torch.ones(2, device="meta"), torch.tensor(0.5)
    recorder = capture._KernelRecorder(weights.device)
    with recorder.recording():
        weights.mul_(rate)
    assert "another device" in recorder.obstacle


def test_a_failed_capture_is_ended_and_followed_by_one_that_ends_well(monkeypatch):
    events = []

    class Graph:
        def capture_begin(self, capture_error_mode):
            events.append("begin")

        def capture_end(self):
            events.append("end")
            if len(events) == 2:
                raise RuntimeError("a previous error during capture")

    monkeypatch.setattr(torch.cuda, "CUDAGraph", Graph)
    monkeypatch.setattr(torch, "ones", lambda *_, **__: None)
    with pytest.raises(ZeroDivisionError):
        cuda_graphs.graph_of(lambda: 1 / 0)
    assert events == ["begin", "end"] * 2


@pytest.mark.skipif("not torch.cuda.is_available()")
def test_the_gpu_works_after_a_failed_capture():
    with cuda_graphs.on_side_stream(torch.cuda.Stream()), pytest.raises(RuntimeError):
        cuda_graphs.graph_of(lambda: torch.rand(1, device="cuda").item())
    assert torch.cuda.current_stream() == torch.cuda.default_stream()
    assert torch.rand(1, device="cuda").item() < 1


class Noise(Game):
    def __init__(self, spec):
        super().__init__(agents=4)
        self.spec = spec

    def observe(self):
        return observations(self.spec, self.agents, self.rng.integers(2**31))

    def allowed(self):
        return masks(self.spec, self.agents, self.rng.integers(2**31))

    def step(self, actions):
        ends = self.rng.choice([End.NONE, End.TRUNCATED, End.TERMINATED], 4, p=[0.8, 0.1, 0.1])
        return self.rng.random(self.agents), ends


def signal(name, **keys):
    network = {"hidden_units": 8, "normalize": True}
    return {"reward_signals": {"extrinsic": {}, name: {"network_settings": network, **keys}}}


EXTRAS = {
    "curiosity": signal("curiosity"),
    "rnd": signal("rnd"),
    "gail": signal("gail", demo_path="demo", use_actions=True, use_vail=True),
    "cloning": {"behavioral_cloning": {"demo_path": "demo", "steps": 300}},
}
KIND_NAMES = "continuous", "discrete", "memory", "goal", "everything"


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    ("kind", "trainer", "extra"),
    [
        *product(KIND_NAMES, ["ppo", "sac", "crossq"], [None]),
        *product(["continuous", "everything"], ["poca"], [None]),
        *product(["discrete"], ["ppo"], EXTRAS),
        *product(["memory"], ["sac"], EXTRAS),
    ],
)
def test_recorded_updates_give_the_same_weights(kind, trainer, extra, device, monkeypatch):
    sensors, actions, network, _ = KINDS[kind]
    spec = BehaviorSpec("Kind", tuple(sensors), actions)
    given = {"num_epoch": 1} if trainer in ("ppo", "poca") else {"steps_per_update": 8}
    if trainer == "crossq":
        trainer, given["target_networks"] = "sac", False
    settings = run_settings(
        trainer_type=trainer,
        max_steps=200,
        hyperparameters={"batch_size": 8, "buffer_size": 64, **given},
        network_settings={"hidden_units": 8, **network},
        **EXTRAS.get(extra, {}),
    )
    demonstrations = record(Noise(spec)) if extra else {}

    def train():
        learner, player = Learner(settings, device, lambda: None), Player(Noise(spec))
        learner.add(spec, None, demonstrations)
        weights = learner.weights(spec.name)
        for spoiled in (False, True, False):
            steps = player.play(weights, 16)
            steps = replace(steps, groups=1 + steps.streams % 2)
            learner.accept(spec.name, replace(steps, rewards=steps.rewards + spoiled * 1e38))
            updated = learner.update(spec.name)
            assert not updated.notices and bool(updated.rejected) == spoiled
        return algorithm_of(learner, spec).state_dict(), updated.metrics

    repeated, repeat = set(), capture._KernelRecorder.repeat
    monkeypatch.setattr(capture, "RECORD_AFTER", 2)
    monkeypatch.setattr(capture._KernelRecorder, "repeat", lambda r: (repeated.add(r), repeat(r)))
    recorded = train()
    assert len(repeated) >= 1 + (trainer == "sac") + bool(extra)  # every kind of gradient step
    monkeypatch.setattr(capture, "MAX_RECORDING_BYTES", {})
    torch.testing.assert_close(recorded, train(), rtol=1e-4, atol=1e-5)


def test_a_tensor_takes_the_memory_of_one_whose_last_use_is_over():
    given, first, second, third = (torch.zeros(4) for _ in range(4))
    half = third[2:]
    temporary = {address(tensor) for tensor in (first, second, third)}
    share_memory([[given, first], [first, second], [second, third], [half, given]], temporary)
    assert address(third) == address(first) == address(half) and half.storage_offset() == 2
    assert len({address(tensor) for tensor in (given, first, second)}) == 3


def test_a_step_recorded_on_nan_repeats_rightly():
    def step(values, metrics):
        metrics.add("sum", torch.ops.aten.mul.Scalar(values, -0.5).sum())

    captured = capture.CapturedStep(step)
    for _ in range(capture.RECORD_AFTER):
        captured(torch.full((3,), torch.nan), Metrics())
    captured(torch.ones(3), metrics := Metrics())
    assert metrics.means() == {"sum": -1.5}
