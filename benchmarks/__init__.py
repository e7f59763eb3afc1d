"""Benchmarks of Argmax's speed, use of RAM and learning. `python -m benchmarks --help` lists the rows that it times.

- `harness/` defines those rows, and runs each contender in a process of its own.
- `ours.py`, `ideas.py` and `whole_runs.py` are Argmax's side of the rows, with the custom plugs in `plugs.py` and the
  custom environments in `cheap_tasks.py`.
- `peers/` is the side of PyTorch, Stable-Baselines3, SBX and Rejax.
- `work.py` and `small_work.py` have the settings and the timer that both sides share.
- `learning/` trains agents on tasks, and scores them.
- `scaling/` measures Ape-X with more actors, and the RAM of a large replay.
- `gpu/` has the timings and the report of `scripts/gpu_check.py`.

`--against` looks for Argmax's three modules under those names in the other checkout, so they must not move.
"""
