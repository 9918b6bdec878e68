"""Records a gradient step once, as a list of kernel calls, and then repeats that list.

For small networks most of a step goes to Python, autograd and allocation. The list has none of
them: every call writes into the tensor that it made the first time, and views are never made again.
On a GPU the list becomes one CUDA graph.

A step can be recorded only if it depends on tensors alone, which change in place and keep their
shapes. A step that reads a tensor's value on the host is detected, and runs eagerly. So does one
whose recording fails in any way.
"""

import warnings
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, Generic, TypeVar

import torch
from torch import Tensor

from playfleet.learning.backend import cuda_graphs
from playfleet.learning.backend.scratch import address, share_memory
from playfleet.learning.metrics import Metrics
from playfleet.policy import torch_compat

# All of a step's tensors exist while it is recorded. A larger step would gain nothing.
MAX_RECORDING_BYTES = {"cpu": 96 << 20, "cuda": 1 << 30}

_ARITHMETIC = ("add", "sub", "mul", "div")
_FILLS = ("ones_like", "zeros_like", "full_like", "zeros", "new_zeros", "scalar_tensor", "arange")
_ALLOCATIONS = ("empty", "empty_like", "empty_strided", "new_empty")
_RANDOM = torch.Tag.nondeterministic_seeded

RECORD_AFTER = 8  # steps on inputs of one shape; recording one costs about as much as that many
MAX_RECORDINGS = 4

Inputs = TypeVar("Inputs")  # tensors, or tuples and lists of them


class CapturedStep(Generic[Inputs]):
    """Wraps a gradient step, and runs a recording of it once an input shape has recurred."""

    def __init__(self, step: Callable[[Inputs, Metrics], None]) -> None:
        self._step, self._recordable = step, True
        self._shape_counts: Counter[object] = Counter()
        self._recordings: dict[object, _Recording] = {}
        self._stream: torch.cuda.Stream | None = None

    def __call__(self, inputs: Inputs, metrics: Metrics) -> None:
        """Run the step, from its recording if there is one. The results are the same."""
        if not self._recordable:
            return self._step(inputs, metrics)
        tensors = _tensors(inputs)
        shapes = tuple(tensor.shape for tensor in tensors)
        if recording := self._recordings.get(shapes):
            try:
                torch_compat.copy_each(recording.inputs, tensors)
                recording.repeat()
            except Exception as error:  # at worst, one of its optimizers steps twice
                self._give_up(_first_line(error), metrics)
                return self._step(inputs, metrics)
            return metrics.add_all(recording.tags, recording.values.clone())
        self._shape_counts[shapes] += 1
        if (
            self._shape_counts[shapes] < RECORD_AFTER
            or tensors[0].device.type not in MAX_RECORDING_BYTES
        ):
            return self._step(inputs, metrics)
        self._shape_counts.clear()
        if len(self._recordings) == MAX_RECORDINGS:
            self._recordings.clear()  # all, as freeing a graph frees the shared cuBLAS workspace
        try:
            with self._side_stream(tensors[0].device):
                return self._record(shapes, _map_tensors(Tensor.clone, inputs), metrics)
        except Exception as error:  # if the step itself is at fault, it raises again
            self._give_up(_first_line(error), metrics)
        return self._step(inputs, metrics)

    def _give_up(self, obstacle: str, metrics: Metrics) -> None:
        self._recordable = False
        self._recordings.clear()
        metrics.notices.append(f"Gradient steps are not recorded, and so are slower: {obstacle}.")

    def _side_stream(self, device: torch.device) -> AbstractContextManager[None]:
        if device.type != "cuda":
            return nullcontext()
        self._stream = self._stream or torch.cuda.Stream(device)
        return cuda_graphs.on_side_stream(self._stream)

    def _record(self, shapes: object, inputs: Inputs, metrics: Metrics) -> None:
        step_metrics, tensors = Metrics(), _tensors(inputs)
        recorder = _KernelRecorder(tensors[0].device)
        with recorder.recording():
            self._step(inputs, step_metrics)
            tags, values = step_metrics.stacked()
        metrics.add_all(tags, values.clone())
        if recorder.obstacle is None:
            try:
                repeat = recorder.as_cuda_graph() if values.is_cuda else recorder.compacted(values)
                self._recordings[shapes] = _Recording(tensors, repeat, tags, values)
                return
            except Exception as error:  # a capture runs nothing, so no step is left half done
                recorder.obstacle = _first_line(error)
        self._recordable = False
        if values.is_cuda:
            metrics.notices.append(
                f"Updates run without a CUDA graph, and so more slowly: {recorder.obstacle}."
            )


@dataclass(frozen=True, slots=True)
class _Recording:
    inputs: list[Tensor]
    repeat: Callable[[], None]
    tags: tuple[str, ...]
    values: Tensor


class _KernelRecorder:
    """Collects a step's kernel calls. `obstacle` says why, if they cannot be repeated."""

    def __init__(self, device: torch.device) -> None:
        self.obstacle: str | None = None
        self._device, self._bytes = device, 0
        self._calls: list[Callable[[], Any]] = []
        self._operands: list[list[Tensor]] = []  # of each operator
        self._made: set[int] = set()  # the addresses of the storages that they have made

    def recording(self) -> AbstractContextManager[Any]:
        """Return a context in which every operator is run and recorded."""
        return torch_compat.intercept_operators(self._run_operator)

    def _run_operator(self, func: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        result = func(*args, **kwargs)
        if self.obstacle is None:
            try:
                # Aliases, so that autograd forgets them and a later `squeeze_` cannot reach them.
                self._record_call(func, *_map_tensors(Tensor.detach, (args, kwargs, result)))
            except Exception as error:  # the step goes on, as it is written
                self._give_up(f"{func} cannot be recorded ({_first_line(error)})")
        return result

    def repeat(self) -> None:
        with torch.inference_mode():
            for call in self._calls:
                call()

    def compacted(self, result: Tensor) -> Callable[[], None]:
        """Return `repeat`, with the memory of all tensors but `result` reused."""
        share_memory(self._operands, self._made - {address(result)})
        return self.repeat

    def as_cuda_graph(self) -> Callable[[], None]:
        return partial(_replay, cuda_graphs.graph_of(self.repeat), self._calls)

    def _record_call(
        self, func: Any, args: Sequence[Any], kwargs: dict[str, Any], result: Any
    ) -> None:
        arguments, outputs = _tensors([*args, *kwargs.values()]), _tensors(result)
        self._operands.append([*arguments, *outputs])
        if _reads_values(func, arguments):
            self._give_up(f"{func} depends on a tensor's values")
        elif any(tensor.device != self._device for tensor in (*arguments, *outputs)):
            self._give_up(f"{func} runs on another device")
        elif func is torch.ops.aten.lift_fresh.default:  # a constant, which the step may change
            self._calls.append(partial(result.copy_, result.clone()))
        elif torch_compat.is_mutating(func):
            if torch.Tag.inplace_view not in func.tags:
                self._calls.append(partial(func, *args, **kwargs))
        elif made := {*map(address, outputs)} - {*map(address, arguments)}:
            self._made |= made
            if torch_compat.operator_name(func) not in _ALLOCATIONS:
                self._calls.append(_writing_into(result, func, args, kwargs))
            self._bytes += sum(tensor.nbytes for tensor in outputs)
            if self._bytes > MAX_RECORDING_BYTES[self._device.type]:
                self._give_up("the batch is too large to gain from one")

    def _give_up(self, obstacle: str) -> None:
        self.obstacle, self._calls, self._operands = obstacle, [], []


def _first_line(error: Exception) -> str:
    return str(error).partition("\n")[0].rstrip(".") or type(error).__name__


def _replay(graph: torch.cuda.CUDAGraph, kept_alive: object) -> None:
    graph.replay()


def _writing_into(
    result: Any, func: Any, args: Sequence[Any], kwargs: dict[str, Any]
) -> Callable[[], Any]:
    """Return the same call, changed to write into `result` instead of a new tensor.

    It prefers torch's Python functions, which cost half as much as its operators. A Python number
    is wrapped in a tensor once, since wrapping it costs as much as a kernel.
    """
    name = torch_compat.operator_name(func)
    if name == "clone":
        return partial(result.copy_, args[0])
    if name == "relu":  # which has no `out=`
        return partial(torch.clamp_min, args[0], 0, out=result)
    if name in _FILLS:
        return partial(result.copy_, result.clone())
    if isinstance(result, Tensor) and (overload := torch_compat.grad_input_overload(func)):
        return partial(overload, *args, **kwargs, grad_input=result)
    operator = partial(func, *args, **kwargs)
    if name in _ARITHMETIC and args[0].is_floating_point() and not isinstance(args[1], Tensor):
        args = [args[0], torch.tensor(args[1], dtype=args[0].dtype, device="cpu"), *args[2:]]
    function = torch_compat.python_function(name)
    if function and isinstance(result, Tensor) and _RANDOM not in func.tags:
        call = partial(function, *args, **kwargs)
        if _supports_out(call, result):
            return partial(call, out=result)

    return partial(_call_and_copy, result, operator, torch.is_grad_enabled())


def _supports_out(call: Callable[..., Any], expected: Tensor) -> bool:
    """Test `out=`. Some functions take none, and some, such as `mse_loss`, resize it."""
    out = torch.empty_like(expected)
    address = out.data_ptr()
    with suppress(TypeError, RuntimeError), warnings.catch_warnings(), torch.no_grad():
        warnings.simplefilter("ignore")
        call(out=out)
        return out.data_ptr() == address and torch.allclose(out, expected, 0, 0, equal_nan=True)
    return False


def _call_and_copy(result: Any, call: Callable[[], Any], grad_enabled: bool) -> None:
    if isinstance(result, Tensor):
        result.copy_(call())
        return
    with torch.set_grad_enabled(grad_enabled):  # an LSTM keeps more where gradients may follow
        outputs = call()
    _copy(result, outputs)


def _copy(result: Any, outputs: Any) -> None:
    """Copy nested results. cuDNN's LSTM gives its weights' gradients as a list within a tuple."""
    for old, new in zip(result, outputs, strict=True):
        if isinstance(old, Tensor):
            old.copy_(new)
        elif old is not None:
            _copy(old, new)


def _reads_values(func: Any, arguments: list[Tensor]) -> bool:
    if func is torch.ops.aten.index.Tensor:  # only a mask makes its shape depend on values
        return any(index.dtype == torch.bool for index in arguments[1:])
    return bool({torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape} & {*func.tags})


def _tensors(tree: Any) -> list[Tensor]:
    if isinstance(tree, tuple | list):
        return [tensor for branch in tree for tensor in _tensors(branch)]
    return [tree] if isinstance(tree, Tensor) else []


def _map_tensors(change: Callable[[Tensor], Tensor], tree: Any) -> Any:
    """Rebuild nested tuples, lists and dicts, with `change` applied to each tensor."""
    if isinstance(tree, dict):
        return {key: _map_tensors(change, branch) for key, branch in tree.items()}
    if isinstance(tree, tuple | list):
        branches = [_map_tensors(change, branch) for branch in tree]
        is_named_tuple = hasattr(tree, "_fields")
        return type(tree)(*branches) if is_named_tuple else type(tree)(branches)
    return change(tree) if isinstance(tree, Tensor) else tree
