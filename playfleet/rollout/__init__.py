"""From exchanges with an engine to fragments: acting, recording and episode statistics."""
