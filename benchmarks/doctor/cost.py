"""Measures the share of a run's time that its vital signs take.

python -m benchmarks.doctor.cost cartpole.yaml --pairs 5       # whole runs, with the signs and without, in turn
python -m benchmarks.doctor.cost atari.yaml --until 10000      # a clock on the signs, in a run's first steps

The clock misses indirect costs, such as cold caches, and the pairs are lost in the noise of a busy machine.
"""

import argparse
import collections
import statistics
import tempfile
import time
from unittest import mock

import argmax
from argmax.training.health.alarm import Alarm
from argmax.training.health.random_floor import RandomFloor
from argmax.training.health.value_check import ValueCheck
from argmax.training.health.vital_signs import VitalSigns

TIMED = [(VitalSigns, "run"), (Alarm, "run"), (ValueCheck, "add"), (ValueCheck, "signs"), (RandomFloor, "signs")]


def train(config, overrides, callbacks=()):
    with tempfile.TemporaryDirectory() as out:
        return argmax.train(config, overrides, out, callbacks=callbacks, progress=False).agent


def compare_pairs(config, overrides, pairs, clock):
    train(config, [*overrides, "steps=5000"])  # compiles
    seconds = {True: [], False: []}
    for pair in range(pairs):
        for is_on in (pair % 2 == 0, pair % 2 == 1):
            started = clock()
            train(config, [*overrides, f"log.vital_signs={is_on}"])
            seconds[is_on].append(clock() - started)
    for is_on, times in seconds.items():
        print(f"log.vital_signs={is_on}: {', '.join(f'{one:.2f}' for one in times)} s")
    print(f"the median pair: {statistics.median(on / off - 1 for on, off in zip(*seconds.values(), strict=True)):+.1%}")


def time_the_signs(config, overrides, until, clock):
    """Random play comes once, so its time is set against that of all the config's steps, at the speed seen."""
    spent = collections.Counter()
    marks = []  # the step and the clock at each line of the log
    own_cost = -statistics.fmean(clock() - clock() for _ in range(10_000))  # of reading the clock

    def timed(owner, name):
        function = getattr(owner, name)

        def wrapper(*arguments):
            started = clock()
            result = function(*arguments)
            spent[f"{owner.__name__}.{name}"] += clock() - started - own_cost
            return result

        return mock.patch.object(owner, name, wrapper)

    def stop(agent, line):
        marks.append((agent.steps, clock()))
        return until is not None and agent.steps >= until

    patches = [timed(*method) for method in TIMED]
    for patch in patches:
        patch.start()
    agent = train(config, overrides, [stop])
    for patch in patches:
        patch.stop()
    (first, started), *_, (last, ended) = [mark for mark in marks if mark[0] > agent.config.agent.learning_starts]
    per_step = (ended - started) / (last - first)
    lengths = dict.fromkeys(spent, agent.steps) | {"RandomFloor.signs": agent.config.steps}
    shares = {name: seconds / (per_step * lengths[name]) for name, seconds in spent.items()}
    for name, share in shares.items():
        print(f"{name:<20}{spent[name]:8.3f} s {share:7.2%}")
    print(f"in all {sum(shares.values()):.2%}, at {1 / per_step:,.0f} steps a second")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("config")
    parser.add_argument("overrides", nargs="*", metavar="KEY=VALUE")
    parser.add_argument("--pairs", type=int, help="compare this many pairs of whole runs")
    parser.add_argument("--until", type=int, metavar="STEP", help="stop the run here")
    parser.add_argument("--cpu-time", action="store_true", help="count CPU seconds, for a busy machine")
    arguments = parser.parse_intermixed_args()
    clock = time.process_time if arguments.cpu_time else time.perf_counter
    if arguments.pairs:
        compare_pairs(arguments.config, arguments.overrides, arguments.pairs, clock)
    else:
        time_the_signs(arguments.config, arguments.overrides, arguments.until, clock)


if __name__ == "__main__":
    main()
