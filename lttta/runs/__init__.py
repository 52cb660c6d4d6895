"""A run's folder: what is written there, and the one way to read it."""
