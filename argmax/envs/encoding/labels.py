"""Decides whether a column's labels are numbers, or names that only look like them, such as 1.1 and 1.10."""

import re
from collections.abc import Iterable, Sequence
from typing import Any

from argmax.envs.encoding.names import Label, as_label

_WHOLE = re.compile(r"(-?\d+)\.0*")
_PADDED = re.compile(r"0\d")


def as_labels(
    values: Iterable[Any], known: Sequence[Label] = (), decimal_mark: str = ".", are_strings: bool = False
) -> dict[Any, Label]:
    """The label for each of a column's different values.

    What reads as a number is one, unless the column shows that it holds names: it has two spellings of one number, such
    as 1.1 and 1.10, or leading zeros. Each then keeps its text. 2 and 2.0 are one label in either case.

    Args:
        known: Labels that are in use already, such as a policy's. The column's take their form.
        are_strings: Whether the values were stored as strings where they could have been numbers. Then any spelling
            that a number would lose shows names.
    """
    labels = {value: as_label(value, decimal_mark) for value in values}
    numbers = {value: label for value, label in labels.items() if not isinstance(label, str)}
    spellings = {value: _spelling(value, decimal_mark) for value in numbers}
    names = {_spelling(label, decimal_mark): label for label in known if _looks_like_a_number(label, decimal_mark)}
    would_merge = len(set(spellings.values())) > len(set(numbers.values()))
    would_change = any(
        _PADDED.match(spelling) or (are_strings and spelling != str(numbers[value]))
        for value, spelling in spellings.items()
    )
    if not (names or would_merge or (would_change and set(numbers.values()).isdisjoint(known))):
        return labels
    for value in sorted(numbers, key=lambda value: (len(str(value)), str(value))):
        labels[value] = names.setdefault(spellings[value], str(value).strip())
    return labels


def index_of_label(value: Any, labels: Sequence[Label]) -> int | None:
    """The index of the label that a value stands for, or None if there is no one such label.

    A name that looks like a number is matched by its spelling. A number also stands for the only name that it equals,
    since pandas reads 007 as 7.
    """
    label = as_label(value)
    equal = [index for index, other in enumerate(labels) if as_label(other) == label]
    alike = [i for i in equal if not _looks_like_a_number(labels[i]) or _spelling(labels[i]) == _spelling(value)]
    if alike:
        return alike[0]
    return equal[0] if len(equal) == 1 and not isinstance(value, str) else None


def _looks_like_a_number(label: Label, decimal_mark: str = ".") -> bool:
    """Whether a label is a name that could be read as a number."""
    return isinstance(label, str) and not isinstance(as_label(label, decimal_mark), str)


def _spelling(number: Any, decimal_mark: str = ".") -> str:
    """A number's text without what programs vary in writing it: its case, a plus sign, and the .0 of a whole one."""
    text = str(number).strip().lower().replace(decimal_mark, ".").removeprefix("+")
    if whole := _WHOLE.fullmatch(text):
        text = whole[1]
    return "0" if text == "-0" else text
