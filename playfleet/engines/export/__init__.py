"""Model files: writing a policy as a game loads it, and reading such a file back."""
