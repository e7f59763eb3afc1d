"""Time and memory of saving a full Atari replay, and memory over a long run: python -m benchmarks.scaling.memory"""

import argparse
import resource
import tempfile
import threading
import time
from collections.abc import Callable
from pathlib import Path

import psutil

import argmax
from argmax.storage.checkpoints import Checkpoints
from argmax.storage.metrics_file import read_rows
from benchmarks.ours import add_steps, full_replay


def peak_megabytes() -> float:
    """The most RAM that this process has held so far."""
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6


def timed(what: str, work: Callable[[], object]) -> None:
    """Call `work`, and print its seconds and the peak memory before and after, under the label `what`."""
    started = time.perf_counter()
    before = peak_megabytes()
    work()
    print(
        f"{what}: {time.perf_counter() - started:.1f} s, peak memory from {before:,.0f} to {peak_megabytes():,.0f} MB"
    )


def checkpoint(capacity: int, folder: Path) -> None:
    """Time the first save of a full replay, a later save, and the loading of that checkpoint."""
    agent = full_replay(capacity)
    replay = agent.core.learner.replay
    checkpoints = Checkpoints(folder)
    timed(
        f"first save of {len(replay):,} steps",
        lambda: checkpoints.save(1, agent.core.get_state(), replay.segments, None),
    )
    add_steps(agent, 50_000)
    timed("next save, 50,000 steps later", lambda: checkpoints.save(2, agent.core.get_state(), replay.segments, None))
    timed("verifying and loading it", lambda: Checkpoints(folder).read_replay(replay.segments))


def long_run(folder: Path, capacity: int = 10_000) -> None:
    """Train on Pong, with checkpoints, until the replay has been filled ten times. Print the RAM after each fill."""
    settings = {"steps": 10 * capacity, "replay.capacity": capacity, "checkpoint.every": capacity // 2, "device": "cpu"}
    settings |= {"agent.learning_starts": 1000, "agent.train_every": 64, "eval.episodes": 0}
    run = threading.Thread(target=argmax.train, args=("atari.yaml", settings, folder), kwargs={"progress": False})
    run.start()
    sizes: dict[int, float] = {}
    while run.is_alive():
        rows = read_rows(folder / "metrics.jsonl")
        sizes.setdefault(rows[-1]["step"] // capacity if rows else 0, psutil.Process().memory_info().rss / 1e6)
        time.sleep(0.1)
    print("MB after each fill of the replay:", ", ".join(f"{size:.1f}" for fill, size in sizes.items() if fill))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["checkpoint", "long-run"])
    parser.add_argument("--capacity", type=int, default=1_000_000, help="of the saved replay")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        if arguments.what == "checkpoint":
            checkpoint(arguments.capacity, Path(folder))
        else:
            long_run(Path(folder))


if __name__ == "__main__":
    main()
