"""The run folder: checkpoints, statistics, incidents and the summary."""
