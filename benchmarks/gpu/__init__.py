"""The parts of `scripts/gpu_check.py`: the agents that it times, the jobs that time them, and its report."""
