"""Score a saved policy."""

import argparse
import contextlib
import dataclasses
import json
import sys


def add_play_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--episodes", metavar="N", type=int, default=10, help="how many to play (default: 10)")
    parser.add_argument("--seed", metavar="N", type=int, default=0, help="fixes the episodes (default: 0)")
    parser.add_argument("--epsilon", metavar="E", type=float, help="chance of a random action (default: the run's)")
    parser.add_argument("--max-steps", metavar="N", type=int, help="cut episodes off here (default: the run's)")
    parser.add_argument("--device", metavar="D", default="auto", help="auto, cpu, gpu or gpu:N")
    parser.add_argument("--trust", action="store_true", help="import the network or environment that the file names")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("policy", metavar="POLICY_OR_RUN", help="a policy file, or a run folder for its last.npz")
    add_play_arguments(parser)
    parser.add_argument("--json", action="store_true", help="print one JSON object")


def run(arguments: argparse.Namespace) -> None:
    from argmax import evaluate, load

    with contextlib.redirect_stdout(sys.stderr):  # whatever an environment prints is not a result
        agent = load(arguments.policy, arguments.device, trust=arguments.trust)
        result = evaluate(
            agent, arguments.episodes, arguments.seed, epsilon=arguments.epsilon, max_steps=arguments.max_steps
        )
    means = {"mean_return": result.mean_return, "std_return": result.std_return}
    print(json.dumps(means | dataclasses.asdict(result)) if arguments.json else result)
