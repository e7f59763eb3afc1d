"""What a cell's text means: SQL for numbers, flags, arrays and times, and the evidence for a table's decimal mark.

Each function takes the SQL expression of a cell, and gives an expression that is NULL where the cell is something else.
Rare forms stand within a CASE, since DuckDB otherwise works out their repeated parts for every row.
"""

import collections
import re
from collections.abc import Callable, Iterable, Sequence

from argmax.envs.encoding.dates import DAY_FIRST, LEADING_NUMBERS, MONTH_FIRST, date_formats

_ENOUGH_CELLS = 100  # to tell what most of a column is
_TRUE = ("wahr", "vrai", "verdadero")  # as Excel writes it in other languages
_FALSE = ("falsch", "faux", "falso")
_TYPOGRAPHIC = "\u2212\u2013\u2019\xa0\u202f\uff0e" + "".join(map(chr, range(0xFF10, 0xFF1A)))  # and wide digits
_CURRENCY = r"[$€£¥₹]|\b(USD|EUR|GBP|CHF)\b"
_GROUPED = r"[-+]?([1-9]\d{0,2}([, '']\d{3})+|[1-9]\d?(,\d\d)+,\d{3}|\d*)(\.\d*)?([eE][-+]?\d+)?%?"
_ARRAY = re.compile(r"(\w+\.)?(array|tensor)\(|[\[({]\s*([-+.\d\[(]|np\.|True|False|true|false)")
_DATE = r"\d{1,4}[-/.]\d{1,2}[-/.]\d{1,4}|\d\d?[- ][A-Za-z]{3,9}[- ]\d{2,4}|[A-Za-z]{3,9} \d\d?,? \d{4}"
_TIME = re.compile(f"({_DATE})" + r"([ T]+\d{1,2}:\d\d.*)?|\d{1,2}:\d\d(:\d\d(\.\d+)?)?")
_QUANTITY = re.compile(r"(\W{0,3}|[A-Z]{3} )\d[\d.,' \xa0\u202f]*(e[-+]?\d+)?[^\d]{0,4}|true|false", re.IGNORECASE)
_THREE_DIGITS = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")  # either a fraction or thousands


def text(cell: str) -> str:
    """The cell as text in Unicode's composed form, without spaces around it. It is NULL if there is none."""
    cell = f"{cell}::varchar"
    return (
        f"case when regexp_full_match({cell}, '[ \t\xa0\ufeff]*(nan|NaN)?') then null "
        f"when length({cell}) = strlen({cell}) then trim({cell}) else nfc_normalize(trim({cell}, ' \xa0\ufeff')) end"
    )


def hashed(cell: str) -> str:
    """A hash of the cell's text, which is 0 if there is none."""
    return f"xor(hash({text(cell)}), hash(null::varchar))"


def number(cell: str, decimal: str) -> str:
    """A cell of text as a number, which may have thousands marks, a currency or a per cent sign, as in a sheet."""
    plain = f"try_cast({cell} as double)"
    if decimal == ",":
        plain = f"try_cast(replace(replace({cell}, '.', '?'), ',', '.') as double)"
        cell = f"translate({cell}, ',.', '.,')"
    bare = f"trim(regexp_replace(translate({cell}, '{_TYPOGRAPHIC}', '--''  .0123456789'), '{_CURRENCY}', '', 'g'))"
    signed = rf"regexp_replace(regexp_replace({bare}, '^\(\s*(.*?)\s*\)$|^(.+)-$|^-\s+(.+)$', '-\1\2\3'), '\s+%$', '%')"
    digits = f"regexp_replace(nullif(regexp_extract({signed}, '^{_GROUPED}$'), ''), '[, ''%]', '', 'g')"
    formatted = f"try_cast({digits} as double) / if(contains({cell}, '%'), 100, 1)"
    word = f"case upper(trim({cell})) when 'TRUE' then 1 when 'FALSE' then 0 end"
    return f"coalesce({plain}, case when {cell} <> '' then coalesce({word}, {formatted}) end)"


def flag(cell: str) -> str:
    """A cell as 1 for true and 0 for false, in any of the usual spellings."""
    cell = f"{cell}::varchar"
    word = f"lower({text(cell)})"
    by_number = f"case try_cast(replace({cell}, ',', '.') as double) when 0 then 0 when 1 then 1 end"
    by_word = f"case when {word} in {_TRUE} then 1 when {word} in {_FALSE} then 0 end"
    rare = f"coalesce({by_number}, try_cast({word} as boolean)::int, {by_word})"
    return f"coalesce(try_cast({cell} as boolean)::int, case when {cell} <> '' then {rare} end)"


def entries(cell: str) -> str:
    """A cell of text that holds an array, as Python, NumPy or JSON write one, as a flat list of its entries' texts."""
    return (
        rf"regexp_extract_all(regexp_replace({cell}, '[A-Za-z_][\w.]*\(|dtype=[\w.]+', ' ', 'g'), '[^\s,;\[\](){{}}]+')"
    )


def seconds(cell: str, order: str | None = None) -> str:
    """A cell that is a date or a time, as the seconds since 1970 in UTC, or since midnight.

    `order` is `DAY_FIRST` or `MONTH_FIRST` for dates such as 01/02/2024, and None for any others.
    """
    cell = f"trim({cell}::varchar)"
    if order is None:
        spelled = f"epoch(try_strptime({cell}, {date_formats(None)}))"
        others = f"case when {cell} <> '' then coalesce(epoch(try_cast({cell} as time)), {spelled}) end"
        return f"coalesce(epoch(try_cast({cell} as timestamptz)), {others})"
    return rf"epoch(try_strptime(regexp_replace({cell}, '{LEADING_NUMBERS}', '\1/\2/'), {date_formats(order)}))"


def date_orders(texts: Iterable[str]) -> list[str | None]:
    """The values of `order` for `seconds` that could read some cells of dates."""
    first = next(iter(texts), "")
    if re.match(r"\d{1,2}\.\d{1,2}\.", first):
        return [DAY_FIRST]
    return [DAY_FIRST, MONTH_FIRST] if re.match(r"\d{1,2}[-/]\d", first) else [None]


def are_arrays(texts: Iterable[str]) -> bool:
    """Whether most of a column's different cells are arrays of numbers. An accountant's (3.5) is a number."""
    return _are_mostly(texts, lambda cell: _ARRAY.match(cell) and not re.fullmatch(r"\([\d.,]*\d\)", cell))


def are_times(texts: Iterable[str]) -> bool:
    """Whether most of a column's different cells are dates or times."""
    return _are_mostly(texts, lambda cell: _TIME.fullmatch(cell) and not re.fullmatch(r"\d+(\.\d{3})+", cell))


def are_dates(texts: Sequence[str]) -> bool:
    """Whether most of a column's different cells are dates, with or without a time of day."""
    return are_times(texts) and _are_mostly(texts, re.compile(_DATE).match)


def are_names(texts: Iterable[str]) -> bool:
    """Whether most of a column's different cells are names, and not numbers, even such as `12 kg`."""
    return _are_mostly(texts, lambda cell: not _QUANTITY.fullmatch(cell))


def decimal_mark(columns: Iterable[Iterable[str]], separator: str) -> str | None:
    """The decimal mark that the cells of some columns of numbers show, or None if they leave it open.

    2.5 and 1.234.567 each show it. 3.181 does not, unless its column also has whole numbers, such as 950, and either
    a last zero, which a fraction beside those would not have, or the semicolons that go with decimal commas.
    """
    votes: collections.Counter[str] = collections.Counter()
    hints = set()
    for texts in columns:
        cells = [re.sub(r"[^\d.,]", "", cell) for cell in texts]
        has_whole_numbers = any(cell.isdigit() for cell in cells)
        for cell in cells:
            if not (marks := re.sub(r"\d", "", cell)):
                continue
            other = "." if marks[-1] == "," else ","
            if not _THREE_DIGITS.fullmatch(cell):
                votes[other if marks.count(marks[-1]) > 1 else marks[-1]] += 1
            elif has_whole_numbers and (cell.endswith("0") or (separator, marks) == (";", ".")):
                hints.add(other)
    if votes:
        return votes.most_common(1)[0][0]
    return hints.pop() if len(hints) == 1 and separator != "," else None


def is_ambiguous(cell: str) -> bool:
    """Whether a number's text, such as 3.181, is a fraction with one decimal mark and thousands with the other."""
    return bool(_THREE_DIGITS.fullmatch(re.sub(r"[^\d.,]", "", cell)))


def _are_mostly(texts: Iterable[str], test: Callable[[str], object]) -> bool:
    distinct = list(dict.fromkeys(texts))
    distinct = distinct[:: len(distinct) // _ENOUGH_CELLS + 1]
    return 2 * sum(bool(test(cell)) for cell in distinct) > len(distinct)
