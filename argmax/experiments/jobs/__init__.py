"""Runs many trainings side by side, in local processes or on Ray."""
