"""The data that travels between the parts, and the seams that join them."""
