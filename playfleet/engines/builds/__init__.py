"""A game's build: finding it, identifying it, and copying it to other machines."""
