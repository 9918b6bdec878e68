"""Running gradient steps fast on a CPU or a GPU."""
