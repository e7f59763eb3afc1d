"""A run's `state/`: files that never change once written, and a manifest that names those of one checkpoint.

A checkpoint exists from the instant that its manifest replaces the last one, so a crash leaves one or the other whole.
"""

import json
import logging
import zlib
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np

from argmax.engine.arrays import State
from argmax.errors import ArgmaxError
from argmax.files import remove_unless_held, sync_folder, write_atomically
from argmax.storage.archive import check_format, read_archive, reading, write_archive
from argmax.storage.upgrade import mask_history_from_replay, upgrade

KIND = "run state"
FORMAT = 2  # since format 2, a segment's frames may be compressed
MANIFEST = "manifest.json"
PREVIOUS = "manifest.previous.json"
LOCK = "lock"
UNSAVED = "unsaved"  # an empty file, which tells a run with no checkpoint yet from one that has lost its manifests
_ARRAY = "__array__"  # the key that marks, in a state's JSON, the place of an array

ManifestEntry = dict[str, Any]
"""A file in a manifest: its `name`, `bytes` and `crc32`, and for a segment its `part`, `start` and `stop`."""

logger = logging.getLogger(__name__)


class Segment(NamedTuple):
    """A range of a replay's steps or frames that is saved as one file. They are numbered in order of arrival."""

    part: str  # "rows" or "frames"
    start: int
    stop: int


class ReplayContents(Protocol):
    """A replay as a checkpoint sees it: in segments, since a replay is too large to save whole each time."""

    def describe_layout(self) -> dict[str, Any]:
        """The sizes of the replay's storage. Saved segments fit only a replay with the same sizes."""

    def live_range(self, part: str) -> range:
        """The arrival numbers of the steps (`part` is "rows") or the frames ("frames") that the replay still holds."""

    def unsaved(self, saved_up_to: Mapping[str, int]) -> Iterator[Segment]:
        """The segments that hold what is new, given the arrival number up to which each part is saved."""

    def to_arrays(self, segment: Segment) -> dict[str, np.ndarray]:
        """The arrays to store in a segment's file."""

    def from_arrays(self, segment: Segment, arrays: Mapping[str, np.ndarray]) -> None:
        """Put a segment back into the replay, from the arrays of its file."""


class NewerFormatError(ArgmaxError):
    """A manifest is undamaged, but has a format that this version of Argmax cannot read."""


class Checkpoints:
    """Saves and reads the checkpoints in a run's `state/` folder.

    The constructor finds the newest checkpoint whose files are all undamaged.
    """

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._manifest: dict[str, Any] | None = None
        problems = []
        for path in [path for path in (folder / MANIFEST, folder / PREVIOUS) if path.exists()]:
            try:
                self._manifest = self._read_verified_manifest(path)
                break
            except NewerFormatError:
                raise
            except ArgmaxError as error:
                problems.append(str(error))
        if problems and self._manifest is None:
            raise ArgmaxError(
                f"{' '.join(dict.fromkeys(problems))} No sound checkpoint is left, and nothing was changed. "
                "Restore the file, or start a new run in another folder."
            )
        if self._manifest and not (folder / MANIFEST).exists():
            problems.append(f"{folder / MANIFEST} is missing.")
        if problems:
            logger.warning("%s Going on from the checkpoint before, at step %d.", problems[0], self.step)

    @property
    def step(self) -> int | None:
        """The step at which the checkpoint was saved, or None if there is no checkpoint yet."""
        return None if self._manifest is None else int(self._manifest["step"])

    @property
    def max_weight_count(self) -> int | None:
        """An upper bound on the number of weights in the checkpoint, from its size. None if there is no checkpoint."""
        return None if self._manifest is None else int(self._manifest["state"]["bytes"]) // 2

    @property
    def lacks_masks(self) -> bool:
        """Whether there is a checkpoint whose steps have no action masks."""
        return self._manifest is not None and not self._manifest["layout"]["mask_size"]

    def begin(self) -> None:
        """Mark a run that has no checkpoint yet as unsaved, so that it is not taken for one that lost its manifests.

        Call this before the run writes anything else.
        """
        if self._manifest is None:
            (self._folder / UNSAVED).touch()
            sync_folder(self._folder)

    def read_state(self) -> State | None:
        """The checkpoint's state, upgraded and without the replay's contents. None if there is no checkpoint."""
        if self._manifest is None:
            return None
        meta, arrays = read_archive(self._folder / self._manifest["state"]["name"], KIND)
        state: State = _with_arrays(meta, arrays)
        if "mask_history" not in state["agent"] and self.step:
            state["agent"]["mask_history"] = mask_history_from_replay(self._folder, self._manifest)
        return upgrade(state)

    @property
    def dataset_file(self) -> Path | None:
        """The path of the checkpoint's copy of the logged data, or None if there is no such copy."""
        entry = self._manifest and self._manifest["demonstrations"]
        return self._folder / entry["name"] if entry else None

    def read_replay(self, replay: ReplayContents) -> None:
        """Fill a replay from the checkpoint's segments. There must be a checkpoint."""
        assert self._manifest
        if self._manifest["layout"] != replay.describe_layout():
            raise ArgmaxError(f"the replay in {self._folder} is laid out for another environment than this one.")
        for entry in self._manifest["segments"]:
            path = self._folder / entry["name"]
            with reading(path, KIND):
                segment = Segment(entry["part"], entry["start"], entry["stop"])
                replay.from_arrays(segment, read_archive(path, KIND, expansion=1)[1])  # segments are never deflated

    def save(
        self, step: int, state: State, replay: ReplayContents, save_dataset: Callable[[Path], None] | None
    ) -> None:
        """Save a checkpoint, and delete the files that neither it nor the checkpoint before needs.

        Only the part of the replay that is new is written, a segment at a time. `save_dataset` writes a copy of the
        logged data to a path, and is called only if the last checkpoint has no such copy.
        """
        old = self._manifest or {"number": 0, "segments": [], "demonstrations": None}
        number = old["number"] + 1
        try:
            if self._manifest:  # from here on no manifest names a file that is about to be written
                self._write_manifest(PREVIOUS, self._manifest)
                self._write_manifest(MANIFEST, self._manifest)
            kept = [e for e in old["segments"] if e["stop"] > replay.live_range(e["part"]).start]
            for segment in replay.unsaved({entry["part"]: entry["stop"] for entry in old["segments"]}):
                name = f"{segment.part}-{segment.start}-{segment.stop}.npz"
                write_archive(self._folder / name, {}, replay.to_arrays(segment))
                kept.append(self._describe_file(name) | segment._asdict())
            demos = old["demonstrations"]
            if save_dataset and not demos:
                save_dataset(self._folder / "demonstrations.npz")
                demos = self._describe_file("demonstrations.npz")
            arrays: dict[str, np.ndarray] = {}
            write_archive(self._folder / f"agent-{number}.npz", _without_arrays(state, arrays), arrays)
            manifest = {"kind": KIND, "format": FORMAT, "number": number, "step": step}
            manifest |= {"state": self._describe_file(f"agent-{number}.npz"), "demonstrations": demos}
            manifest |= {"layout": replay.describe_layout(), "segments": kept}
            self._write_manifest(MANIFEST, manifest)
            self._manifest = manifest
        except OSError:
            if self._folder.is_dir() and self._newest_number() <= old["number"]:
                self._remove_all_but(old)  # give back the space that the attempt took
            raise
        (self._folder / UNSAVED).unlink(missing_ok=True)
        self._remove_all_but(old, manifest)

    def _newest_number(self) -> int:
        path = self._folder / MANIFEST
        return int(json.loads(path.read_bytes())["number"]) if path.exists() else 0

    def _write_manifest(self, name: str, manifest: dict[str, Any]) -> None:
        sync_folder(self._folder)  # the files that it names come first
        with write_atomically(self._folder / name) as file:
            file.write(json.dumps({**manifest, "crc32": checksum(manifest)}, indent=1).encode())
        sync_folder(self._folder)

    def _remove_all_but(self, *manifests: dict[str, Any]) -> None:
        needed = {entry["name"] for manifest in manifests for entry in _entries(manifest)}
        for path in (*self._folder.glob("*.npz"), *self._folder.glob(".*.partial")):
            if path.name not in needed:
                remove_unless_held(path)

    def _describe_file(self, name: str) -> ManifestEntry:
        """The manifest entry for a file in the folder: its name, size and CRC-32."""
        size = 0
        crc = 0
        with (self._folder / name).open("rb") as file:
            while block := file.read(2**20):
                size += len(block)
                crc = zlib.crc32(block, crc)
        return {"name": name, "bytes": size, "crc32": crc}

    def _read_verified_manifest(self, path: Path) -> dict[str, Any]:
        with reading(path, KIND):
            manifest: dict[str, Any] = json.loads(path.read_bytes())
            if manifest.pop("crc32") != checksum(manifest):
                raise ValueError("its checksum is wrong")
            try:
                check_format(manifest, KIND, FORMAT, path)
            except ArgmaxError as error:
                raise NewerFormatError(str(error)) from None
            for entry in _entries(manifest):
                if Path(entry["name"]).name != entry["name"]:
                    raise ValueError(f"it names a file outside its folder, {entry['name']}")
                with reading(self._folder / entry["name"], KIND):
                    if not self._describe_file(entry["name"]).items() <= entry.items():
                        raise ValueError("its size or checksum is wrong")
        return manifest


def _entries(manifest: dict[str, Any]) -> list[ManifestEntry]:
    return [entry for entry in (manifest.get("state"), manifest["demonstrations"], *manifest["segments"]) if entry]


def checksum(manifest: dict[str, Any]) -> int:
    """The CRC-32 of a manifest's JSON, with its keys sorted."""
    return zlib.crc32(json.dumps(manifest, sort_keys=True).encode())


def _without_arrays(value: Any, arrays: dict[str, np.ndarray]) -> Any:
    """A state in a form that JSON can hold: each array is moved to `arrays`, and a marker takes its place."""
    if isinstance(value, np.ndarray):
        name = str(len(arrays))
        arrays[name] = value
        return {_ARRAY: name}
    return {key: _without_arrays(part, arrays) for key, part in value.items()} if isinstance(value, dict) else value


def _with_arrays(value: Any, arrays: dict[str, np.ndarray]) -> Any:
    """A state as it was saved: each marker that `_without_arrays` left is replaced by its array."""
    if not isinstance(value, dict):
        return value
    if _ARRAY in value:
        return arrays[value[_ARRAY]]
    return {key: _with_arrays(part, arrays) for key, part in value.items()}
