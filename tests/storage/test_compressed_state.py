"""A compressed replay in a checkpoint: its size, its way into other replays, and files that lie."""

import json
import shutil
import tracemalloc
import zlib
from pathlib import Path

import lz4.block
import numpy as np
import pytest
from gymnasium import spaces

import argmax
from argmax import ArgmaxError
from argmax.replay.storage import layout, segments
from argmax.storage import checkpoints
from argmax.storage.archive import read_archive, write_archive
from argmax.storage.checkpoints import Checkpoints
from tests import toys
from tests.toys import assert_same
from tests.training.test_resume import state_of

FIXTURES = Path(__file__).parent.parent / "fixtures"
IMAGES = {"env.id": "tests.toys:small_images", "env.history": 2, "eval.episodes": 0, "replay.beta_steps": 300}


def frames_of(agent):
    storage = agent.core.learner.replay.storage
    return storage.frames.read(0, min(storage.ring.frames_added, storage.layout.frames))


def screens(compress, steps, side=84):
    """A replay that has seen `steps` steps, and its frames, each of which is blank but for its first row."""
    space = spaces.Box(0, 255, (1, side, side), np.uint8)
    replay = {"capacity": 3000, "compress": compress}
    agent = toys.small_agent(space, network={"torso": "mlp", "hidden": []}, learning_starts=10**6, replay=replay)
    frames = np.zeros((steps + 1, *space.shape), np.uint8)
    frames[:, 0, 0] = np.random.default_rng(0).integers(0, 256, (steps + 1, side))
    for at in range(steps):
        agent.observe(frames[at], 0, 0.0, frames[at + 1], False)
    return agent.core.learner.replay, frames.reshape(steps + 1, -1)


def test_frames_go_to_the_disk_and_back_as_they_are_held(monkeypatch):
    replay, frames = screens(True, 1000)
    other, _ = screens(True, 1)
    held = [lz4.block.compress(frame) for frame in frames]
    monkeypatch.delattr(lz4.block, "compress")
    Checkpoints(Path()).save(1, {}, replay.segments, None)
    (path,) = Path().glob("frames-*")
    assert path.stat().st_size < replay.storage.frames.bytes < frames.nbytes / 10
    with np.load(path) as file:
        assert (file["lz4"].tobytes(), file["lengths"].tolist()) == (b"".join(held), [*map(len, held)])
    Checkpoints(Path()).read_replay(other.segments)
    assert other.storage.frames.read_packed(0, 1001) == held


@pytest.mark.parametrize("compress", [False, True])
def test_loading_unpacks_a_little_at_a_time(compress, monkeypatch):
    monkeypatch.setattr(segments, "UNPACKED_AT_ONCE", 100_000)
    replay, frames = screens(True, 2000)
    other, _ = screens(compress, 1)
    Checkpoints(Path()).save(1, {}, replay.segments, None)
    saved = Checkpoints(Path())
    tracemalloc.start()
    saved.read_replay(other.segments)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < frames.nbytes / 5
    np.testing.assert_array_equal(other.storage.frames.read(0, len(frames)), frames)


def test_a_run_moves_between_compressed_and_plain_replays_bit_for_bit(device, monkeypatch):
    """The ring wraps, and the later checkpoints have segments of both kinds."""
    monkeypatch.setattr(layout, "SMALL_STORE", 0)
    monkeypatch.setattr(segments, "LARGEST_SEGMENT", 2000)
    monkeypatch.setattr(segments, "UNPACKED_AT_ONCE", 500)
    compressed = {"compress": True, "device": "cpu"}
    plain = {"compress": False, "device": device}
    whole = toys.train("whole", device=device, replay__compress=False, **IMAGES)
    for steps, way in ((101, compressed), (170, plain), (231, compressed), (260, compressed), (300, plain)):
        run = toys.train(steps=steps, device=device, **{f"replay.{key}": way[key] for key in way}, **IMAGES)
    assert {"lz4" in read_archive(path, "")[1] for path in Path("run/state").glob("frames-*")} == {False, True}
    assert_same(state_of("run"), state_of("whole"))
    np.testing.assert_array_equal(frames_of(run.agent), frames_of(whole.agent))


def first_frame_as(block):
    def lie(arrays, entry):
        rest = arrays["lz4"][arrays["lengths"][0] :]
        arrays["lz4"] = np.append(np.frombuffer(block, np.uint8), rest)
        arrays["lengths"][0] = len(block)

    return lie


def changed(name, change):
    return lambda arrays, entry: arrays.update({name: change(arrays[name])})


def as_plain(shape):
    def lie(arrays, entry):
        arrays.clear()
        arrays["data"] = np.zeros(shape, np.uint8)

    return lie


SIZE = (7 * 6 * 3).to_bytes(4, "little")
LIES = {
    "a frame of 2 GB": (first_frame_as(b"\xff\xff\xff\x7f\0"), "does not have the 126 bytes"),
    "an empty frame": (first_frame_as(b""), "does not have the 126 bytes"),
    "a short frame": (first_frame_as(SIZE + lz4.block.compress(bytes(125), store_size=False)), "125"),
    "a long frame": (first_frame_as(SIZE + lz4.block.compress(bytes(10**5), store_size=False)), "Decompression"),
    "no LZ4": (first_frame_as(SIZE + b"\xff" * 20), "Decompression"),
    "a frame too few": (changed("lengths", lambda lengths: lengths[1:]), "'lengths' has the shape"),
    "huge lengths": (changed("lengths", lambda lengths: lengths + 2**31), "'lz4' has the shape"),
    "signed lengths": (changed("lengths", lambda lengths: lengths.astype(np.int32)), "'lengths' has the type"),
    "cut short": (changed("lz4", lambda joined: joined[:-1]), "'lz4' has the shape"),
    "no lengths": (lambda arrays, entry: arrays.pop("lengths"), "'lengths' is missing"),
    "one plain frame for all": (as_plain((1, 126)), "'data' has the shape"),
    "past the ring's end": (lambda arrays, entry: entry.update(stop=10**12), "has no place"),
    "another part": (lambda arrays, entry: entry.update(part="other"), "has no place"),
}


@pytest.mark.parametrize("compress", [False, True])
@pytest.mark.parametrize(("lie", "cause"), LIES.values(), ids=LIES)
def test_a_file_that_lies_under_a_right_checksum_is_named(lie, cause, compress):
    toys.train(steps=10, replay__compress=True, **IMAGES)
    manifest = json.loads(Path("run/state/manifest.json").read_text())
    entry = manifest["segments"][-1]
    path = Path("run/state", entry["name"])
    arrays = read_archive(path, "")[1]
    lie(arrays, entry)
    write_archive(path, {}, arrays)
    entry.update(bytes=path.stat().st_size, crc32=zlib.crc32(path.read_bytes()))
    del manifest["crc32"]
    Path("run/state/manifest.json").write_text(json.dumps(manifest | {"crc32": checkpoints.checksum(manifest)}))
    with pytest.raises(ArgmaxError, match=rf"{entry['name']}: it is damaged.*{cause}"):
        toys.train(steps=20, replay__compress=compress, **IMAGES)


@pytest.mark.parametrize("compress", [False, True])
def test_format_2_opens_whole(compress):
    """These files must never be made again. What is expected comes from a plain run that was never stopped."""
    expected = json.loads((FIXTURES / "format-2/expected.json").read_text())
    shutil.copytree(FIXTURES / "format-2/run", "run")
    agent = argmax.resume("run", {"steps": 160, "replay.compress": compress}, progress=False).agent
    assert zlib.crc32(frames_of(agent).tobytes()) == expected["crc32_of_frames_at_160"]
    np.testing.assert_allclose(agent.q_values(np.arange(4)), expected["q_values_at_160"], rtol=1e-3, atol=1e-5)


def test_a_run_of_format_1_goes_on_compressed_in_format_2():
    for name, compress in (("plain", False), ("compressed", True)):
        shutil.copytree(FIXTURES / "format-1/run", name)
        for steps in (230, 260):
            argmax.resume(name, {"steps": steps, "replay.compress": compress}, progress=False)
    assert json.loads(Path("compressed/state/manifest.json").read_text())["format"] == 2
    assert_same(state_of("compressed"), state_of("plain"))
