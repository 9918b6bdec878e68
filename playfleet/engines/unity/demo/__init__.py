"""A small game that runs as a process of its own and speaks to us as a Unity build does."""

from pathlib import Path

from playfleet.core.child_python import main_arguments

ARGUMENTS = main_arguments(f"{__name__}.__main__")
"""The `env_args` that launch it when `env_path` is `sys.executable`."""

CONFIG = Path(__file__).with_name("demo.yaml")
