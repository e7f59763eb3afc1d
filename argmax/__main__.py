"""Runs the command line for `python -m argmax`."""

from argmax.cli import main

if __name__ == "__main__":
    main()
