"""Kill a run at random instants, resume it each time, and compare its end with an undisturbed run's."""

import argparse
import contextlib
import json
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

# Checkpoints come so often that many kills land inside one.
SETTINGS = [
    "replay.prioritized=true",
    "replay.capacity=2000",
    "checkpoint.every=100",
    "log.every=100",
    "eval.episodes=2",
]


def start(folder: Path, steps: int) -> subprocess.Popen[str]:
    """Start a CartPole run in a new process, or resume the one in `folder`."""
    command = [sys.executable, "-m", "argmax", "train", "--config", "cartpole.yaml", "--device", "cpu"]
    arguments = [*command, "--out", str(folder), f"steps={steps}", *SETTINGS]
    return subprocess.Popen(arguments, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)


def saved_step(folder: Path) -> int:
    """The step of the run's latest checkpoint, or 0 if it has none."""
    manifest = folder / "state" / "manifest.json"
    while manifest.exists():
        with contextlib.suppress(PermissionError):  # on Windows, while it is being replaced
            return int(json.loads(manifest.read_text())["step"])
    return 0


def kill_once(folder: Path, steps: int, chance: random.Random) -> None:
    """Start or resume the run, kill it at a random instant, and exit if it did not resume cleanly.

    One kill in five comes during start-up, and the others once the run has saved a new checkpoint.
    """
    before = saved_step(folder)
    process = start(folder, steps)
    if chance.random() < 0.2:
        time.sleep(chance.uniform(0, 2))
    else:
        while process.poll() is None and saved_step(folder) == before:
            time.sleep(0.005)
        time.sleep(chance.uniform(0, 0.15))
    own_status = process.poll()
    process.kill()
    errors = process.communicate()[1]
    if process.returncode == 0:
        sys.exit("The run finished before all the kills. Raise --steps.")
    warnings = [line for line in errors.splitlines() if "warning" in line and "open in another program" not in line]
    if own_status or warnings or saved_step(folder) < before:
        sys.exit(f"The run did not resume cleanly:\n{errors}")


def finish(folder: Path, steps: int) -> None:
    """Start or resume the run, and wait for its end."""
    process = start(folder, steps)
    errors = process.communicate()[1]
    if process.returncode:
        sys.exit(errors)


def results(folder: Path) -> dict[str, bytes]:
    """The bytes in which two runs must agree: their logged steps, and each array of their last and best policies."""
    logged = [json.loads(line)["step"] for line in (folder / "metrics.jsonl").read_text().splitlines()]
    found = {"logged steps": np.array(logged).tobytes()}
    for name in ("last.npz", "best.npz"):
        with np.load(folder / name) as policy:
            found |= {f"{name}: {key}": policy[key].tobytes() for key in policy}
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=100)
    parser.add_argument("--steps", type=int, default=50_000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--hold", action="store_true", help="keep best.npz open meanwhile, as a notebook might")
    arguments = parser.parse_args()
    chance = random.Random(arguments.seed)
    inside_a_write = 0
    with tempfile.TemporaryDirectory() as scratch:
        killed = Path(scratch, "killed")
        undisturbed = Path(scratch, "undisturbed")
        with contextlib.ExitStack() as held:
            for number in range(1, arguments.kills + 1):
                if arguments.hold and (killed / "best.npz").exists():
                    held.enter_context((killed / "best.npz").open("rb"))
                earlier = set(killed.rglob("*.partial"))
                kill_once(killed, arguments.steps, chance)
                inside_a_write += bool(set(killed.rglob("*.partial")) - earlier)
                print(f"kill {number}: the checkpoint is at step {saved_step(killed):,}", file=sys.stderr)
            finish(killed, arguments.steps)
        if (killed / "best.npz.waiting").exists():
            print("best.npz was held to the end. The command is given again, to put the newer one in its place.")
            finish(killed, arguments.steps)
        finish(undisturbed, arguments.steps)
        ours = results(killed)
        expected = results(undisturbed)
    if differences := [name for name in expected if ours.get(name) != expected[name]]:
        sys.exit(f"These differ from the undisturbed run's: {', '.join(differences)}")
    print(f"{arguments.kills} kills, {inside_a_write} inside a write: the policies and logged steps are equal.")


if __name__ == "__main__":
    main()
