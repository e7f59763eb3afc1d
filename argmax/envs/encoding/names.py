"""Decides when two names are the same, and which of several names a column's name refers to."""

import decimal
import functools
import math
import re
import unicodedata
from collections.abc import Sequence
from typing import Any, TypeAlias

Label: TypeAlias = int | float | str
"""What logged data calls an action or a category: a name or a number."""

_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d{1,2})?", re.ASCII)


def as_label(value: Any, decimal_mark: str = ".") -> Label:
    """The label that a value stands for: a number if it is one, so that 2, 2.0 and "2" are the same, and else text.

    Whole numbers keep every digit, and text is in Unicode's composed form. True and false count as 1 and 0, and a
    missing value as the empty text.
    """
    if value is None or str(value) in ("nan", "NaN", "<NA>"):
        return ""
    text = unicodedata.normalize("NFC", str(value)).strip()
    digits = {"true": "1", "false": "0"}.get(text.lower(), text.replace(decimal_mark, "."))
    if not (_NUMBER.fullmatch(digits) and math.isfinite(float(digits))):
        return text
    number = decimal.Decimal(digits)
    return int(number) if number == number.to_integral_value() else float(number)


def label_order(label: Label) -> tuple[bool, Label]:
    """A key that sorts labels: the numbers by value, and then the names."""
    return isinstance(label, str), label


@functools.lru_cache(maxsize=2**14, typed=True)
def folded(name: Any) -> str:
    """A name without what people vary in typing it: its case, its Unicode form, and spaces or `_` between its words."""
    text = unicodedata.normalize("NFKC", str(name)).casefold()
    return re.sub(r"(?<=\w)-(?=[^\W\d])|[\s_\u200b\ufeff]+", " ", text).strip()


def same_names(name: Any, names: Sequence[Any]) -> list[int]:
    """The index of each of `names` that is `name`: those spelled just so, or else those that are equal once folded."""
    exact = [index for index, other in enumerate(names) if str(other) == str(name)]
    wanted = folded(name)
    return exact or [index for index, other in enumerate(names) if folded(other) == wanted]


def referent(column: Any, names: Sequence[Any]) -> int | None:
    """The index of the name that a column's name refers to, as `next_stock` and `stock[2]` refer to `stock`.

    Of several names within the column's, the one with the most words counts. It is None if there is no such one name.
    """
    if len(found := same_names(column, names)) == 1:
        return found[0]
    text = f" {' '.join(words(column))} "
    lengths = [len(parts) if f" {' '.join(parts)} " in text else 0 for parts in map(words, names)]
    longest = max(lengths, default=0)
    return lengths.index(longest) if longest and lengths.count(longest) == 1 else None


def in_order_of(names: Sequence[Any], columns: Sequence[str]) -> list[str]:
    """The columns in the order of the names that they refer to, if there is one for each name, and else as they are."""
    by_name = {referent(column, names): column for column in columns}
    is_one_each = len(columns) == len(names) and by_name.keys() == set(range(len(names)))
    return [by_name[index] for index in range(len(names))] if is_one_each else list(columns)


@functools.lru_cache(maxsize=2**14, typed=True)
def words(name: Any) -> tuple[str, ...]:
    """The words and numbers in a name, folded: `nextStock_2` has next, stock and 2."""
    return tuple(re.findall(r"[^\W\d]+|\d+", folded(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", str(name)))))


def natural_order(name: Any) -> list[Any]:
    """A key that sorts names with the numbers in them by value, so that `part-2` comes before `part-10`."""
    return [int(piece) if index % 2 else piece for index, piece in enumerate(re.split(r"(\d+)", str(name)))]
