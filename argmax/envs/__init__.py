"""Making environments, stepping many at once, and turning their observations and actions into arrays."""
