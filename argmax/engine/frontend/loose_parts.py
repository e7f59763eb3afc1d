"""Finds the layers, parameters and arrays that a link holds without having registered them, and registers them.

Chainer trains and saves only what was set as an attribute within `init_scope`. A loose part gets the path that leads
to it, so `self.layers[0].W` is "layers/0/W", just as it would be in a `ChainList`.
"""

import types
from collections.abc import Iterator
from typing import Any

from argmax.engine.arrays import Array, is_array
from argmax.engine.chainer_loader import Link, chainer
from argmax.engine.guards.snapshots import MAX_CONTAINER_LENGTH
from argmax.engine.guards.user_code import is_user_code

Steps = tuple[Any, ...]
"""The way from a link to something that it holds: attributes' names, dictionaries' keys and lists' indices."""

# The attributes in which a link notes what was registered here. They are copied along with it.
_LAYERS = "_loose_layers"
_ARRAYS = "_loose_arrays"


class LooseArray:
    """The place of an array that a link holds without Chainer's knowing. `array` is what is there now, or None."""

    def __init__(self, link: Link, steps: Steps) -> None:
        self._link = link
        self._steps = steps

    @property
    def array(self) -> Array | None:
        found: Any = self._link
        for step in self._steps:
            found = _entries(found).get(step)
        return found if is_array(found) else None

    @array.setter
    def array(self, array: Array) -> None:
        holder: Any = self._link
        for step in self._steps[:-1]:
            holder = _entries(holder)[step]
        if isinstance(holder, dict | list):
            holder[self._steps[-1]] = array
        else:
            setattr(holder, self._steps[-1], array)


def register_loose_layers(root: Link) -> None:
    """Register the layers and parameters that a link or its children hold outside `init_scope`, to learn and be saved.

    After an edit to the link, calling this again also forgets those that it no longer holds.
    """
    for link in list(root.links()):
        for name in vars(link).pop(_LAYERS, ()):
            _unregister(link, name)
    known = {id(part) for part in (*root.links(), *root.params())}
    waiting = list(root.links())
    while waiting:
        link = waiting.pop(0)
        for steps, part in list(_held(link, known, into_links=not isinstance(link, chainer.Chain))):
            if isinstance(part, chainer.Link | chainer.Parameter) and id(part) not in known:
                _register(link, _path(steps), part)
                children = list(part.links()) if isinstance(part, chainer.Link) else []
                known.update(map(id, (part, *children, *link.params())))
                waiting += children


def loose_arrays(root: Link) -> dict[tuple[Link, Steps], Array]:
    """The writable numeric arrays that a user's links hold and Chainer does not save, by the link and the way there."""
    known = {id(part) for part in (*root.links(), *root.params())}
    return {
        (link, steps): part
        for link in root.links()
        if is_user_code(type(link).__module__)
        for steps, part in _held(link, known, into_links=True)
        if is_array(part) and part.dtype.kind in "biuf" and getattr(part.flags, "writeable", True)
        if steps[0] not in link._persistent  # noqa: SLF001 (Chainer has no public list of them)
    }


def register_loose_arrays(root: Link, before: dict[tuple[Link, Steps], Array]) -> None:
    """Have the arrays that a link holds without Chainer's knowing saved with its weights. They stay on their device.

    `before` is the result of `loose_arrays` before a call of the link. What the call has replaced is its result, and no
    part of the link.
    """
    for (link, steps), array in loose_arrays(root).items():
        if before.get((link, steps)) is array and steps not in vars(link).get(_ARRAYS, ()):
            vars(link)[_ARRAYS] = (*vars(link).get(_ARRAYS, ()), steps)


def loose_array_locations(link: Link) -> dict[str, tuple[LooseArray, str]]:
    """The owner and attribute name of each array of this link that `register_loose_arrays` registered, by its path."""
    return {_path(steps): (LooseArray(link, steps), "array") for steps in vars(link).get(_ARRAYS, ())}


def loose_layer_paths(root: Link) -> list[str]:
    """The path, as in the link's weights, of each layer and parameter that was registered from outside `init_scope`."""
    return [f"{path}/{name}".lstrip("/") for path, link in root.namedlinks() for name in vars(link).get(_LAYERS, ())]


def _register(link: Any, name: str, part: Any) -> None:
    """Register a part as `init_scope` would. If it lies in a container, it also becomes an attribute called `name`."""
    vars(link)[name] = part
    (link._children if isinstance(part, chainer.Link) else link._params).add(name)  # noqa: SLF001 (no public way)
    vars(link)[_LAYERS] = (*vars(link).get(_LAYERS, ()), name)


def _unregister(link: Any, name: str) -> None:
    link._params.discard(name)  # noqa: SLF001
    if isinstance(link, chainer.Chain):
        vars(link)["_children"].discard(name)
    if "/" in name:
        vars(link).pop(name, None)


def _held(link: Link, known: set[int], into_links: bool) -> Iterator[tuple[Steps, Any]]:
    """Yield each link, parameter and array that the link holds, with the way to it, except those with an id in `known`.

    With `into_links`, a link is replaced by what it holds.
    """
    seen = {id(link)}

    def visit(thing: Any, steps: Steps) -> Iterator[tuple[Steps, Any]]:
        if id(thing) in seen or id(thing) in known:
            return
        seen.add(id(thing))
        is_a_layer = isinstance(thing, chainer.Link) and not into_links
        if is_array(thing) or isinstance(thing, chainer.Parameter) or is_a_layer:
            yield steps, thing
        else:
            for key, part in _entries(thing).items():
                yield from visit(part, (*steps, key))

    for name, value in _entries(link).items():
        yield from visit(value, (name,))


def _entries(thing: Any) -> dict[Any, Any]:
    """What a container or a user's object holds, by index, key or name. Empty for long containers, which are data."""
    if isinstance(thing, dict | list | tuple):
        if len(thing) > MAX_CONTAINER_LENGTH:
            return {}
        return dict(thing if isinstance(thing, dict) else enumerate(thing))
    if isinstance(thing, chainer.Variable):
        return {"array": thing.array}
    is_followed = isinstance(thing, chainer.Link | types.SimpleNamespace) or is_user_code(type(thing).__module__)
    is_a_part = is_followed and not isinstance(thing, type) and not hasattr(type(thing), "counter_names")
    return dict(getattr(thing, "__dict__", {})) if is_a_part else {}


def _path(steps: Steps) -> str:
    return "/".join(map(str, steps))
