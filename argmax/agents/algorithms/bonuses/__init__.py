"""Bonuses for novelty: rewards that a plug computes within each update, so that they are never stored or reported."""
