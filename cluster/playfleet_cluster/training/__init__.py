"""A training run: its state, the coordinator's loop, and the learner's manager."""
