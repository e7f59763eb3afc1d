"""Play a game against a saved policy, in the terminal."""

import argparse
import secrets

from argmax.errors import ArgmaxError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `argmax play` to its parser."""
    parser.add_argument("policy", metavar="POLICY_OR_RUN", help="a file, a run (its last.npz) or hf:USER/REPO")
    parser.add_argument("--seat", metavar="PLAYER", help="the player that you are (default: the game's first)")
    parser.add_argument("--seed", metavar="N", type=int, help="fixes the game's chance (default: a new one each time)")
    parser.add_argument("--trust", action="store_true", help="import the network or the game that the file names")


def run(arguments: argparse.Namespace) -> None:
    """Play one game, in which the policy has all the other seats."""
    if (arguments.seed or 0) < 0:
        raise ArgmaxError(f"--seed should be a whole number from 0 up, not {arguments.seed}.")
    from argmax import load
    from argmax.playing.games.terminal import play_in_terminal

    seed = secrets.randbits(31) if arguments.seed is None else arguments.seed
    play_in_terminal(load(arguments.policy, "cpu", trust=arguments.trust), arguments.seat, seed)
