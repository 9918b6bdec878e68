"""Ray: starting or joining it, placing actors, and noticing that one is lost."""
