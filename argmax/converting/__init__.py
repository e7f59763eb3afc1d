"""Reads what other libraries saved, with neither those libraries nor any code from the files."""
