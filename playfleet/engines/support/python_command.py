"""Runs one of our modules in a new Python, without letting the user's files replace any import."""


def module_arguments(module: str) -> list[str]:
    """Return Python's arguments for calling `module.main()`, with the current folder off the path.

    `python -m` searches the current folder first, so a user's `random.py` or `numpy.py` would be
    imported in place of the real one. `-P` prevents that only from Python 3.11 on, and `-I` would
    also ignore PYTHONPATH and the user's site-packages.
    """
    # With -c, the current folder is the empty entry. `sys` is built in, and cannot be replaced.
    drop_current_folder = "import sys; sys.path[:] = filter(None, sys.path)"
    return ["-c", f"{drop_current_folder}; from {module} import main; main()"]
