"""The one training loop, and the tasks that it pauses for."""
