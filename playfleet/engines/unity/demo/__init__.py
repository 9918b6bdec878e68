"""A small game that runs as a process of its own and speaks to us as a Unity build does."""

from pathlib import Path

ARGUMENTS = ["-m", __name__]
"""The `env_args` that launch it when `env_path` is `sys.executable`."""

CONFIG = Path(__file__).with_name("demo.yaml")
