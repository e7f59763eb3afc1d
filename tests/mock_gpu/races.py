"""Runs kernels under the race detector of `races.cpp`, on the arrays that they are really launched with."""

import collections
import contextlib
import re

from tests.mock_gpu.compiler import threads_library

MARK = "constexpr int THREADS"  # in each module that Argmax generates, and in none of CuPy's
LAUNCHES = 3  # of each distinct kernel. What a routine touches depends on its data, so one is too few


class RaceDetector:
    """While `is_on`, it watches the first launches of each distinct generated kernel, and adds any race to `faults`.

    Attributes:
        launches: How often each distinct kernel was launched, by its source and its grid.
    """

    def __init__(self, faults):
        self.is_on = False
        self.launches = collections.Counter()
        self._faults = faults

    def watches(self, source):
        return self.is_on and MARK in source

    @contextlib.contextmanager
    def watching(self, name, source, library, grid):
        """A block in which the entry point `name` of a module runs. `library` is the module's build for the host."""
        is_watched = hasattr(library, "watch_library")
        if is_watched:
            key = (_kernel_source(name, source), grid)
            self.launches[key] += 1
            is_watched = self.launches[key] <= LAUNCHES
        if is_watched:
            library.watch_library()
        yield
        if is_watched and (race := threads_library().stop_watching()):
            self._faults.append(f"in {name}, {race.decode()}, with no barrier between")


def _kernel_source(name, source):
    """An entry point's source with its structs, less its name, which differs from one module to the next."""
    start = re.search(rf"struct {name}_|__global__ void {name}\(", source).start()
    end = source.find("\n}\n", source.index(f"void {name}("))
    return source[start:end].replace(name, "")
