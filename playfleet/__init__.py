"""Train game agents on a fleet of engine processes."""

__version__ = "0.1.0"
