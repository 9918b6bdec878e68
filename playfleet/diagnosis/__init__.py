"""Notices why a behavior is not learning. Monitors measure its steps, and rules judge them."""
