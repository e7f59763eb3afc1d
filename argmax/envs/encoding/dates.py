"""The forms in which people write dates and times, for reading a table and for acting on its values."""

import contextlib
import datetime
import re

DAY_FIRST = "%d/%m/"
MONTH_FIRST = "%m/%d/"
LEADING_NUMBERS = r"^(\d+)[-.](\d+)[-.]"  # a day and a month, whose separators become slashes before they are read
_NAMED_MONTHS = [
    date.replace("%b", month)
    for date in ("%d %b %Y", "%d-%b-%y", "%d-%b-%Y", "%b %d, %Y", "%b %d %Y")
    for month in ("%b", "%B")
]
_CLOCKS = ("", " %H:%M", " %H:%M:%S", " %H:%M:%S.%f", " %I:%M %p", " %I:%M:%S %p")
_TIMES_OF_DAY = ("%H:%M", "%H:%M:%S", "%H:%M:%S.%f")


def date_formats(order: str | None) -> list[str]:
    """The `strptime` formats of numeric dates in this order, `DAY_FIRST` or `MONTH_FIRST`, or else of named months."""
    dates = _NAMED_MONTHS if order is None else [f"{order}%y", f"{order}%Y"]
    return [date + clock for date in dates for clock in _CLOCKS]


def as_seconds(moment: str | datetime.date | datetime.time, order: str | None) -> float:
    """A date as the seconds since 1970, in UTC unless it has a zone, or a time of day as those since midnight.

    `order` is `DAY_FIRST` or `MONTH_FIRST` for text such as 01/02/2024. Raises ValueError for text that is no date.
    """
    text = moment if isinstance(moment, str) else moment.isoformat()
    parsed = _parsed(text, order)
    return parsed.replace(tzinfo=parsed.tzinfo or datetime.UTC).timestamp()


def _parsed(text: str, order: str | None) -> datetime.datetime:
    with contextlib.suppress(ValueError):
        return datetime.datetime.fromisoformat(text)
    readings = [(text, form) for form in date_formats(None)]
    readings += [(f"1970 {text}", f"%Y {form}") for form in _TIMES_OF_DAY]
    if order:
        readings = [(re.sub(LEADING_NUMBERS, r"\1/\2/", text), form) for form in date_formats(order)] + readings
    for reading in readings:
        with contextlib.suppress(ValueError):
            return datetime.datetime.strptime(*reading)
    raise ValueError(f"{text!r} is not a date")
