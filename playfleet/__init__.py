"""Train game agents on a fleet of engine processes."""

import os

__version__ = "0.1.0"

# onnxruntime reports to its makers unless this is set before it is first imported.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
