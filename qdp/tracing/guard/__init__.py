"""Finding the Python state that a call can read, so that a guard can watch it."""
