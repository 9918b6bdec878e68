"""The ONNX graph that a policy travels as: its tensors' names, and how to run it.

It takes float observations and memory, and gives what it has of MEAN, LOG_STD, LOGITS and
NEXT_MEMORY. Its operators are those that Unity imports, so an export only adds to it.
"""

from functools import cache
from typing import Any

import onnxruntime

OPSET, IR_VERSION = 9, 4

GPU = "CUDAExecutionProvider"

MEMORY = "memory"  # [agent, memory size]
MEAN = "mean"  # [agent, continuous]
LOG_STD = "log_std"  # [agent or 1, continuous]
LOGITS = "logits"  # [agent, sum of branches]; not yet masked
NEXT_MEMORY = "next_memory"

CLIP_RANGE = 3.0  # the "clip" squash maps this much of a sample to 1
FORBIDDEN = -1e30  # the logit of a masked action; finite, so that 0 * FORBIDDEN is 0


def observation_name(sensor: int) -> str:
    return f"obs_{sensor}"


@cache
def has_gpu_build() -> bool:
    """Whether onnxruntime-gpu is installed. If so, this readies it."""
    found = GPU in onnxruntime.get_available_providers()
    if found and hasattr(onnxruntime, "preload_dlls"):  # since 1.21
        onnxruntime.preload_dlls()  # without torch, nothing else finds the CUDA that pip brought
    return found


def open_session(graph: bytes, gpu: bool = False) -> Any:
    """A session on the calling thread alone, which leaves the other cores to the games.

    If the `gpu` cannot be used, onnxruntime takes the CPU.
    """
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    options.log_severity_level = 3
    providers: list[Any] = ["CPUExecutionProvider"]
    if gpu:
        # Every update brings a new session, which has no time to search for algorithms.
        exact_and_quick = {"use_tf32": 0, "cudnn_conv_algo_search": "HEURISTIC"}
        providers.insert(0, (GPU, exact_and_quick))
    return onnxruntime.InferenceSession(graph, options, providers=providers)


def branch_grid(branches: tuple[int, ...]) -> tuple[list[list[int]], list[list[bool]]]:
    """Lays the joined branches out as [branch, choice]: each cell's column, and if it is real."""
    choices = range(max(branches, default=0))
    starts = [sum(branches[:branch]) for branch in range(len(branches))]
    columns = [
        [start + min(choice, size - 1) for choice in choices]
        for start, size in zip(starts, branches, strict=True)
    ]
    return columns, [[choice < size for choice in choices] for size in branches]
