"""Lets a seed reach an environment that draws from `np.random`, from `random` or from its spaces' `sample()`.

Each environment has a stream, or random sequence of its own, in both of the process's global generators. NumPy's
generator is a pointer, which is swapped around every call. Python's is 2.5 kB of state, so a stream stays in it until
another one needs it, and is then copied out.
"""

import contextlib
import copy
import ctypes
import random
import threading
import weakref
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from argmax.engine.random_streams import derive_seed
from argmax.envs.wrappers.layers import class_names

# Packages whose environments and wrappers draw only from generators that `reset` seeds.
_SELF_CONTAINED = {"gymnasium", "minatar", "ale_py", "argmax"}
_numpy_random: Any = np.random
_get_bit_generator = _numpy_random.get_bit_generator
_set_bit_generator = _numpy_random.set_bit_generator
# The innermost environment that each space belongs to, by the space's id.
_space_owners: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()


def _state_of(generator: random.Random) -> Any:
    """A writable view of the bytes in which a generator of Python's keeps its Mersenne Twister.

    They are all that its base class, which is written in C, adds to an object. Copying them takes a hundredth of the
    time of `getstate` and `setstate`, which make and read 625 integers.
    """
    size = random.Random.__bases__[0].__basicsize__ - object.__basicsize__
    return memoryview((ctypes.c_ubyte * size).from_address(id(generator) + object.__basicsize__)).cast("B")


_global_generator: Any = random.getstate.__self__  # type: ignore[attr-defined]
_global_state = _state_of(_global_generator)


class _PythonStream:
    """A state of Python's global generator. It is out of date while it is in the generator, and None at first."""

    def __init__(self) -> None:
        self.twister: bytes | None = None
        self.spare_gaussian: float | None = None  # `gauss` draws two numbers at once


class _PythonGenerator:
    """Keeps track of whose stream (random state) is in Python's global generator: an environment's or the caller's.

    Attributes:
        active: The stream of the code that is running: an environment's, or else the caller's.
        current: The stream in the generator. While that `is_lent`, an environment's stays in it after its call.
    """

    def __init__(self) -> None:
        self.callers = _PythonStream()
        self.active = self.callers
        self.current = self.callers
        self.is_lent = False

    def switch_to(self, stream: _PythonStream) -> None:
        """Put the random state `stream` into Python's global generator, unless it is there."""
        if stream is not self.current:
            current = self.current
            current.twister = _global_state.tobytes()
            current.spare_gaussian = _global_generator.gauss_next
            if stream.twister:
                _global_state[:] = stream.twister
                _global_generator.gauss_next = stream.spare_gaussian
            self.current = stream


_python = _PythonGenerator()
Outer = tuple[Any, _PythonStream]
"""The streams in NumPy's and Python's global generators, to go back to after an environment's call."""


def _is_main_thread() -> bool:
    """Whether this thread may swap the global generators. They belong to the whole process, so only one thread does."""
    return threading.get_ident() == threading.main_thread().ident


def take_generators() -> Outer | None:
    """Note whose streams the global generators have, before `RandomStreams.activate` replaces them.

    The result is for `give_generators_back`. It is None in a thread that may not swap them.
    """
    return (_get_bit_generator(), _python.active) if _is_main_thread() else None


def give_generators_back(outer: Outer) -> None:
    """Put back the streams that `take_generators` found."""
    generator, _python.active = outer
    _set_bit_generator(generator)
    if not (_python.is_lent and _python.active is _python.callers):
        _python.switch_to(_python.active)


@contextlib.contextmanager
def lending_generators() -> Iterator[None]:
    """A block for many steps, in which the caller's state of `random` is put back only once, at the end."""
    if _python.is_lent or not _is_main_thread():
        yield
        return
    _python.is_lent = True
    try:
        yield
    finally:
        _python.is_lent = False
        _python.switch_to(_python.active)


def seed_global_generators(seed: int) -> None:
    """Seed `np.random` and `random`, in a worker process that has only one environment."""
    _numpy_random.seed(derive_seed(seed, "np.random") % 2**32)
    random.seed(derive_seed(seed, "random"))


class RandomStreams:
    """One environment's own random numbers. Within `with streams:`, `np.random` and `random` draw from them.

    Args:
        layers: The environment's layers, whose spaces `seed` seeds too.
    """

    def __init__(self, layers: Sequence[Any] = ()) -> None:
        self._numpy = np.random.MT19937()  # the kind that `np.random.seed` expects, should the environment call that
        self._python = _PythonStream()
        self._spaces = _own_spaces(layers)
        self._outer: Outer | None = None

    def seed(self, seed: int) -> None:
        """Reseed the environment's own states of `np.random` and `random`, and its spaces, from `seed`."""
        for number, space in enumerate(self._spaces):
            space.seed(derive_seed(seed, "space", number) % 2**31)
        if _is_main_thread():
            with self:
                _numpy_random.seed(derive_seed(seed, "np.random") % 2**32)
                random.seed(derive_seed(seed, "random"))

    def activate(self) -> None:
        """Have `np.random` and `random` draw from these streams, after `take_generators`."""
        _set_bit_generator(self._numpy)
        stream = self._python
        _python.active = stream
        if stream is not _python.current:
            _python.switch_to(stream)

    def __enter__(self) -> None:
        self._outer = take_generators()
        if self._outer:
            self.activate()

    def __exit__(self, kind: object, error: object, trace: object) -> None:
        if outer := self._outer:
            self._outer = None
            give_generators_back(outer)


def streams_for(layers: Sequence[Any]) -> RandomStreams | None:
    """Private states of `np.random` and `random` for an environment, or None if none of its layers could need them.

    `layers` are its wrappers and the environment itself.
    """
    is_self_contained = all(
        type(layer).__module__.partition(".")[0] in _SELF_CONTAINED and "func" not in vars(layer) for layer in layers
    )
    return None if is_self_contained else RandomStreams(layers)


def streams_for_making(seed: int, number: int = 0) -> RandomStreams:
    """Private states of `np.random` and `random` for making the environment `number`, of several that share `seed`."""
    streams = RandomStreams()
    streams.seed(derive_seed(seed, "constructor", number))
    return streams


def _own_spaces(layers: Sequence[Any]) -> list[Any]:
    """The spaces among the layers' attributes. One that other environments have too is first replaced by a copy."""
    own: dict[int, Any] = {}
    for layer in layers:
        inherited = {name: value for kind in reversed(type(layer).__mro__) for name, value in vars(kind).items()}
        for name, space in (inherited | vars(layer)).items():
            if "Space" not in class_names(space) or not (hasattr(space, "sample") and hasattr(space, "seed")):
                continue
            if id(space) not in own:
                is_shared = name not in vars(layer) or _space_owners.get(id(space), layers[-1]) is not layers[-1]
                own[id(space)] = copy.deepcopy(space) if is_shared else space
                with contextlib.suppress(TypeError):  # not every object can have a weak reference
                    _space_owners[id(own[id(space)])] = layers[-1]
            vars(layer)[name] = own[id(space)]
    return list(own.values())
