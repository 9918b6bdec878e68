"""The Adam optimizer, as one fused kernel call."""

from collections.abc import Callable, Iterable

import torch
from torch import Tensor, nn

from playfleet.policy import torch_compat


class Adam(nn.Module):
    """PyTorch's Adam with its defaults, without `torch.optim`'s bookkeeping around each step.

    It is a module so that its moments are saved, checked and rolled back with everything else,
    under their parameters' names. Build it on the parameters' final device.

    `group_of` maps a parameter's name to a group, from 0. Each group has its own learning rate.
    """

    steps: Tensor

    def __init__(
        self,
        parameters: Iterable[tuple[str, Tensor]],
        group_of: Callable[[str], int] = lambda _name: 0,
        beta1: float = torch_compat.ADAM_BETA1,
    ) -> None:
        super().__init__()
        self._beta1 = beta1
        named = {name: parameter for name, parameter in parameters if parameter.requires_grad}
        self._groups: dict[int, list[int]] = {}  # the positions of each group's parameters
        for position, name in enumerate(named):
            self._groups.setdefault(group_of(name), []).append(position)
        self._trained = list(named.values())
        self._first = [torch.zeros_like(parameter) for parameter in self._trained]
        self._second = [torch.zeros_like(parameter) for parameter in self._trained]
        for name, first, second in zip(named, self._first, self._second, strict=True):
            self.register_buffer(f"first/{name.replace('.', '/')}", first)
            self.register_buffer(f"second/{name.replace('.', '/')}", second)
        # The kernel wants float32, which stops at 2^24: long after bias correction has faded.
        self.register_buffer("steps", torch.zeros((), device=self._trained[0].device))

    def gradient_norm(self) -> Tensor:
        """Return the root mean square norm of about the last thousand gradients, after clipping.

        The second moments hold just that, so it costs the gradient steps nothing.
        """
        total = torch.cat([second.flatten() for second in self._second]).sum(dtype=torch.float64)
        return (total / (1 - torch_compat.ADAM_BETA2 ** self.steps.clamp(min=1))).sqrt()

    def minimize(self, loss: Tensor, learning_rate: float | Tensor, max_norm: float = 0) -> None:
        """Take one gradient step on this optimizer's parameters alone.

        `learning_rate` is a number, or a vector with one for each group. The gradient's norm is
        clipped to `max_norm`, unless that is 0.
        """
        gradients = torch.autograd.grad(loss, self._trained, materialize_grads=True)
        if max_norm:
            norm = torch.stack(torch_compat.norm_each(gradients)).norm()
            gradients = torch_compat.divide_each(gradients, (norm / max_norm).clamp(min=1))
        with torch.no_grad():
            self.steps += 1
            columns = self._trained, [g.contiguous() for g in gradients], self._first, self._second
            for group, positions in self._groups.items():
                rate = learning_rate
                if isinstance(rate, Tensor) and rate.ndim:
                    rate = rate[group]
                trained, slopes, first, second = ([c[i] for i in positions] for c in columns)
                torch_compat.adam_step(
                    trained, slopes, first, second, self.steps, rate, self._beta1
                )
