"""A run's checkpoints: in memory, on disk, and as another run's starting point."""
