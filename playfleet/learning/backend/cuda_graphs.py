"""Makes CUDA graphs, so that a capture that fails leaves the GPU as usable as it was."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

import torch

_failed: list[torch.cuda.CUDAGraph] = []  # torch's allocator may go on pointing at these


@contextmanager
def aside(stream: torch.cuda.Stream) -> Iterator[None]:
    """Work on this stream and this thread alone, gradients included.

    cuBLAS and cuDNN set themselves up for each stream and thread, and must not during a capture.
    """
    torch.cuda.synchronize(stream.device)
    with torch.cuda.stream(stream), torch.autograd.set_multithreading_enabled(False):
        yield
    torch.cuda.synchronize(stream.device)


def graph_of(work: Callable[[], object]) -> torch.cuda.CUDAGraph:
    """Call it within the `aside` in which the same kernels have just run."""
    graph = torch.cuda.CUDAGraph()
    try:
        _capture(graph, work)
    except Exception:
        _failed.append(graph)
        # Some releases of torch refuse to draw random numbers until a capture has ended well.
        _capture(torch.cuda.CUDAGraph(), lambda: torch.ones(1, device="cuda"))
        raise
    return graph


def _capture(graph: torch.cuda.CUDAGraph, work: Callable[[], object]) -> None:
    """`torch.cuda.graph` would hide the first error, and stay on its stream after one."""
    graph.capture_begin(capture_error_mode="thread_local")
    try:
        work()
    except Exception:
        with suppress(RuntimeError):
            graph.capture_end()
        raise
    graph.capture_end()
