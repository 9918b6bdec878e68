"""Algorithms, reward signals and checkpoints. Runs without Ray."""
