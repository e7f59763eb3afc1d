"""Copies a link, as for a target network, so that no part of the copy still uses the original's layers."""

import copy
import functools
import types
from collections.abc import Iterable
from typing import Any

from argmax.engine.chainer_loader import Link, chainer
from argmax.engine.guards.snapshots import Snapshot


def copy_link(link: Link, copies: dict[int, Any] | None = None) -> Link:
    """A deep copy, without the optimizer's state that hangs on the parameters.

    A lambda that uses one of the link's layers is copied too, so that in the copy it uses the copy's layer. `copies`
    is the memo of a larger `copy.deepcopy`.
    """
    copies = {} if copies is None else copies
    copies |= {id(parameter.update_rule): None for parameter in link.params()}
    cells = _copy_closures(link, copies)
    earlier = set(copies)
    # Chainer refuses to copy a Sequential that holds a lambda, so those are made empty and then filled.
    sequences = [part for part in link.links() if isinstance(part, chainer.Sequential)]
    copies |= {id(sequence): object.__new__(type(sequence)) for sequence in sequences}
    for sequence in sequences:
        vars(copies[id(sequence)]).update(copy.deepcopy(vars(sequence), copies))
    for cell in cells:
        cell.cell_contents = _with_twins(copy.deepcopy(cell.cell_contents, copies), copies)
    twin = copy.deepcopy(link, copies)
    _put_in_twins([made for key, made in copies.items() if key not in earlier and key != id(copies)], copies)
    return twin


def _copy_closures(link: Link, copies: dict[int, Any]) -> list[types.CellType]:
    """Add to `copies` the functions that close over a part of the link. Gives their new cells for those parts."""
    parts = {id(part) for part in (*link.links(), *link.params())}
    functions = [
        x for x in _with_contents(Snapshot([link]).values) if isinstance(x, types.FunctionType) and x.__closure__
    ]
    parts |= set(map(id, functions))  # since one may call another
    new_cells: list[types.CellType] = []
    for function in functions:
        closure = list(function.__closure__ or ())
        for index, cell in enumerate(closure):
            if cell != types.CellType() and id(cell.cell_contents) in parts:
                closure[index] = types.CellType(cell.cell_contents)
                new_cells.append(closure[index])
        twin = types.FunctionType(function.__code__, function.__globals__, None, function.__defaults__, tuple(closure))
        twin.__kwdefaults__ = function.__kwdefaults__
        copies[id(function)] = functools.update_wrapper(twin, function)
    return new_cells


def _with_contents(values: Iterable[Any]) -> list[Any]:
    """The values, with each tuple and each `functools.partial` among them opened."""
    found = []
    for value in values:
        if isinstance(value, functools.partial):
            value = (value.func, *value.args, *value.keywords.values())
        found += _with_contents(value) if isinstance(value, tuple) else [value]
    return found


def _put_in_twins(new_objects: list[Any], copies: dict[int, Any]) -> None:
    """From Python 3.14, `copy.deepcopy` keeps every function as it is, whatever its memo says."""
    for made in new_objects:
        if isinstance(made, list):
            made[:] = [_with_twins(value, copies) for value in made]
        for entries in (made, getattr(made, "__dict__", None)):
            if isinstance(entries, dict):
                entries.update({key: _with_twins(value, copies) for key, value in entries.items()})


def _with_twins(value: Any, copies: dict[int, Any]) -> Any:
    """The function's twin, or a tuple or a `functools.partial` that holds twins. Anything else stays as it is."""
    if not any(isinstance(part, types.FunctionType) and id(part) in copies for part in _with_contents([value])):
        return value
    if isinstance(value, functools.partial):
        keywords = {name: _with_twins(part, copies) for name, part in value.keywords.items()}
        return functools.partial(*_with_twins((value.func, *value.args), copies), **keywords)
    if isinstance(value, tuple):
        return tuple.__new__(type(value), [_with_twins(part, copies) for part in value])
    return copies[id(value)]
