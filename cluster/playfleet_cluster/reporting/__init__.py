"""What a run tells its user: statistics, the summary, the console and Prometheus."""
