"""Captures CUDA graphs in such a way that a failed capture leaves the GPU usable."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

import torch

_failed: list[torch.cuda.CUDAGraph] = []  # torch's allocator may go on pointing at these


@contextmanager
def on_side_stream(stream: torch.cuda.Stream) -> Iterator[None]:
    """Run the context's work on this stream and this thread alone, backward passes included.

    cuBLAS and cuDNN initialize themselves for each stream and thread, which is not allowed during a
    capture.
    """
    torch.cuda.synchronize(stream.device)
    with torch.cuda.stream(stream), torch.autograd.set_multithreading_enabled(False):
        yield
    torch.cuda.synchronize(stream.device)


def graph_of(work: Callable[[], object]) -> torch.cuda.CUDAGraph:
    """Capture `work`. Call it within the `on_side_stream` in which its kernels have just run."""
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
    """Like `torch.cuda.graph`, but raises the first error and leaves the stream to the caller."""
    graph.capture_begin(capture_error_mode="thread_local")
    try:
        work()
    except Exception:
        with suppress(RuntimeError):
            graph.capture_end()
        raise
    graph.capture_end()
