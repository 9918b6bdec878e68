"""Refuses a buffer or a network that cannot fit in memory, before it begins to fill.

Each need is a lower bound, and is compared with the device's total memory. So nothing is refused
that could have worked.
"""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from math import prod
from pathlib import Path

import psutil
import torch

from playfleet.core.errors import PlayfleetError
from playfleet.core.specs import BehaviorSpec
from playfleet.learning.data.steps import StepTable, bytes_of_a_row, is_image
from playfleet.policy.body import memory_size
from playfleet.settings.behavior import BehaviorSettings, SACHyperparameters

_COPIES_OF_A_WEIGHT = 5  # itself, its gradient, Adam's two moments, and one to undo an update
_CGROUPS = Path("/sys/fs/cgroup")


@dataclass(frozen=True, slots=True)
class MemoryNeed:
    """The least memory that one part of a behavior takes."""

    what: str
    key: str  # the setting that lowers it
    bytes_on: Counter[str]  # by device


def estimate_needs(
    spec: BehaviorSpec, settings: BehaviorSettings, device: str, update_steps: int = 0
) -> list[MemoryNeed]:
    """Estimate the least memory that a behavior's buffer and networks take.

    With many agents, `update_steps` is more than `buffer_size`, and takes its place.
    """
    config, network = settings.hyperparameters, settings.network_settings
    layout = StepTable.empty(spec, memory_size(network), torch.device("cpu"))
    buffers, key = getattr(config, "buffers_per_update", 1), "buffer_size"
    steps = min(max(config.buffer_size, update_steps) * buffers, settings.max_steps)
    if update_steps > config.buffer_size:
        key = "buffers_per_update or --num-envs" if buffers > 1 else "--num-envs"
    buffer = on_device = steps * layout.row_bytes()
    on_host = 0
    if not isinstance(config, SACHyperparameters):
        # The host holds the fragments and their stitched form. Images are not copied on a CPU.
        images = steps * sum(map(bytes_of_a_row, filter(is_image, layout.observations)))
        on_host, on_device = 2 * buffer - images, buffer - images * (device == "cpu")
    inputs = sum(prod(sensor.shape) for sensor in spec.sensors if len(sensor.shape) == 1)
    width, layers = network.hidden_units, max(network.num_layers, 1)
    networks = 1 if getattr(config, "shared_critic", False) else 2
    weights = 0
    if spec.uses_network_settings:
        weights = networks * width * (inputs + (layers - 1) * width)
    return [
        MemoryNeed(
            f"{spec.name}: a buffer of {steps:,} steps",
            key,
            Counter({device: on_device}) + Counter(cpu=on_host),
        ),
        MemoryNeed(
            f"{spec.name}: a network of {layers:,} layers of {width:,} units",
            "hidden_units or num_layers",
            Counter({device: 4 * _COPIES_OF_A_WEIGHT * weights}),
        ),
    ]


def check_fits(needs: list[MemoryNeed]) -> None:
    """Raise PlayfleetError if all behaviors together need more than a device's memory."""
    for device, total in sum((need.bytes_on for need in needs), Counter[str]()).items():
        if (capacity := capacity_of(device)) is not None and total > capacity:
            largest = max(needs, key=lambda need: need.bytes_on[device])
            size, owner = largest.bytes_on[device], "the machine" if device == "cpu" else "the GPU"
            rest = f" ({_gigabytes(total)} with all the rest)" if size <= capacity else ""
            raise PlayfleetError(
                f"{largest.what} takes at least {_gigabytes(size)} of memory in training{rest}, "
                f"and {owner} has {_gigabytes(capacity)}. Lower {largest.key}."
            )


def capacity_of(device: str) -> int | None:
    """Return a device's total memory in bytes, within any container limit. None if unknown."""
    if device == "cpu":
        return min([int(psutil.virtual_memory().total), *_container_limits()])
    return torch.cuda.mem_get_info(device)[1] if device.startswith("cuda") else None


@contextmanager
def explain_out_of_memory(behavior: str) -> Iterator[None]:
    """Turn an out-of-memory error into a PlayfleetError that names the settings to lower."""
    try:
        yield
    except torch.OutOfMemoryError as error:
        raise PlayfleetError(
            f"{behavior}: the GPU ran out of memory. Lower buffer_size or batch_size, end other "
            "programs that nvidia-smi shows on the card, or pass --torch-device cpu."
        ) from error
    except (MemoryError, RuntimeError) as error:
        if isinstance(error, RuntimeError) and "DefaultCPUAllocator" not in str(error):
            raise
        raise PlayfleetError(
            f"{behavior}: the learner ran out of memory. Lower buffer_size, batch_size, "
            "hidden_units or --num-envs, or end other programs."
        ) from error


def _container_limits() -> Iterator[int]:
    """Yield the memory limits of this process's Linux control groups and their parents."""
    with suppress(OSError):
        for line in Path("/proc/self/cgroup").read_text().splitlines():
            _, controller, group = line.split(":", 2)
            name = "memory.limit_in_bytes" if controller else "memory.max"
            own = Path(controller, group.lstrip("/"))
            for folder in (own, *own.parents):
                with suppress(OSError, ValueError):  # no such group, or the word "max"
                    yield int((_CGROUPS / folder / name).read_text())


def _gigabytes(size: int) -> str:
    return f"{size / 2**30:,.1f} GB"
