"""Starts a Python for one of our modules, in a way that the user's files cannot disturb."""


def main_arguments(module: str) -> list[str]:
    """Return the arguments for `python` that call the module's `main` with those that follow.

    `python -m` would put the current folder first on the import path, where a user's random.py or
    ray.py would replace the real module. Here the folder comes last, so that only the user's own
    modules, such as that of a `module:Class` plug-in, are found in it. `-P` needs Python 3.11,
    and `-I` would also ignore PYTHONPATH.
    """
    return [
        "-c",
        "import os, sys; sys.path[:] = [*filter(None, sys.path), os.getcwd()]; "
        f"from {module} import main; sys.exit(main(*sys.argv[1:]))",
    ]
