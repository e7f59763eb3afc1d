"""Atari games: ALE's emulators, and the preprocessing of their frames."""
