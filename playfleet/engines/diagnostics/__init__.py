"""Finding out what a game did: incidents, their evidence, replay and doctor's survey."""
