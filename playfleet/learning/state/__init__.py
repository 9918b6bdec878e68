"""A learner's checkpoint file: its format, and restoring an algorithm from it."""
