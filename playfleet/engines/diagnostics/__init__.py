"""Finds out what a game did: incidents and their evidence, replay, and the doctor's survey."""
