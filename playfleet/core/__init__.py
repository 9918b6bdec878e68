"""The data that passes between the parts of playfleet, and the interfaces that join them."""
