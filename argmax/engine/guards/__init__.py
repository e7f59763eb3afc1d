"""Notices when the Python objects that a compiled function has read are changed, so that it is compiled again."""
