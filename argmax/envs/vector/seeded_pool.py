"""Lets a seed reach an EnvPool pool that a user has made. EnvPool takes seeds only when a pool is made."""

import contextlib
import warnings
from collections.abc import Iterator
from typing import Any

from argmax.envs import ownership
from argmax.envs.wrappers.layers import class_names, layers_of


@contextlib.contextmanager
def seeding_any_pool(vector: Any, seed: int | None, owner: object) -> Iterator[Any]:
    """A block for `owner` to reset all of a vector environment with `seed`. It gives the vector environment to use.

    That is `vector`, unless it is a pool. A pool, bare or under wrappers, gives way to a new one with that seed.
    """
    if seed is None or "EnvPoolMixin" not in class_names(vector.unwrapped):
        yield vector
        return
    ownership.release([vector], owner)
    *wrappers, old = layers_of(vector)
    seeds = [(seed + row) % 2**31 for row in range(old.num_envs)]
    spec = type(old.spec)(old.spec.config._replace(env_seed=seeds))
    pool = type(old)(spec)
    vars(pool).update(vars(old), spec=spec)  # such as its spaces, and how it draws
    if wrappers:
        wrappers[-1].env = pool
    ownership.claim([pool], owner)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "EnvPool seeds are fixed")  # the wrappers may want the seed all the same
        yield vector if wrappers else pool
