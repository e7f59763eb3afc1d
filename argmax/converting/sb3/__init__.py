"""Turns the zip of a Stable-Baselines3 DQN or QR-DQN into an ordinary policy."""
