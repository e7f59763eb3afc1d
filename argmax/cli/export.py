"""Write a policy as a model for ONNX or PyTorch, or as plain weights."""

import argparse

from argmax.errors import ArgmaxError
from argmax.files import as_path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `argmax export` to its parser."""
    parser.add_argument(
        "policy", metavar="POLICY", help="a file, a run (its last.npz), pretrained:NAME or hf:USER/REPO"
    )
    parser.add_argument(
        "--out", metavar="FILE", type=as_path, required=True, help="ending in .onnx, .pt2, .safetensors, .npz or .h5"
    )
    parser.add_argument("--actions", action="store_true", help="also give the best action, and take any action mask")
    parser.add_argument("--trust", action="store_true", help="import the network that the file names")


def run(arguments: argparse.Namespace) -> None:
    """Export the policy's network to `--out`, which must not exist yet."""
    if arguments.out.exists():  # it may be a policy, which holds more than an export does
        raise ArgmaxError(f"{arguments.out} exists already. Remove it, or choose another --out.")
    from argmax import export, load

    export(load(arguments.policy, "cpu", trust=arguments.trust), arguments.out, actions=arguments.actions)
