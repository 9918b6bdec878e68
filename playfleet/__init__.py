"""Train game agents on a fleet of engine processes."""

import importlib
import os
from typing import TYPE_CHECKING, Any

from playfleet.core.errors import PlayfleetError, UsageError

if TYPE_CHECKING:
    from playfleet.inference.loaded import Policy, load_policy
    from playfleet.runs.reading import RunData, load_run
    from playfleet_cluster.api import compare, evaluate, match, sweep, train

__all__ = [
    "PlayfleetError",
    "Policy",
    "RunData",
    "UsageError",
    "compare",
    "evaluate",
    "load_policy",
    "load_run",
    "match",
    "sweep",
    "train",
]
__version__ = "0.3.0"

_HOMES = {  # of the names that need no driver
    **dict.fromkeys(("Policy", "load_policy"), "playfleet.inference.loaded"),
    **dict.fromkeys(("RunData", "load_run"), "playfleet.runs.reading"),
}

# onnxruntime reports to its makers unless this is set before it is first imported.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")


def __getattr__(name: str) -> Any:
    """Import the public API on first use. This is the library's only import of the driver."""
    if name not in __all__:
        raise AttributeError(f"playfleet has no '{name}'. It offers: {', '.join(__all__)}.")
    return getattr(importlib.import_module(_HOMES.get(name, "playfleet_cluster.api")), name)
