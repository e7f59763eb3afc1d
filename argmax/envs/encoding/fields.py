"""Named fields, such as a table's columns, and the network's inputs that each of them becomes."""

import dataclasses
import datetime
import functools
import logging
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium import spaces

from argmax.envs.encoding.dates import as_seconds
from argmax.envs.encoding.labels import index_of_label
from argmax.envs.encoding.names import Label, as_label, same_names
from argmax.errors import ArgmaxError, short_repr
from argmax.warn_once import WarnOnce

EXACT_IN_FLOAT32 = 2**24  # above this, float32 merges neighbouring whole numbers
FAR_FROM_ZERO = 2**12  # numbers this many times their range away from 0 would lose half of float32's digits
NARROWEST_RANGE = 2.0**-46  # a normalizer takes a narrower range for a constant
WIDEST_RANGE = 2.0**56  # the squares of a wider range's numbers overflow float32 once they are summed
FLOAT64_ROUNDING = 2.0**-40  # a range below this share of its numbers is the noise of their last digits

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Field:
    """One named part of an observation: a number, an array of numbers, or a category.

    Attributes:
        size: How many values the field has in one observation.
        offsets: For each value, what is subtracted from it before it is rounded to float32. Empty if nothing is.
        categories: The labels that the field may have, each of which is one input. Empty for numbers.
        scales: For each value, what it is multiplied by once its offset is subtracted. Empty if none is scaled.
        date_order: `DAY_FIRST` or `MONTH_FIRST`, if the field's table wrote dates such as 01/02/2024.
    """

    name: str
    size: int = 1
    offsets: tuple[float, ...] = ()
    categories: tuple[Label, ...] = ()
    scales: tuple[float, ...] = ()
    date_order: str | None = dataclasses.field(default=None, compare=False)

    @staticmethod
    def fitted(name: str, values: np.ndarray) -> "Field":
        """The field for a column of numbers, given as (observations, size), with offsets where they are needed.

        An offset is subtracted from a number far from 0, such as a Unix time, so that float32 keeps its last digits.
        A number in units so small or large that float32 cannot hold its square gets a scale, which is a power of two.
        """
        low = values.min(axis=0).astype(float)
        high = values.max(axis=0).astype(float)
        distance = np.maximum(low, -high)
        is_far = (distance >= EXACT_IN_FLOAT32) | ((high > low) & (distance > FAR_FROM_ZERO * (high - low)))
        offsets = np.where(is_far, low / 2 + high / 2, 0).tolist() if is_far.any() else ()
        width = high - low
        is_tiny = (width < NARROWEST_RANGE) & (
            width > np.maximum(FLOAT64_ROUNDING * np.abs(high), np.finfo(float).tiny)
        )
        is_extreme = is_tiny | (width > WIDEST_RANGE)
        scales = np.ldexp(1.0, -np.frexp(width)[1] * is_extreme).tolist() if is_extreme.any() else ()
        return Field(name, values.shape[1], tuple(offsets), scales=tuple(scales))

    @property
    def width(self) -> int:
        """How many of the network's inputs the field becomes."""
        return len(self.categories) or self.size

    @property
    def is_plain(self) -> bool:
        """Whether the field's values are the network's inputs as they stand."""
        return not (self.offsets or self.scales or self.categories)

    def encode(self, values: Any) -> np.ndarray:
        """Turn the field's values in a batch of observations into inputs, as (batch, width) float32."""
        if self.categories:
            return self.one_hot(self.indices_of(self._rows(np.asarray(values, object))[:, 0]))
        numbers = self.numbers(values)
        if self.offsets:
            numbers = numbers - np.array(self.offsets)
        return np.asarray(numbers * np.array(self.scales) if self.scales else numbers, np.float32)

    def numbers(self, values: Any) -> np.ndarray:
        """The field's values in a batch of observations as numbers of shape (batch, size), with no digit lost."""
        return self._rows(self._as_numbers(values))

    def indices_of(self, values: Any) -> np.ndarray:
        """The index of each value among the categories, or -1 for one that is none of them."""
        return np.array([self._index_of(value) for value in values], np.intp)

    def one_hot(self, indices: np.ndarray) -> np.ndarray:
        """The inputs for categories by their indices. An unknown one, at -1, is an even blend of all the known ones."""
        inputs = np.zeros((len(indices), self.width), np.float32)
        inputs[np.arange(len(indices)), indices] = 1
        inputs[indices < 0] = 1 / self.width
        return inputs

    def decode(self, inputs: np.ndarray) -> np.ndarray:
        """Turn inputs of shape (batch, width) back into values, as (batch, size). A blend of categories is None."""
        if self.categories:
            indices = np.where(inputs.max(axis=1) == 1, inputs.argmax(axis=1), -1)
            return np.asarray(np.array([*self.categories, None], object)[indices, None])
        if self.scales:
            inputs = inputs / np.array(self.scales)
        return inputs + np.array(self.offsets) if self.offsets else inputs

    def __str__(self) -> str:
        if self.categories:
            return f"{self.name}: one of {short_repr(list(self.categories))}"
        return self.name if self.size == 1 else f"{self.name}: {self.size} numbers"

    def __reduce__(self) -> tuple[Any, ...]:
        return Field, dataclasses.astuple(self)  # without the cached properties

    @functools.cached_property
    def _by_value(self) -> dict[Label, list[int]]:
        """The categories' indices, grouped under the number or name that each reads as: "007" and "7" are under 7."""
        found: dict[Label, list[int]] = {}
        for index, label in enumerate(self.categories):
            found.setdefault(as_label(label), []).append(index)
        return found

    @functools.cached_property
    def _warn_once(self) -> WarnOnce:
        return WarnOnce(logger)

    def _index_of(self, value: Any) -> int:
        label = as_label(value)
        if equal := self._by_value.get(label):
            if isinstance(label, str):
                return equal[0]
            if (place := index_of_label(value, [self.categories[index] for index in equal])) is not None:
                return equal[place]
            label = str(value)
        elif len(found := same_names(label, self.categories)) == 1:
            return found[0]
        self._warn_once(
            "unknown category",
            f"The policy never saw {short_repr(label)} as '{self.name}'. It takes such a value for an even blend of "
            f"those that it knows, {short_repr(list(self.categories))}.",
        )
        return -1

    def _rows(self, values: np.ndarray) -> np.ndarray:
        if not values.ndim or values.size != len(values) * self.size:
            raise ArgmaxError(
                f"'{self.name}' should have {self.size} value(s) in each observation, but a batch of it has the shape "
                f"{values.shape}." + ("" if values.ndim else " For a single observation, pass [observation].")
            )
        return values.reshape(len(values), self.size)

    def _as_numbers(self, values: Any) -> np.ndarray:
        try:
            array = np.asarray(values)
            if array.dtype.kind == "M":
                return np.asarray((array - np.datetime64(0, "s")) / np.timedelta64(1, "s"))
            if array.dtype.kind in "biuf":
                return array
            cells = np.array(array.tolist(), object)  # which unpacks any arrays within the cells
            return np.array([_as_number(cell, self.date_order) for cell in cells.flat]).reshape(cells.shape)
        except (ValueError, TypeError):
            raise ArgmaxError(f"'{self.name}' should be numbers, not {short_repr(values)}.") from None


class FieldBox(spaces.Box):
    """The observation space of a table: a vector of the network's inputs, which come from named fields.

    An agent with this space takes the fields' own values, by their names or in their order.
    """

    def __init__(self, fields: Sequence[Field]) -> None:
        super().__init__(-np.inf, np.inf, (sum(field.width for field in fields),), np.float32)
        self.fields = tuple(fields)

    @property
    def is_plain(self) -> bool:
        """Whether the fields' values are the network's inputs as they stand."""
        return all(field.is_plain for field in self.fields)

    def sample(self, mask: None = None, probability: None = None) -> Any:
        """A random observation, as the fields' values in their order."""
        inputs = super().sample(mask, probability)
        if self.is_plain:
            return inputs
        values = [
            self.np_random.choice(np.array(field.categories, object), 1) if field.categories else field.decode(part)[0]
            for field, part in zip(self.fields, split_inputs(self.fields, inputs[None]), strict=True)
        ]
        return np.concatenate(values)

    def __repr__(self) -> str:
        return f"Box({self.shape[0]}) for [{'; '.join(map(str, self.fields[:30]))}{'; ...' * (len(self.fields) > 30)}]"


def split_inputs(fields: Sequence[Field], inputs: np.ndarray) -> list[np.ndarray]:
    """Split inputs of shape (batch, all the fields' widths) into those of each field."""
    return np.split(inputs, np.cumsum([field.width for field in fields])[:-1], axis=1)


def _as_number(cell: Any, date_order: str | None) -> float:
    """One value as a number. A date or a time, also as text, is in seconds."""
    if isinstance(cell, str):
        cell = as_label(cell)
    return as_seconds(cell, date_order) if isinstance(cell, str | datetime.date | datetime.time) else float(cell)
