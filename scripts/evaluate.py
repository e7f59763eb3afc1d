"""Score saved policies from a script: python scripts/evaluate.py RUN_OR_POLICY... [--episodes N]"""

import argparse
from pathlib import Path

import argmax


def policies_in(path: Path) -> list[Path]:
    """The policy at `path`, or a run folder's: those that `checkpoint.keep_policies` kept, the best and the last."""
    if not path.is_dir():
        return [path]
    kept = sorted(path.glob("policies/*.npz"), key=lambda policy: int(policy.stem))
    return [*kept, path / "best.npz", path / "last.npz"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("paths", nargs="+", type=Path)
    parser.add_argument("--episodes", type=int, default=10)
    arguments = parser.parse_args()
    try:
        for policy in [policy for path in arguments.paths for policy in policies_in(path)]:
            agent = argmax.load(policy)
            print(f"{policy}: {argmax.evaluate(agent, arguments.episodes, seed=0)}")
    except argmax.ArgmaxError as error:
        parser.error(str(error))


if __name__ == "__main__":
    main()
