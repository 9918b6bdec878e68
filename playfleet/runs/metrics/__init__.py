"""A run's statistics: Parquet datasets, TensorBoard events and users' sinks."""
