"""The links and functions that Q-networks are made of."""
