"""Work as a Ray job, submitted through the Jobs API from a machine outside the cluster."""
