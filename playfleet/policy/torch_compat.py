"""Every private API of torch that playfleet uses, each with a public fallback.

Each is looked up when it is called, so a torch that lacks one still imports playfleet and trains,
only more slowly. The fused kernels fall back to plain tensor arithmetic. Without the functions for
recording operators, `CapturedStep` runs gradient steps as they are written.
"""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any

import torch
from torch import Tensor

ADAM_BETA1, ADAM_BETA2, ADAM_EPSILON = 0.9, 0.999, 1e-8

# The function is gone, takes other arguments, or has no kernel for the device. All three are
# raised before any tensor has changed, so the fallback can start from the beginning.
_UNAVAILABLE = (AttributeError, TypeError, NotImplementedError)

OperatorHandler = Callable[[Any, Sequence[Any], dict[str, Any]], Any]
"""Takes an operator with its positional and keyword arguments, and returns the result."""


def adam_step(
    parameters: list[Tensor],
    gradients: list[Tensor],
    first_moments: list[Tensor],
    second_moments: list[Tensor],
    step: Tensor,
    learning_rate: float | Tensor,
    beta1: float = ADAM_BETA1,
) -> None:
    """Update parameters and moments in place by Adam's rule. `step` counts from 1."""
    try:
        torch._fused_adam_(
            parameters,
            gradients,
            first_moments,
            second_moments,
            [],
            [step] * len(gradients),
            lr=learning_rate,
            beta1=beta1,
            beta2=ADAM_BETA2,
            weight_decay=0.0,
            eps=ADAM_EPSILON,
            amsgrad=False,
            maximize=False,
        )
    except _UNAVAILABLE:
        step_size = learning_rate / (1 - beta1 ** step.double())
        correction = (1 - ADAM_BETA2 ** step.double()).sqrt()
        for parameter, gradient, first, second in zip(
            parameters, gradients, first_moments, second_moments, strict=True
        ):
            first.lerp_(gradient, 1 - beta1)
            second.mul_(ADAM_BETA2).addcmul_(gradient, gradient, value=1 - ADAM_BETA2)
            parameter.sub_(step_size * first / (second.sqrt() / correction + ADAM_EPSILON))


def norm_each(tensors: Sequence[Tensor]) -> tuple[Tensor, ...]:
    """Return the Euclidean norm of each tensor."""
    try:
        return tuple(torch._foreach_norm(list(tensors)))
    except _UNAVAILABLE:
        return tuple(torch.linalg.vector_norm(tensor) for tensor in tensors)


def divide_each(tensors: Sequence[Tensor], divisor: Tensor) -> tuple[Tensor, ...]:
    """Return each tensor divided by one scalar."""
    try:
        return tuple(torch._foreach_div(list(tensors), divisor))
    except _UNAVAILABLE:
        return tuple(tensor / divisor for tensor in tensors)


def lerp_each(targets: list[Tensor], ends: list[Tensor], weight: float) -> None:
    """Move each target in place, by the fraction `weight` of the way to its end."""
    try:
        torch._foreach_lerp_(targets, ends, weight)
    except _UNAVAILABLE:
        for target, end in zip(targets, ends, strict=True):
            target.lerp_(end, weight)


def copy_each(targets: list[Tensor], sources: list[Tensor]) -> None:
    """Copy each source into its target."""
    try:
        torch._foreach_copy_(targets, sources)
    except _UNAVAILABLE:
        for target, source in zip(targets, sources, strict=True):
            target.copy_(source)


def processor_name() -> str:
    """Return the CPU's make and model, or nothing if this torch cannot tell."""
    try:
        return str(torch.cpu.get_capabilities().get("cpu_name", ""))
    except _UNAVAILABLE:
        return ""


def intercept_operators(handler: OperatorHandler) -> AbstractContextManager[Any]:
    """Return a context in which `handler` runs every operator, those of backward passes included.

    Raises ImportError if this torch cannot do that.
    """
    from torch.utils._python_dispatch import TorchDispatchMode

    class Interceptor(TorchDispatchMode):
        @classmethod
        def _should_skip_dynamo(cls) -> bool:
            return False  # or torch imports its compiler, which takes seconds

        def __torch_dispatch__(
            self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
        ) -> Any:
            return handler(func, args, kwargs or {})

    return Interceptor()  # type: ignore[no-untyped-call]


def is_mutating(operator: Any) -> bool:
    """Return whether an operator writes to an argument. Raises AttributeError if torch hides it."""
    return bool(operator._schema.is_mutable)


def operator_name(operator: Any) -> str:
    """Return an operator's name without its overload, such as `add`. May raise AttributeError."""
    return str(operator.overloadpacket.__name__)


def grad_input_overload(operator: Any) -> Callable[..., Any] | None:
    """Return the form of a backward operator that writes into `grad_input`, if it has one."""
    try:
        packet = operator.overloadpacket
        return packet.grad_input if "grad_input" in packet.overloads() else None
    except AttributeError:
        return None


def python_function(name: str) -> Callable[..., Any] | None:
    """Return torch's Python function for the operator of this name, if it has one."""
    neural_network_functions = getattr(getattr(torch, "_C", None), "_nn", None)
    return getattr(torch, name, None) or getattr(neural_network_functions, name, None)
