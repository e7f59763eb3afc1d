"""Trains runs that are broken in known ways, and sound ones, and counts how often the doctor is right about them.

python -m benchmarks.doctor.causes runs/doctor

It takes about 7 minutes on one core. Runs that the folder has already are only read.
"""

import argparse
import logging
from pathlib import Path

import argmax
from argmax.training.health.report import examine
from benchmarks.doctor.cases import BROKEN, HELD_OUT, SOUND, TUNING


def first_cause(case, folder):
    """The name of the gravest cause that the doctor finds in a case's run, or None if it names no key to change."""
    if not (folder / "summary.json").exists():
        argmax.train(case.config, case.keys | {"threads": 1}, folder, progress=False)
    (examination,) = examine(folder)
    return examination.gravest and examination.gravest.name.lower()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("--part", choices=[TUNING, HELD_OUT], help="only this part of the runs")
    arguments = parser.parse_args()
    logging.disable(logging.WARNING)
    for part in [arguments.part] if arguments.part else [TUNING, HELD_OUT]:
        for kind, cases in [("broken", BROKEN), ("sound", SOUND)]:
            verdicts = []
            for case in (case for case in cases if case.part == part):
                found = first_cause(case, arguments.out / case.name)
                verdicts.append(found == case.cause)
                print(f"  {'right' if verdicts[-1] else 'WRONG'}  {case.name}: {found or 'no alarm'}", flush=True)
            print(f"{part}, {kind}: right about {sum(verdicts)} of {len(verdicts)}")


if __name__ == "__main__":
    main()
