"""`variant.json`, which a sweep leaves in each variant's folder, to tell reports its name and its place."""

import logging
import re
from pathlib import Path
from typing import Any

import pydantic

from argmax.files import write_atomically

VARIANT_FILE = "variant.json"
RUN_NAME = re.compile(r"seed=([0-9]+)")  # the name of each run's folder in a sweep

logger = logging.getLogger(__name__)


class Variant(pydantic.BaseModel):
    """One named variant of a sweep.

    Attributes:
        position: Its place among the sweep's variants, from 0. None once the sweep no longer lists it.
        is_baseline: Whether the other variants are compared with this one.
        keys: The config keys that it sets, dotted.
        grid: The keys of the grid that it is crossed with.
    """

    model_config = pydantic.ConfigDict(frozen=True, defer_build=True, ser_json_inf_nan="constants")

    name: str
    position: int | None = None
    is_baseline: bool = False
    keys: dict[str, Any] = {}
    grid: list[str] = []


def write_variant(folder: Path, variant: Variant) -> None:
    """Write a variant's file into its folder, which is made if need be."""
    folder.mkdir(parents=True, exist_ok=True)
    with write_atomically(folder / VARIANT_FILE) as file:
        file.write(f"{variant.model_dump_json(indent=2)}\n".encode())


def read_variant(folder: Path) -> Variant | None:
    """The variant whose folder this is, or None. If its file is damaged, it is known only by the folder's name."""
    try:
        return Variant.model_validate_json((folder / VARIANT_FILE).read_bytes())
    except (FileNotFoundError, NotADirectoryError):
        return None
    except (OSError, ValueError):
        logger.warning("%s is damaged. Running the sweep again mends it.", folder / VARIANT_FILE)
        return Variant(name=folder.name)


def variant_of(run: Path) -> Variant | None:
    """The variant that a run belongs to, or None. Its runs are `NAME/seed=0`, or `NAME/POINT/seed=0` with a grid."""
    if not RUN_NAME.fullmatch(run.name):
        return None
    return read_variant(run.parent) or (read_variant(run.parent.parent) if "=" in run.parent.name else None)
