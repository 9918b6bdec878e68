"""Plays a run's policy for people to see: `playfleet watch`, and the clips of a report."""
