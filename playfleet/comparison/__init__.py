"""Which runs are better: their histories, the statistics, and the report."""
