"""Guards, which notice changes to the Python objects that a compiled function read, so that it is compiled again."""
