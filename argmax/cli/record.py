"""Record demonstrations, from a saved policy or from the keyboard."""

import argparse
import contextlib
import sys

from argmax.cli.evaluate import add_play_arguments, check_overrides
from argmax.errors import ArgmaxError
from argmax.files import as_path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `argmax record` to its parser."""
    parser.add_argument(
        "source",
        metavar="POLICY",
        help="a policy, its name or a run; with --human, also a config or an id",
    )
    parser.add_argument(
        "--out", metavar="FILE", type=as_path, required=True, help="the file to write, such as demos.npz"
    )
    parser.add_argument("--human", action="store_true", help="play it yourself, in a window")
    parser.add_argument("--fps", metavar="N", type=float, help="with --human, steps a second; 0 waits for each key")
    add_play_arguments(parser)


def run(arguments: argparse.Namespace) -> None:
    """Record episodes to `--out`, which must not exist yet, and print their count and mean return."""
    if arguments.out.exists():
        raise ArgmaxError(f"{arguments.out} exists already. Remove it, or choose another --out.")
    check_overrides(arguments.overrides)
    if arguments.human and arguments.overrides:
        raise ArgmaxError("--human takes no KEY=VALUE. Give it a config that has those keys.")
    from argmax import load, record
    from argmax.playing.keyboard import env_settings_in, record_keyboard
    from argmax.storage.scores import score_text

    common = {"seed": arguments.seed, "max_steps": arguments.max_steps}
    with contextlib.redirect_stdout(sys.stderr):
        if arguments.human:
            settings = env_settings_in(arguments.source, arguments.trust)
            demonstrations = record_keyboard(settings, arguments.episodes, arguments.out, arguments.fps, **common)
        else:
            agent = load(arguments.source, arguments.device, trust=arguments.trust, overrides=arguments.overrides)
            demonstrations = record(agent, arguments.episodes, arguments.out, epsilon=arguments.epsilon, **common)
    returns = demonstrations.returns
    score = score_text(float(returns.mean()))
    print(f"{arguments.out}: {len(returns)} episodes, {len(demonstrations):,} steps, mean return {score}")
