"""What `init_from` does when a table has other columns or categories than the policy's: it keeps weights by name."""

import re
from collections.abc import Mapping, Sequence

import numpy as np

from argmax.envs.encoding.fields import Field, FieldBox, split_inputs
from argmax.envs.encoding.names import same_names
from argmax.envs.encoding.spaces import Space

# The weights of a built-in network that have a column for each input.
_READS_INPUTS = re.compile(r"(prior/)?(normalizer/(mean|variance)|hidden/0/linear/W(_sigma)?)")


def with_inputs_of(
    space: Space, ours: Mapping[str, np.ndarray], their_space: Space, theirs: Mapping[str, np.ndarray]
) -> dict[str, np.ndarray]:
    """A policy's weights, `theirs`, laid out for the inputs of `space`, whose new network has the weights `ours`.

    A new category starts as the even blend that the policy took it for, and a new column with no effect. So the
    Q-values stay what they were, unless a column is gone.
    """
    weights = dict(theirs)
    if not (isinstance(space, FieldBox) and isinstance(their_space, FieldBox)):
        return weights
    shares = _shares(space.fields, their_space.fields)
    old_width, new_width = shares.shape
    sources, places = np.nonzero(shares == 1)
    if not len(places) or (old_width == new_width and (sources == places).all()):
        return weights  # in the second case, any other columns have only been renamed
    for path in ours.keys() & theirs.keys():
        old = theirs[path]
        new = ours[path]
        layer, _, name = path.rpartition("/")
        has_both_widths = old.shape == (*new.shape[:-1], old_width) and new.shape[-1:] == (new_width,)
        if not has_both_widths or (old_width == new_width and not _READS_INPUTS.fullmatch(path)):
            continue
        weights[path] = (old @ shares).astype(new.dtype) if name == "W" else new.copy()
        weights[path][..., places] = old[..., sources]
        if (noise := f"{layer}/noise") in ours and noise in theirs:  # a noisy layer's, which is zero in a policy
            weights[noise] = ours[noise]
    return weights


def _shares(ours: Sequence[Field], theirs: Sequence[Field]) -> np.ndarray:
    """How much of each of the policy's inputs each new input stands for, as (their inputs, our inputs)."""
    sources = _places(theirs)
    places = _places(ours)
    shares = np.zeros((sum(map(len, sources)), sum(map(len, places))), np.float32)
    for field, columns in zip(ours, places, strict=True):
        for index in same_names(field.name, [other.name for other in theirs])[:1]:
            other = theirs[index]
            if field.categories and other.categories:
                known = {label: place for place, label in enumerate(other.categories)}
                block = other.one_hot(np.array([known.get(label, -1) for label in field.categories])).T
                shares[np.ix_(sources[index], columns)] = block
            elif not (field.categories or other.categories) and field.size == other.size:
                shares[sources[index], columns] = 1
    return shares


def _places(fields: Sequence[Field]) -> list[np.ndarray]:
    """The indices of each field's inputs."""
    return [part[0] for part in split_inputs(fields, np.arange(sum(field.width for field in fields))[None])]
