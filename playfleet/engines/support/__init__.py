"""Internal helpers that several engines share."""
