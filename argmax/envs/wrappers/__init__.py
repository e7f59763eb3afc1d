"""Wrappers that bring any environment to one convention, and ways to inspect a user's wrappers."""
