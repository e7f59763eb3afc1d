"""Sets a sweep beside what its folder holds already, so that no run is repeated, or pooled under another's name."""

import json
import logging
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from argmax.config.repeating import config_for
from argmax.config.stored import forbidden_changes, stored_config
from argmax.errors import ArgmaxError
from argmax.experiments.sweeps.sweep_file import SweepJob
from argmax.storage.run_folder import RunFolder
from argmax.storage.variant_file import VARIANT_FILE, Variant, read_variant, write_variant

logger = logging.getLogger(__name__)


def refuse_renamed_variants(jobs: Sequence[SweepJob], out: Path) -> None:
    """Raise `ArgmaxError` if a new variant has the keys of one that has runs in `out` and is no longer listed."""
    listed = _variants_by_folder(jobs)
    for old_folder, old in _unlisted_variants(listed, out).items():
        for folder, variant in listed.items():
            if variant.keys == old.keys and not folder.exists() and _has_runs(old_folder):
                raise ArgmaxError(
                    f"the variant '{variant.name}' has the same keys as '{old.name}', which has runs in {out} already. "
                    f"To keep those runs under the new name, rename the folder {old_folder} to '{folder.name}'. To "
                    "train them again, delete it or choose another --out."
                )


def refuse_edited_settings(jobs: Iterable[SweepJob]) -> None:
    """Raise `ArgmaxError` if an edit of the sweep would put runs with other settings beside those that have begun."""
    for folder, job in {job.folder.parent: job for job in jobs}.items():
        begun = next(folder.glob("seed=*/config.yaml"), None)
        if begun and (changes := _edits_since(RunFolder(begun.parent), job)):
            listed = "; ".join(
                f"{key} was {json.dumps(old)} and is now {json.dumps(new)}" for key, (old, new) in changes
            )
            rename = f", give the variant '{job.variant.name}' a new name" if job.variant else ""
            raise ArgmaxError(
                f"the sweep has changed since the runs in {folder} began: {listed}. Nothing was started. Undo the "
                f"change{rename}, delete that folder, or choose another --out."
            )


def record_variants(jobs: Sequence[SweepJob], out: Path) -> None:
    """Write each variant's file. One that is no longer listed keeps its runs, comes last, and is no baseline."""
    listed = _variants_by_folder(jobs)
    for folder, variant in listed.items():
        if read_variant(folder) != variant:
            write_variant(folder, variant)
    for folder, old in _unlisted_variants(listed, out).items():
        if old.position is not None:
            write_variant(folder, old.model_copy(update={"position": None, "is_baseline": False}))
            logger.warning("The sweep no longer lists '%s'. Reports show it until you delete %s.", old.name, folder)


def _edits_since(run: RunFolder, job: SweepJob) -> list[tuple[str, tuple[Any, Any]]]:
    """The keys that the sweep has changed since `run` began, and that a resume may not change, with both values.

    A key that differs for another reason, such as an upgrade, is left for the run itself to judge.
    """
    try:
        if (stored := stored_config(run)) is None or (before := run.read_request()) is None:
            return []
        config, _, now = config_for(run, job.config, {"seed": stored.seed})
    except ArgmaxError:
        return []  # which fails only this job, with its own message
    assert now
    return [
        (key, (old, new))
        for key, (old, new) in forbidden_changes(stored, config).items()
        if before.keys.get(key, ...) != now.keys.get(key, ...) or (before.shipped != now.shipped and new is not None)
    ]


def _variants_by_folder(jobs: Iterable[SweepJob]) -> dict[Path, Variant]:
    return {job.variant_folder: job.variant for job in jobs if job.variant}


def _unlisted_variants(listed: dict[Path, Variant], out: Path) -> dict[Path, Variant]:
    """The variants that have a folder in `out`, other than those in `listed`, by folder."""
    existing = [folder for folder in listed if folder.exists()]
    folders = [file.parent for file in sorted(out.absolute().glob(f"*/{VARIANT_FILE}"))]
    # On macOS and Windows, a name whose case has changed is still the same folder.
    unlisted = [folder for folder in folders if folder not in listed and not any(map(folder.samefile, existing))]
    return {folder: variant for folder in unlisted if (variant := read_variant(folder))}


def _has_runs(folder: Path) -> bool:
    return any(folder.rglob("metrics.jsonl"))
