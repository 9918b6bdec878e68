"""The commands. Each is a function that takes the parsed options and returns an exit code.

A module here that serves several commands imports Ray, torch and other slow packages only inside
the command that needs them.
"""

from playfleet.core.errors import UsageError
from playfleet.system import missing_runtime


def require_runtime() -> None:
    """Raise UsageError if a system library is missing that Ray or torch would fail to load."""
    if problem := missing_runtime():
        raise UsageError(problem)
