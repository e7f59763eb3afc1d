"""Lets a seed reach an EnvPool pool that a user has made. EnvPool takes seeds only when a pool is made."""

import contextlib
import warnings
from collections.abc import Iterator
from typing import Any

from argmax.envs import ownership
from argmax.envs.vector.pool_limits import LimitedPool, PoolLimit
from argmax.envs.wrappers.layers import class_names, layers_of
from argmax.errors import ArgmaxError


def refuse_asynchronous_pool(vector: Any) -> None:
    """Raise an error if a vector environment is a pool whose steps give only some of its environments."""
    if _is_pool(vector) and (size := vector.unwrapped.config["batch_size"]) < vector.num_envs:
        raise ArgmaxError(
            f"the EnvPool pool has a batch_size of {size} for {vector.num_envs} environments, and Argmax steps all of "
            "them together. Make it without batch_size."
        )


@contextlib.contextmanager
def seeding_any_pool(vector: Any, seed: int | None, owner: object) -> Iterator[Any]:
    """A block for `owner` to reset all of a vector environment with `seed`. It gives the vector environment to use.

    That is `vector`, unless it is a pool. A pool, bare or under wrappers, gives way to a new one with that seed,
    which also reports a terminal state that falls on the time limit.
    """
    if seed is None or not _is_pool(vector):
        yield vector
        return
    ownership.release([vector], owner)
    *wrappers, old = layers_of(vector)
    limit = wrappers.pop().limit if wrappers and isinstance(wrappers[-1], LimitedPool) else PoolLimit.of(old.spec)
    seeds = [(seed + row) % 2**31 for row in range(old.num_envs)]
    spec = type(old.spec)(old.spec.config._replace(env_seed=seeds, **limit.arguments))
    pool = type(old)(spec)
    vars(pool).update(vars(old), spec=spec)  # such as its spaces, and how it draws
    pool = LimitedPool(pool, limit)
    if wrappers:
        wrappers[-1].env = pool
    ownership.claim([pool], owner)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "EnvPool seeds are fixed")  # the wrappers may want the seed all the same
        yield vector if wrappers else pool


def _is_pool(vector: Any) -> bool:
    return "EnvPoolMixin" in class_names(vector.unwrapped)
