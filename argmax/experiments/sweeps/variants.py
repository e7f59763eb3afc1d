"""Reads the named variants of a sweep, and refuses variants and grids that could not be what their names say."""

import itertools
import json
from collections.abc import Callable, Mapping
from typing import Any

from argmax.config.layers import flatten, layered, value_text
from argmax.config.yaml_reader import plain_value
from argmax.errors import ArgmaxError, did_you_mean, short_repr
from argmax.experiments.sweeps.folder_names import caseless, variant_folder
from argmax.storage.variant_file import Variant

Locate = Callable[[str], str]
"""Gives the start of an error message about a dotted key of a sweep, such as `sweep.yaml, line 3: `."""


def variant_keys(name: str, written: Any, locate: Locate) -> dict[str, Any]:
    """The config keys of a variant as a sweep writes it: a set of keys, the name of a config, or nothing."""
    if isinstance(written, str):
        return {"extends": written}
    if not isinstance(written, dict | None):
        raise ArgmaxError(
            f"{locate(f'variants.{name}')}the variant '{name}' should be a set of keys, such as {{agent.n_step: 3}}, "
            f"or the name of a config, not {short_repr(written)}."
        )
    return written or {}


def read_variants(
    keys: Mapping[str, dict[str, Any]], baseline: Any, grid: Mapping[str, list[Any]], locate: Locate
) -> list[Variant]:
    """Check a sweep's variants, whose config keys are in `keys` by name, and return them in order.

    `baseline` is the sweep's value of that key. With None, the first variant is the baseline.
    """
    names_by_folder: dict[str, str] = {}
    for name in keys:
        where = locate(f"variants.{name}")
        if not name.strip():
            raise ArgmaxError(f"{where}a variant needs a name.")
        if (other := names_by_folder.setdefault(caseless(variant_folder(name)), name)) != name:
            raise ArgmaxError(
                f"{where}the variants '{other}' and '{name}' would share a folder on macOS and Windows. Give them "
                "names that differ in more than case."
            )
        if "seed" in keys[name]:
            raise ArgmaxError(f"{where}list the seeds under `seeds`, not in the variant '{name}'.")
        if key := _key_lost_to(grid, keys[name]):
            raise ArgmaxError(f"{where}the variant '{name}' and the grid both set {key}. Set it in only one of them.")
    chosen = _baseline_name(baseline, list(keys), locate("baseline"))
    return [
        Variant(name=name, position=at, is_baseline=name == chosen, keys=flatten(layered(keys[name])), grid=list(grid))
        for at, name in enumerate(keys)
    ]


def check_axes(grid: Mapping[str, list[Any]], locate: Locate) -> None:
    """Refuse a grid in which one key's values would replace another's, so that folders would be wrongly named.

    A later `null` may turn off a section that an earlier key is part of.
    """
    for first, second in itertools.combinations(grid, 2):
        if f"{first}.".startswith(f"{second}.") or f"{second}.".startswith(f"{first}."):
            later = {second: [value for value in grid[second] if value is not None]}
            for value in grid[first]:
                if key := _key_lost_to(later, {first: value}):
                    raise ArgmaxError(
                        f"{locate(f'grid.{second}')}the grid's {first} and {second} both set {key}. Set it in only one "
                        "of them, or use variants."
                    )


def _key_lost_to(grid: Mapping[str, list[Any]], keys: dict[str, Any]) -> str | None:
    """The first of `keys` that some value of the grid would replace, or None."""
    wanted = flatten(layered(keys))
    for axis, values in grid.items():
        for value in values:
            found = flatten(layered(keys, {axis: value}))
            for key in wanted:
                kept = found.get(key, found.get(f"{key}.name", {}))  # a plug's name moves when it gets kwargs
                if json.dumps(kept) != json.dumps(wanted[key]):
                    return key
    return None


def _baseline_name(baseline: Any, names: list[str], where: str) -> str | None:
    if baseline is None:
        return next(iter(names), None)
    if not names:
        raise ArgmaxError(f"{where}baseline names a variant, and there are none. For a grid, use report's --baseline.")
    if baseline in names:
        return str(baseline)
    # A name such as `no` or `1e-3` stays text as a key, but is read as false or as a number here.
    same = [name for name in names if repr(plain_value(name)) == repr(baseline)]
    if len(same) > 1:
        raise ArgmaxError(f"{where}the baseline could be '{same[0]}' or '{same[1]}'. Put its name in quotes.")
    if not same:
        text = value_text(baseline)
        hint = did_you_mean(text, names) or f" They are: {', '.join(names)}."
        raise ArgmaxError(f"{where}the baseline '{text}' is not one of the variants.{hint}")
    return same[0]
