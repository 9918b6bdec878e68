"""Behaves towards a trainer as a game with Learning Agents does. It imports none of playfleet."""
