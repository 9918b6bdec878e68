"""Plays a policy for people to see, in a window or in a video. It needs neither Ray nor torch."""
