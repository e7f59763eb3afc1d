"""Trains on tic-tac-toe or Connect Four by self-play with no config, and scores `best.npz` from both seats.

pip install 'argmax-rl[pettingzoo]'
python -m benchmarks.learning.games tictactoe --set agent.n_step=3
python -m benchmarks.learning.games connect_four --seeds 0
"""

import argparse
import tempfile
import time

import argmax
from benchmarks.learning.board_games import lost_lines, search


def report_tictactoe(agent):
    for seat, name in enumerate(("first", "second")):
        lost, lines = lost_lines(agent, seat)
        print(f"  moving {name}, it loses {lost} of all the {lines} lines of play")


def report_connect_four(agent):
    print(" ", argmax.evaluate(agent, 2000, opponent="random"))
    print(" ", argmax.evaluate(agent, 400, opponent=search))


REPORTS = {"tictactoe": report_tictactoe, "connect_four": report_connect_four}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("game", choices=list(REPORTS))
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--set", nargs="*", default=[], metavar="KEY=VALUE")
    parser.add_argument("--out", help="a folder to keep the runs in")
    arguments = parser.parse_args()
    for seed in arguments.seeds:
        keys = [f"env.id=pettingzoo.classic.{arguments.game}_v3:env", f"seed={seed}", *arguments.set]
        with tempfile.TemporaryDirectory() as scratch:
            started = time.process_time()
            run = argmax.train(None, keys, f"{arguments.out or scratch}/seed={seed}", progress=False)
            summary = run.summary
            print(
                f"seed {seed}: {summary['steps']:,} steps in {summary['seconds']:.0f} s, with "
                f"{time.process_time() - started:.0f} s of CPU time; best.npz is from step {summary['best_step']:,}",
                flush=True,
            )
            REPORTS[arguments.game](argmax.load(run.path / "best.npz", overrides={"threads": 1}))


if __name__ == "__main__":
    main()
