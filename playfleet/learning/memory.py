"""Refuses a buffer or a network that cannot fit in memory, before it begins to fill.

The sizes are the least that training takes, and the room is all that there is. So nothing is
refused that could have worked.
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
from playfleet.learning.data.steps import StepTable
from playfleet.policy.body import memory_size
from playfleet.settings.behavior import BehaviorSettings, SACHyperparameters

_COPIES_OF_A_WEIGHT = 5  # itself, its gradient, Adam's two moments, and one to undo an update
_CGROUPS = Path("/sys/fs/cgroup")


@dataclass(frozen=True, slots=True)
class Need:
    what: str
    key: str  # the setting that lowers it
    bytes_on: Counter[str]  # by device


def needs_of(spec: BehaviorSpec, settings: BehaviorSettings, device: str) -> list[Need]:
    given, network = settings.hyperparameters, settings.network_settings
    columns = StepTable.empty(spec, memory_size(network), torch.device("cpu")).columns()
    steps = min(given.buffer_size, settings.max_steps)
    buffer = steps * sum(column.element_size() * column.shape[1:].numel() for column in columns)
    # Beside the device's: fragments as they arrive and as they are stitched, or a file being saved.
    host_copies = 2 * (not isinstance(given, SACHyperparameters) or given.save_replay_buffer)
    inputs = sum(prod(sensor.shape) for sensor in spec.sensors if len(sensor.shape) == 1)
    width, layers = network.hidden_units, max(network.num_layers, 1)
    networks = 1 if getattr(given, "shared_critic", False) else 2
    weights = 0
    if spec.uses_network_settings:
        weights = networks * width * (inputs + (layers - 1) * width)
    return [
        Need(
            f"{spec.name}: a buffer of {steps:,} steps",
            "buffer_size",
            Counter({device: buffer}) + Counter(cpu=host_copies * buffer),
        ),
        Need(
            f"{spec.name}: a network of {layers:,} layers of {width:,} units",
            "hidden_units or num_layers",
            Counter({device: 4 * _COPIES_OF_A_WEIGHT * weights}),
        ),
    ]


def check_room(needs: list[Need]) -> None:
    """`needs` are those of all the learner's behaviors."""
    for device, total in sum((need.bytes_on for need in needs), Counter[str]()).items():
        if (room := room_on(device)) is not None and total > room:
            most = max(needs, key=lambda need: need.bytes_on[device])
            size, owner = most.bytes_on[device], "the machine" if device == "cpu" else "the GPU"
            rest = f" ({_gigabytes(total)} with all the rest)" if size <= room else ""
            raise PlayfleetError(
                f"{most.what} takes at least {_gigabytes(size)} of memory in training{rest}, and "
                f"{owner} has {_gigabytes(room)}. Lower {most.key}."
            )


def room_on(device: str) -> int | None:
    """In bytes, where that is known."""
    if device == "cpu":
        return min([int(psutil.virtual_memory().total), *_container_limits()])
    return torch.cuda.mem_get_info(device)[1] if device.startswith("cuda") else None


@contextmanager
def within_memory(behavior: str) -> Iterator[None]:
    """Turn running out of memory into a message."""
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
    """Of this process's control groups on Linux, and of those above them."""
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
