"""The policy's ONNX graph inside a checkpoint file, with which it can be played without torch.

A checkpoint is a zip archive, and torch ignores an entry that it did not write.
"""

import io
import zipfile

from playfleet.core.policy import Weights
from playfleet.policy.header import Header, outline

_GRAPH, _MEMORY_SIZE = "policy.graph", "policy.memory_size"


def embed_graph(state: bytes, weights: Weights) -> bytes:
    """Return the checkpoint file with the graph of its own policy added, unless it has one."""
    file = io.BytesIO(state)
    with zipfile.ZipFile(file, "a") as archive:
        for name, content in (_GRAPH, weights.graph), (_MEMORY_SIZE, b"%d" % weights.memory_size):
            if (path := _path(archive, name)) not in archive.namelist():
                archive.writestr(zipfile.ZipInfo(path), content)  # undated, so that runs repeat
    return file.getvalue()


def embedded_weights(state: bytes, source: str) -> Weights | None:
    """Read a checkpoint's policy, or None if it has no graph. Raises UsageError for damage."""
    content = outline(io.BytesIO(state), source)
    with zipfile.ZipFile(io.BytesIO(state)) as archive:
        paths = [_path(archive, name) for name in (_GRAPH, _MEMORY_SIZE)]
        if not set(paths) <= set(archive.namelist()):
            return None
        graph, memory_size = map(archive.read, paths)
    header = Header.of(content, source)
    return Weights(header.spec, header.updates, graph, header.squash, int(memory_size), False)


def _path(archive: zipfile.ZipFile, name: str) -> str:
    """Place an entry in the one folder that torch allows an archive."""
    return f"{archive.namelist()[0].partition('/')[0]}/{name}"
