"""The CPU's convolutions over a background, and shifted bytes on each device, against eager Chainer."""

import numpy as np
import pytest

from argmax import F, L
from argmax.engine.cpu.background.by_sign import BySignKernel
from argmax.engine.cpu.kernels.changed_pixels import ChangedPixelsKernel
from argmax.engine.cpu.kernels.sparse import ShortSumsKernel, SkipZerosKernel
from argmax.engine.device_selection import choose_device
from argmax.engine.devices import Cpu
from argmax.engine.engine import Engine
from argmax.engine.frontend.functions import Shift
from argmax.engine.frontend.links import global_random
from argmax.engine.plan.operations import ShiftImages
from argmax.engine.programs import Program
from argmax.networks.layers.normalization import as_float
from tests.engine import zoo
from tests.engine.harness import assert_close, differentiated, with_held_arrays
from tests.toys import assert_same


def over_shared_background(launches):
    return [launch for launch in launches(ChangedPixelsKernel) if not launch.kernel.background_repeats]


@pytest.mark.parametrize("changed", [0, 0.02, 1], ids=["still", "mostly background", "dense"])
@pytest.mark.parametrize(("shape", "window", "stride"), [((9, 4, 36, 40), 8, 4), ((35, 3, 41, 37), (6, 3), (2, 3))])
def test_frames_with_a_background(shape, window, stride, changed, launches):
    random = np.random.default_rng(0)
    frames = np.where(
        random.random(shape) < changed, random.integers(0, 256, shape), random.integers(0, 256, shape[1:])
    )

    def run(kind, threads):
        with global_random(np.random.PCG64(0)):
            link = zoo.Net(zoo.stack, L.Convolution2D(shape[1], 19, window, stride), L.Linear(2))
            link(frames.astype(np.float32))
        return differentiated(lambda x: link(as_float(x, 1 / 255)), [frames.astype(np.uint8)], kind, Cpu(threads), link)

    found = [run("eager", 1), run("compiled", 1), run("compiled", 3)]
    assert_same(found[1], found[2])
    for key, values in found[0].items():
        np.testing.assert_allclose(found[1][key], values, rtol=0, atol=2e-5 * np.abs(values).max(), err_msg=key)
    gates = {launch.gate.buffer.array[0] for launch in over_shared_background(launches)}
    assert gates == {changed < 1}


def _also_summed(x, link):
    frames = as_float(x, 1 / 255)
    return link(frames), F.sum(frames, axis=(1, 2))


def _also_multiplied(x, link):
    frames = as_float(x, 1 / 255)
    rows = F.reshape(frames, (len(x), -1))
    return link(frames), F.matmul(rows, rows, transb=True)


@pytest.mark.parametrize(
    ("function", "reads_bytes"),
    [
        (lambda x, link: link(as_float(x, 1 / 255)), True),
        (lambda x, link: link(as_float(x, 1 / 128)) + link(as_float(x, 1 / 255)), True),
        (_also_summed, True),  # the sum converts the bytes for itself
        (_also_multiplied, False),
    ],
    ids=["alone", "at two scales", "with a sum", "with a product"],
)
def test_frames_stay_bytes_only_if_nothing_else_needs_their_floats(function, reads_bytes, launches):
    random = np.random.default_rng(0)
    shape = (9, 4, 36, 40)
    frames = np.where(random.random(shape) < 0.02, 255, random.integers(0, 256, shape[1:])).astype(np.uint8)

    def run(kind):
        with global_random(np.random.PCG64(0)):
            link = zoo.Net(zoo.stack, L.Convolution2D(4, 19, 8, 4), L.Linear(2))
            link(frames.astype(np.float32))
        return differentiated(lambda x: function(x, link), [frames], kind, Cpu(), link)

    assert_close(run("compiled"), run("eager"))
    assert {launch.views[0].buffer.dtype == np.uint8 for launch in over_shared_background(launches)} == {reads_bytes}


def striped_frames(shape, noisy=0):
    """Frames whose rows each have a colour and a few other pixels. The first `noisy` frames are nothing but noise."""
    random = np.random.default_rng(0)
    is_object = np.zeros(shape, bool)
    for frame in is_object:
        y, x = random.integers(0, 30, 2)
        frame[:, y : y + 3, x : x + 5] = True
        frame[0, -1, -1] = True
    is_object[:noisy] = True
    colours = random.integers(0, 256, (*shape[:3], 1), np.uint8)
    return np.where(is_object, random.integers(0, 256, shape, np.uint8), colours)


def three_layers(pad):
    with global_random(np.random.PCG64(0)):
        layers = [L.Convolution2D(4, 8, 8, 4, pad), L.Convolution2D(8, 64, (2, 4), (1, 2)), L.Convolution2D(64, 64, 2)]
        for layer in layers:
            layer.b.array[...] = np.random.default_rng(1).normal(0, 0.1, layer.b.shape)
        return zoo.Net(lambda x, a, b, c: F.relu(c(F.relu(b(F.relu(a(x)))))), *layers)


def shifted_and_normalized(x, top, left):
    mean = np.linspace(0.3, 0.6, 4, dtype=np.float32)[:, None, None]
    return F.clip((Shift(2, 2).of(as_float(x, 1 / 255), F.cast(top, "f"), F.cast(left, "f")) - mean) / 0.2, -2.0, 2.0)


def brightened(x, top, left):
    return as_float(x, 1 / 255) * F.reshape(1 + F.cast(top, "f") / 8, (-1, 1, 1, 1))


def per_image_choices(launches, kind):
    """For each launch of this kind of kernel that only sparse images get, how many images those were."""
    chosen = [one for one in launches(BySignKernel) if isinstance(one.kernel.kernel, kind) and one.kernel.if_negative]
    return [np.count_nonzero(one.views[-1].buffer.array < 0) for one in chosen]


@pytest.mark.parametrize(
    ("prepare", "pad", "batch", "noisy"),
    [
        (shifted_and_normalized, 0, 9, 1),
        (shifted_and_normalized, 0, 9, 7),
        (brightened, 2, 1, 0),
        (lambda x, top, left: as_float(x, 1 / 255), 0, 9, 1),
    ],
    ids=["shifted and normalized", "mostly noise", "one padded frame", "no shared background"],
)
def test_frames_with_a_colour_for_each_row(prepare, pad, batch, noisy, launches):
    arrays = [striped_frames((batch, 4, 37, 85), noisy), *np.random.default_rng(0).integers(0, 5, (2, batch), np.int32)]

    def run(kind, threads):
        link = three_layers(pad)
        copies = [array.copy() for array in arrays]
        return differentiated(lambda *inputs: link(prepare(*inputs)), copies, kind, Cpu(threads), link, limit=5)

    found = run("compiled", batch)  # with a thread for each image, every image's choice stays in memory
    assert_close(found, run("eager", 1))
    assert per_image_choices(launches, ChangedPixelsKernel) == [batch - noisy]
    assert per_image_choices(launches, SkipZerosKernel) == [batch - noisy] * 2
    of_differences = [one for one in launches(ShortSumsKernel) if len(one.kernel.rows) > 1]
    of_pixels = [one for one in launches(ChangedPixelsKernel) if one.kernel.background_repeats]
    for gradients in (of_differences, of_pixels):
        assert {one.gate.buffer.array[0] for one in gradients} == {noisy < batch / 2}
    assert_same(found, run("compiled", 2))


@pytest.mark.filterwarnings("ignore:invalid value", "ignore:divide by zero")
def test_a_pixel_that_is_not_finite_spoils_only_its_own_windows():
    frames = striped_frames((2, 4, 37, 85)) | 1
    frames[0, :, 10, 28:56] = 0  # all the pixels from which the row's colour is guessed
    frames[1, 2, 20, 42] = 0
    with global_random(np.random.PCG64(0)):
        layer = L.Convolution2D(4, 8, 8, 4)

    def run(kind):
        program = Program(lambda x: {"y": layer(1 / as_float(x, 1))}, {"x": frames.copy()}, [])
        return Engine(kind, Cpu(), 0).compile(program)()["y"]

    expected = run("eager")
    found = run("compiled")
    assert np.isfinite(expected[0, :, 1]).any()
    assert not np.isfinite(expected[0, :, 1]).all()
    np.testing.assert_array_equal(np.isfinite(found), np.isfinite(expected))


@pytest.mark.parametrize(("shape", "most", "axis"), [((5, 2, 19, 35), 2, 2), ((5, 3, 18, 3), 4, 1)])
def test_bytes_are_shifted_before_they_become_floats(shape, most, axis, device_in_both_orders, monkeypatch):
    random = np.random.default_rng(0)
    frames = random.integers(0, 256, shape, np.uint8)
    corners = np.array([[0, 2 * most, most, 1, 0], [2 * most, 0, most, most + 1, 0]], np.int32)
    device = choose_device(device_in_both_orders)
    loaded = []
    load = type(device).load
    monkeypatch.setattr(type(device), "load", lambda self, plan: loaded.extend(plan) or load(self, plan))

    def run(kind, device):
        link, (factor,) = with_held_arrays(np.ones(1, np.float32))

        def shifted(x, top, left):
            return Shift(most, axis).of(as_float(x, 1 / 255), F.cast(top, "f"), F.cast(left, "f")) * factor

        with device:
            return differentiated(shifted, [frames.copy(), *corners.copy()], kind, device, link, 2 * most + 1)

    np.testing.assert_array_equal(run("compiled", device)["output 0"], run("eager", Cpu())["output 0"])
    assert [op.out.buffer.dtype for op in loaded if isinstance(op, ShiftImages)] == [np.uint8]
