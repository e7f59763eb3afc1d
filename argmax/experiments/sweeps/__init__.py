"""`argmax sweep`: named variants, a grid of settings, and seeds."""
