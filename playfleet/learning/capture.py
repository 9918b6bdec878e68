"""Records a gradient step once, as a list of kernel calls, and repeats that list.

For small networks most of a step goes to Python, autograd and allocation. The list has none of
them: every call writes into the tensor that it made the first time, and views are never made
again. On a GPU the list becomes one CUDA graph.

A step that is to be recorded depends on tensors alone, which change in place and keep their
shapes. One that reads a tensor's value on the host is noticed, and runs as it is written.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from playfleet.learning.metrics import Metrics

# A recording keeps all that a step makes. Beyond the caches, that costs a CPU more than it saves.
MOST_BYTES = {"cpu": 24 << 20, "cuda": 1 << 30}

_ARITHMETIC = ("add", "sub", "mul", "div")
_FILLS = ("ones_like", "zeros_like", "full_like", "zeros", "new_zeros", "scalar_tensor")
_RANDOM = torch.Tag.nondeterministic_seeded

Step = Callable[[Tensor, Metrics], None]
"""Learns from the slots that it is given."""


class Captured:
    """Stands in for a step, with the same results."""

    def __init__(self, step: Step, worthwhile: bool = True) -> None:
        self._step, self._worthwhile = step, worthwhile
        self._recordings: dict[torch.Size, _Recording] = {}

    def __call__(self, slots: Tensor, metrics: Metrics) -> None:
        if recording := self._recordings.get(slots.shape):
            recording.slots.copy_(slots)
            recording.repeat()
            metrics.add_all(recording.tags, recording.values.clone())
        elif self._worthwhile and slots.device.type in MOST_BYTES:
            self._record(slots.clone(), metrics)
        else:
            self._step(slots, metrics)

    def _record(self, slots: Tensor, metrics: Metrics) -> None:
        noted = Metrics()
        with _Recorder(slots.device) as recorder:
            self._step(slots, noted)
            tags, values = noted.stacked()
        metrics.add_all(tags, values.clone())
        if recorder.obstacle is None:
            try:
                repeat = recorder.as_cuda_graph() if slots.is_cuda else recorder.repeat
                self._recordings[slots.shape] = _Recording(slots, repeat, tags, values)
                return
            except RuntimeError as error:
                recorder.obstacle = str(error).partition("\n")[0]
        self._worthwhile = False
        if slots.is_cuda:
            metrics.notices.append(
                f"Updates run without a CUDA graph, and so more slowly: {recorder.obstacle}."
            )


@dataclass(frozen=True, slots=True)
class _Recording:
    slots: Tensor
    repeat: Callable[[], None]
    tags: tuple[str, ...]
    values: Tensor


class _Recorder(TorchDispatchMode):
    def __init__(self, device: torch.device) -> None:
        super().__init__()
        self.obstacle: str | None = None
        self._device, self._bytes = device, 0
        self._calls: list[Callable[[], Any]] = []

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # or torch imports its compiler, which takes seconds

    def __torch_dispatch__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        result = func(*args, **(kwargs or {}))
        if self.obstacle is None:
            # Aliases, so that autograd forgets them and a later `squeeze_` cannot reach them.
            self._note(func, *tree_map_only(Tensor, Tensor.detach, (args, kwargs or {}, result)))
        return result

    def repeat(self) -> None:
        with torch.inference_mode():
            for call in self._calls:
                call()

    def as_cuda_graph(self) -> Callable[[], None]:
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.device(self._device), torch.cuda.graph(graph):
            self.repeat()
        return partial(_replay, graph, self._calls)

    def _note(self, func: Any, args: Sequence[Any], kwargs: dict[str, Any], result: Any) -> None:
        given, made = _tensors((args, kwargs)), _tensors(result)
        if _reads_values(func, given):
            self._give_up(f"{func} depends on a tensor's values")
        elif any(tensor.device != self._device for tensor in made):
            self._give_up(f"{func} runs on another device")
        elif func is torch.ops.aten.lift_fresh.default:  # a constant, which the step may change
            self._calls.append(partial(result.copy_, result.clone()))
        elif func._schema.is_mutable:
            if torch.Tag.inplace_view not in func.tags:
                self._calls.append(partial(func, *args, **kwargs))
        elif {*map(_storage, made)} - {*map(_storage, given)}:
            self._calls.append(_into(result, func, args, kwargs))
            self._bytes += sum(tensor.nbytes for tensor in made)
            if self._bytes > MOST_BYTES[self._device.type]:
                self._give_up("a batch is too large to gain from one")

    def _give_up(self, obstacle: str) -> None:
        self.obstacle, self._calls = obstacle, []


def _replay(graph: torch.cuda.CUDAGraph, kept_alive: object) -> None:
    graph.replay()


def _into(result: Any, func: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Callable[[], Any]:
    """The same call, made to write into its first result.

    torch's Python functions cost half as much as its operators, and a number as much as a kernel.
    """
    name = func.overloadpacket.__name__
    if name == "clone":
        return partial(result.copy_, args[0])
    if name in _FILLS:
        return partial(result.copy_, result.clone())
    if isinstance(result, Tensor) and "grad_input" in func.overloadpacket.overloads():
        return partial(func.overloadpacket.grad_input, *args, **kwargs, grad_input=result)
    if name in _ARITHMETIC and args[0].is_floating_point() and not isinstance(args[1], Tensor):
        args = [args[0], torch.tensor(args[1], dtype=args[0].dtype, device="cpu"), *args[2:]]
    function = getattr(torch, name, None) or getattr(torch._C._nn, name, None)
    if function and isinstance(result, Tensor) and _RANDOM not in func.tags:
        call = partial(function, *args, **kwargs, out=result)
        with suppress(TypeError, RuntimeError), torch.no_grad():
            call()
            return call

    return partial(_call_and_copy, result, partial(func, *args, **kwargs), torch.is_grad_enabled())


def _call_and_copy(result: Any, call: Callable[[], Any], grad_enabled: bool) -> None:
    if isinstance(result, Tensor):
        result.copy_(call())
        return
    with torch.set_grad_enabled(grad_enabled):  # an LSTM keeps more where gradients may follow
        made = call()
    for old, new in zip(result, made, strict=True):
        if old is not None:
            old.copy_(new)


def _reads_values(func: Any, given: list[Tensor]) -> bool:
    if func is torch.ops.aten.index.Tensor:  # only a mask makes its shape depend on values
        return any(index.dtype == torch.bool for index in given[1:])
    return bool({torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape} & {*func.tags})


def _tensors(tree: Any) -> list[Tensor]:
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, Tensor)]


def _storage(tensor: Tensor) -> int:
    return tensor.untyped_storage().data_ptr()
