"""Names for a sweep's folders that are readable, distinct, and legal on every system."""

import hashlib
import re
import unicodedata
from typing import Any

from argmax.config.layers import value_text

LONGEST_NAME = 120  # bytes in a folder's name, before any hash
SUMMARY_FILE = "sweep.json"
_ILLEGAL = re.compile(r'[<>:"/\\|?*]|^[-. ]|[. ]\Z')
_DEVICES = re.compile(r"(con|prn|aux|nul|conin\$|conout\$|(com|lpt)[0-9¹²³]) *(\.|\Z)", re.IGNORECASE)  # Windows's


def point_folder(point: dict[str, Any]) -> str:
    """The name of a grid point's folder. A name that had to be cut or cleaned gets a hash, to stay unique."""
    exact = ",".join(f"{key}={value_text(value)}" for key, value in point.items())
    safe = re.sub(r"[^\w.,=+-]+", "_", exact, flags=re.ASCII)[:LONGEST_NAME]
    return (exact or "base") if safe == exact else _with_hash(safe, exact)


def variant_folder(name: str) -> str:
    """The name of a variant's folder: its own name where every system allows that, else a cleaned one with a hash."""
    is_legal = name.isprintable() and not _ILLEGAL.search(name) and not _DEVICES.match(name)
    if is_legal and len(name.encode()) <= LONGEST_NAME and caseless(name) != SUMMARY_FILE:
        return name
    safe = re.sub(r"[^\w,=+-]+", "_", name, flags=re.ASCII).strip("_-")[:LONGEST_NAME]
    return _with_hash(safe or "variant", name)


def caseless(name: str) -> str:
    """A folder's name in the form in which macOS and Windows compare it with others."""
    return unicodedata.normalize("NFC", name).casefold()


def _with_hash(safe: str, exact: str) -> str:
    return f"{safe}-{hashlib.sha256(exact.encode()).hexdigest()[:6]}"
