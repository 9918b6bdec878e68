"""Measurements of speed, learning, recovery and memory. Run `python -m bench --help`."""
