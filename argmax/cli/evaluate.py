"""Score a saved policy."""

import argparse
import contextlib
import csv
import dataclasses
import io
import json
import sys
from pathlib import Path
from typing import Any

import argmax
from argmax.cli.slow_imports import gc_paused_for_imports
from argmax.errors import ArgmaxError
from argmax.files import as_path, check_destination, saving, write_atomically


def add_play_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the options for playing episodes, which `argmax evaluate` and `argmax record` share."""
    parser.add_argument(
        "overrides", nargs="*", metavar="KEY=VALUE", help="name or change the environment, as in env.kwargs.split=test"
    )
    parser.add_argument("--episodes", metavar="N", type=int, default=10, help="how many to play (default: 10)")
    parser.add_argument("--seed", metavar="N", type=int, default=0, help="fixes the episodes (default: 0)")
    parser.add_argument("--epsilon", metavar="E", type=float, help="chance of a random action (default: the run's)")
    parser.add_argument("--max-steps", metavar="N", type=int, help="cut episodes off here (default: the run's)")
    parser.add_argument("--device", metavar="D", default="auto", help="auto, cpu, gpu or gpu:N")
    parser.add_argument("--trust", action="store_true", help="import the network or environment that the file names")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `argmax evaluate` to its parser."""
    parser.add_argument(
        "policy", metavar="POLICY_OR_RUN", help="a file, a run (its last.npz), pretrained:NAME or hf:USER/REPO"
    )
    add_play_arguments(parser)
    parser.add_argument("--opponent", metavar="WHO", help="in a game: random, self, a policy, or my_module:my_player")
    parser.add_argument("--opening-moves", metavar="N", type=int, help="start each game with 1 to N random moves")
    parser.add_argument("--json", action="store_true", help="print one JSON object for each policy")
    parser.add_argument("--all", action="store_true", help="score every policy that a run folder has kept")
    parser.add_argument("--csv", metavar="FILE", type=as_path, help="write a row for each episode")
    parser.add_argument("--video", metavar="FILE", type=as_path, help="film the first episode, as .mp4 or .gif")
    parser.add_argument("--q-bars", action="store_true", help="show the Q-values in the video")
    parser.add_argument("--saliency", action="store_true", help="show in the video where the network looks")
    parser.add_argument(
        "--filters", metavar="FILE", type=as_path, help="draw the first layer's filters, as .png or .pdf"
    )


def run(arguments: argparse.Namespace) -> None:
    """Play episodes with each policy and print its scores. Write the CSV, video and filters that are asked for."""
    _check_arguments(arguments)
    with gc_paused_for_imports():
        from argmax import evaluate, load
        from argmax.playing.games.results import MatchEvaluation
        from argmax.reports.tables import spreadsheet_cell
        from argmax.storage.run_folder import RunFolder

    options = {"seed": arguments.seed, "epsilon": arguments.epsilon, "max_steps": arguments.max_steps}
    options |= {"opponent": arguments.opponent, "opening_moves": arguments.opening_moves, "trust": arguments.trust}
    rows: list[list[Any]] = [["policy", "episode", "return", "length", "truncated", "same_as"]]
    for policy in RunFolder(as_path(arguments.policy)).policies() if arguments.all else [arguments.policy]:
        with contextlib.redirect_stdout(sys.stderr):  # whatever an environment prints is not a result
            agent = load(policy, arguments.device, trust=arguments.trust, overrides=arguments.overrides)
            _write_filters_and_video(agent, arguments, options)
            result = evaluate(agent, arguments.episodes, **options)
        fields = {"policy": str(policy), "mean_return": result.mean_return, "std_return": result.std_return}
        fields |= {"distinct_episodes": result.distinct_episodes, "interval": result.interval}
        fields |= {"success_rate": result.success_rate} | result.further_fields()
        text = f"{policy}: {result}" if arguments.all else str(result)
        print(json.dumps(fields | dataclasses.asdict(result)) if arguments.json else text, flush=True)
        episodes = zip(result.returns, result.lengths, result.truncated, result.same_as, strict=True)
        columns: dict[str, list[Any]] = {}
        if isinstance(result, MatchEvaluation):
            columns = {"seat": result.seats, "result": result.results}
        rows[0] += [name for name in columns if name not in rows[0]]
        for number, episode in enumerate(episodes):
            rows.append([Path(policy).name, number, *episode, *(column[number] for column in columns.values())])
    if arguments.csv:
        table = io.StringIO(newline="")
        csv.writer(table).writerows(map(spreadsheet_cell, row) for row in rows)
        with saving(arguments.csv, "the scores"), write_atomically(arguments.csv) as file:
            file.write(table.getvalue().encode())


def check_overrides(overrides: list[str]) -> None:
    """Refuse a `KEY=VALUE` argument that is not about the environment."""
    for text in overrides:
        if not text.startswith(("env.", "env=", "eval.env.", "eval.env=")):
            raise ArgmaxError(
                f"'{text}' should set a key of the environment, as in env.kwargs.split=test. The rest has flags, such "
                "as --episodes, and one policy plays at a time."
            )


def _check_arguments(arguments: argparse.Namespace) -> None:
    check_overrides(arguments.overrides)
    if (arguments.q_bars or arguments.saliency) and not arguments.video:
        raise ArgmaxError("--q-bars and --saliency are drawn on a video: add --video FILE.")
    if arguments.all and (arguments.video or arguments.filters):
        raise ArgmaxError("--video and --filters are for one policy, so they do not go with --all.")
    if arguments.filters and arguments.filters.suffix not in (".png", ".pdf", ".svg"):
        raise ArgmaxError(f"--filters should end in .png, .pdf or .svg, unlike {arguments.filters}.")
    for path in (arguments.csv, arguments.video, arguments.filters):
        check_destination(path)


def _write_filters_and_video(agent: "argmax.Agent", arguments: argparse.Namespace, options: dict[str, Any]) -> None:
    if arguments.filters:
        argmax.plot_filters(agent).savefig(arguments.filters, dpi=150)
    if arguments.video:
        argmax.video(agent, arguments.video, q_bars=arguments.q_bars, saliency=arguments.saliency, **options)
