"""Lets a recording's tensors share memory, so that it stays in a CPU's caches."""

from collections import defaultdict
from collections.abc import Collection, Sequence

from torch import Tensor, UntypedStorage


def address(tensor: Tensor) -> int:
    """Identify a tensor's storage, which its views share."""
    return tensor.untyped_storage().data_ptr()


def share_memory(calls: Sequence[Sequence[Tensor]], temporary: Collection[int]) -> None:
    """Move each temporary storage into one whose last use is over, as an allocator would.

    `calls` has the tensors that each call reads or writes, and `temporary` the addresses of the
    storages that one of the calls makes and nothing after them reads.
    """
    addresses = [[address(tensor) for tensor in call] for call in calls]
    last_use = {each: index for index, call in enumerate(addresses) for each in call}
    free: dict[int, list[UntypedStorage]] = defaultdict(list)  # by size; the latest used is last
    homes: dict[int, UntypedStorage] = {}
    for index, call in enumerate(calls):
        for tensor, old in zip(call, addresses[index], strict=True):
            if old in temporary:
                if old not in homes:
                    own = tensor.untyped_storage()
                    homes[old] = free[own.nbytes()].pop() if free[own.nbytes()] else own
                tensor.set_(homes[old], tensor.storage_offset(), tensor.shape, tensor.stride())
        for old in dict.fromkeys(addresses[index]):
            if old in homes and last_use[old] == index:
                free[homes[old].nbytes()].append(homes[old])
