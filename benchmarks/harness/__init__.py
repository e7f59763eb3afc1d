"""The parts of `python -m benchmarks`: its rows, the running of a contender, and the description of the machine."""
