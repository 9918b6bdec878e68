"""Checkpoint files with no weights, which pass for ours until torch opens them."""

import io
import pickle
import zipfile


def state(label):
    """The same label gives the same bytes."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        content = pickle.dumps({"format_version": 1, "label": label})
        archive.writestr(zipfile.ZipInfo("archive/data.pkl"), content)
    return buffer.getvalue()
