"""Turns an environment's observations and actions into the arrays that a network and a replay take, and back."""
