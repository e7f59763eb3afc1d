"""List the shipped configs, sweeps and tunings, or print one."""

import argparse

from argmax.config.shipped import find_config, shipped_configs, summary_line


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `argmax configs` to its parser."""
    parser.add_argument("name", nargs="?", help="the config to print")


def run(arguments: argparse.Namespace) -> None:
    """Print the named config, or with no name list all the shipped ones."""
    shipped = shipped_configs() | shipped_configs("*/*.yaml")
    if arguments.name:
        print((shipped.get(arguments.name) or find_config(arguments.name)).read_text(encoding="utf-8"), end="")
        return
    for name, path in shipped.items():
        print(f"{name:<{max(map(len, shipped)) + 2}}{summary_line(path)}")
