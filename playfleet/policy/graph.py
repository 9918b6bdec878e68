"""The ONNX graph in which a policy is sent to workers: its tensors' names, and how to run it.

Its inputs are float observations and memory. Its outputs are those of MEAN, LOG_STD, LOGITS and
NEXT_MEMORY that the policy has. It uses only operators that Unity imports, so an export only adds
to it.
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
    """Return the name of the graph's input for the sensor with this index."""
    return f"obs_{sensor}"


@cache
def has_gpu_build() -> bool:
    """Return whether onnxruntime-gpu is installed, and if so load its CUDA libraries."""
    found = GPU in onnxruntime.get_available_providers()
    if found and hasattr(onnxruntime, "preload_dlls"):  # since 1.21
        onnxruntime.preload_dlls()  # without torch, nothing else finds the CUDA that pip brought
    return found


def open_session(graph: bytes, gpu: bool = False) -> Any:
    """Open a single-threaded onnxruntime session, which leaves the other cores to the games.

    If `gpu` is set and none can be used, onnxruntime falls back to the CPU.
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
    """Lay the branches out as [branch, choice]. Returns each cell's column, and if it is valid."""
    choices = range(max(branches, default=0))
    starts = [sum(branches[:branch]) for branch in range(len(branches))]
    columns = [
        [start + min(choice, size - 1) for choice in choices]
        for start, size in zip(starts, branches, strict=True)
    ]
    return columns, [[choice < size for choice in choices] for size in branches]
