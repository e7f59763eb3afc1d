"""Copies a link, as for a target network, so that no part of the copy still uses the original's layers."""

import copy
import functools
import types
from collections.abc import Iterable
from typing import Any

from argmax.engine.chainer_loader import Link, chainer
from argmax.engine.guards.snapshots import Snapshot


def copy_link(link: Link, memo: dict[int, Any] | None = None) -> Link:
    """A deep copy of a link, without the optimizer's state that hangs on its parameters.

    A lambda that uses one of the link's layers is copied too, so that in the copy it uses the copy's layer. `memo` is
    that of a larger `copy.deepcopy`, if this copy is part of one.
    """
    memo = {} if memo is None else memo
    memo |= {id(parameter.update_rule): None for parameter in link.params()}
    cells = _copy_closures(link, memo)
    earlier = set(memo)
    # Chainer refuses to copy a Sequential that holds a lambda, so those are made empty and then filled.
    sequences = [part for part in link.links() if isinstance(part, chainer.Sequential)]
    memo |= {id(sequence): object.__new__(type(sequence)) for sequence in sequences}
    for sequence in sequences:
        vars(memo[id(sequence)]).update(copy.deepcopy(vars(sequence), memo))
    for cell in cells:
        cell.cell_contents = _with_copied_functions(copy.deepcopy(cell.cell_contents, memo), memo)
    duplicate = copy.deepcopy(link, memo)
    new_objects = [copied for key, copied in memo.items() if key not in earlier and key != id(memo)]
    _replace_functions(new_objects, memo)
    return duplicate


def _copy_closures(link: Link, memo: dict[int, Any]) -> list[types.CellType]:
    """Add to `memo` a copy of each closure that the link holds.

    Returns the copies' new cells: those that refer to a layer, a parameter or another such closure. They still hold the
    originals, for the caller to replace.
    """
    parts = {id(part) for part in (*link.links(), *link.params())}
    functions = [x for x in _unpacked(Snapshot([link]).values) if isinstance(x, types.FunctionType) and x.__closure__]
    parts |= set(map(id, functions))  # since one may call another
    new_cells: list[types.CellType] = []
    for function in functions:
        closure = list(function.__closure__ or ())
        for index, cell in enumerate(closure):
            if cell != types.CellType() and id(cell.cell_contents) in parts:
                closure[index] = types.CellType(cell.cell_contents)
                new_cells.append(closure[index])
        duplicate = types.FunctionType(
            function.__code__, function.__globals__, None, function.__defaults__, tuple(closure)
        )
        duplicate.__kwdefaults__ = function.__kwdefaults__
        memo[id(function)] = functools.update_wrapper(duplicate, function)
    return new_cells


def _unpacked(values: Iterable[Any]) -> list[Any]:
    """A flat list of the values, with each tuple and each `functools.partial` replaced by what it holds."""
    found = []
    for value in values:
        if isinstance(value, functools.partial):
            value = (value.func, *value.args, *value.keywords.values())
        found += _unpacked(value) if isinstance(value, tuple) else [value]
    return found


def _replace_functions(new_objects: list[Any], memo: dict[int, Any]) -> None:
    """In the newly copied objects, replace each function by its copy from `memo`.

    From Python 3.14, `copy.deepcopy` keeps every function as it is, whatever its memo says.
    """
    for copied in new_objects:
        if isinstance(copied, list):
            copied[:] = [_with_copied_functions(value, memo) for value in copied]
        for entries in (copied, getattr(copied, "__dict__", None)):
            if isinstance(entries, dict):
                entries.update({key: _with_copied_functions(value, memo) for key, value in entries.items()})


def _with_copied_functions(value: Any, memo: dict[int, Any]) -> Any:
    """`value` with functions replaced by their copies from `memo`, also within tuples and `functools.partial`s."""
    if not any(isinstance(part, types.FunctionType) and id(part) in memo for part in _unpacked([value])):
        return value
    if isinstance(value, functools.partial):
        keywords = {name: _with_copied_functions(part, memo) for name, part in value.keywords.items()}
        return functools.partial(*_with_copied_functions((value.func, *value.args), memo), **keywords)
    if isinstance(value, tuple):
        return tuple.__new__(type(value), [_with_copied_functions(part, memo) for part in value])
    return memo[id(value)]
