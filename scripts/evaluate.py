"""Score saved policies from a script: python scripts/evaluate.py RUN_OR_POLICY... [--episodes N]"""

import argparse
from pathlib import Path

import argmax
from argmax.storage.run_folder import RunFolder


def policies_in(path: Path) -> list[Path]:
    """The policy at `path`, or all those of a run folder."""
    return RunFolder(path).policies() if path.is_dir() else [path]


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
