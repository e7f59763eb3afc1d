"""`argmax tune`: a search for the values of a config's keys that score best."""
