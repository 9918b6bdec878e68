"""Trained policies outside training: finding one by its name, and acting with it."""
