"""The learning suite: how good an agent is after a number of steps."""
