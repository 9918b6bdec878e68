"""The Adam optimizer, as one fused kernel call."""

from collections.abc import Iterable

import torch
from torch import Tensor, nn

from playfleet.policy import torch_compat


class Adam(nn.Module):
    """PyTorch's Adam with its defaults, without `torch.optim`'s bookkeeping around each step.

    It is a module so that its moments are saved, checked and rolled back with everything else,
    under their parameters' names. Build it on the parameters' final device.
    """

    steps: Tensor

    def __init__(self, parameters: Iterable[tuple[str, Tensor]]) -> None:
        super().__init__()
        named = {name.replace(".", "/"): p for name, p in parameters if p.requires_grad}
        self._trained = list(named.values())
        self._first = [torch.zeros_like(parameter) for parameter in self._trained]
        self._second = [torch.zeros_like(parameter) for parameter in self._trained]
        for name, first, second in zip(named, self._first, self._second, strict=True):
            self.register_buffer(f"first/{name}", first)
            self.register_buffer(f"second/{name}", second)
        # The kernel wants float32, which stops at 2^24: long after bias correction has faded.
        self.register_buffer("steps", torch.zeros((), device=self._trained[0].device))

    def minimize(self, loss: Tensor, learning_rate: float | Tensor, max_norm: float = 0) -> None:
        """Take one gradient step on this optimizer's parameters alone.

        The gradient's norm is clipped to `max_norm`, unless that is 0.
        """
        gradients = torch.autograd.grad(loss, self._trained, materialize_grads=True)
        if max_norm:
            norm = torch.stack(torch_compat.norm_each(gradients)).norm()
            gradients = torch_compat.divide_each(gradients, (norm / max_norm).clamp(min=1))
        with torch.no_grad():
            self.steps += 1
            torch_compat.adam_step(
                self._trained,
                [gradient.contiguous() for gradient in gradients],
                self._first,
                self._second,
                self.steps,
                learning_rate,
            )
