"""`argmax sweep`: a grid of configs and seeds."""
