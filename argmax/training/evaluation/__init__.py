"""Scores a run's policy while it trains, and keeps the best one."""
