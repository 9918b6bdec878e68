"""The driver: the command line, the coordinator, and the managers of its actors. Internal."""
