"""Compares runs: reads their learning curves, ranks them, and writes a report."""
