"""The driver: command line, coordinator, step ledger and supervision. Internal."""
