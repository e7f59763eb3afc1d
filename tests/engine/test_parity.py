"""The compiled engine, on each device, against eager Chainer on the CPU."""

from dataclasses import replace

import numpy as np
import pytest

from argmax import L
from argmax.engine.arrays import to_numpy
from argmax.engine.cpu import convolutions, processor
from argmax.engine.cpu.sparse_kernels import ChangedPixelsKernel, ShortSumsKernel, SkipZerosKernel
from argmax.engine.devices import Cpu, choose_device
from argmax.engine.links import global_random
from argmax.engine.optimizers import OptimizerSettings
from argmax.engine.selection import make_engine
from argmax.networks.q_network import ScaledInput
from tests.engine import zoo
from tests.toys import assert_same


def engine_for(name, kind, device, /, rate=lambda update: 0.01, **optimizer):
    link, x = zoo.make(name)
    engine = make_engine(kind, link, device, OptimizerSettings(**optimizer), rate, seed=0)
    return engine, device.xp.asarray(x)


def outputs_and_gradients(name, kind, device):
    engine, x = engine_for(name, kind, device)
    training, inference = engine.training([x]), engine.inference(engine.target, [x])
    for _ in range(2):  # so that anything left over from the first pass would show
        x *= -1
        output = training.forward()
        training.backward(device.xp.asarray(np.random.default_rng(1).standard_normal(output.shape, np.float32)))
    gradient_of = getattr(engine, "gradient_of", lambda parameter: parameter.grad)
    found = {path: to_numpy(gradient_of(parameter)) for path, parameter in engine.online.namedparams()}
    return {**found, "output": to_numpy(output), "inference": to_numpy(inference())}


def launches_of(program, kind):
    launches = [launch for stage in program._stages for chain in stage for launch in chain]
    return [launch for launch in launches if isinstance(launch.kernel, kind)]


def assert_matches_chainer(name, device):
    found, expected = outputs_and_gradients(name, "compiled", device), outputs_and_gradients(name, "eager", Cpu())
    for key, values in expected.items():
        np.testing.assert_allclose(found[key], values, rtol=0, atol=1e-5 * np.abs(values).max(), err_msg=key)


@pytest.mark.parametrize("name", zoo.ZOO)
def test_outputs_and_gradients(name, device_in_both_orders, caplog):
    assert_matches_chainer(name, choose_device(device_in_both_orders))
    assert not caplog.text  # nothing ran through Chainer


@pytest.mark.parametrize("changed", [0, 0.02, 1], ids=["still", "mostly background", "dense"])
@pytest.mark.parametrize(("shape", "window", "stride"), [((9, 4, 36, 40), 8, 4), ((35, 3, 41, 37), (5, 2), (2, 3))])
def test_frames_with_a_background(shape, window, stride, changed):
    random = np.random.default_rng(0)
    frames = np.where(
        random.random(shape) < changed, random.integers(0, 256, shape), random.integers(0, 256, shape[1:])
    )
    found = []
    for kind, threads in (("eager", 1), ("compiled", 1), ("compiled", 3)):
        with global_random(np.random.PCG64(0)):
            link = ScaledInput(zoo.Net(zoo.stack, L.Convolution2D(shape[1], 19, window, stride), L.Linear(2)), 1 / 255)
            link(frames.astype(np.uint8))
        engine = make_engine(
            kind, link, Cpu(threads), OptimizerSettings(name="sgd", max_grad_norm=None), lambda u: 1e-3, 0
        )
        training = engine.training([frames.astype(np.uint8)])
        training.backward(output := training.forward().copy())
        engine.step()
        found.append({"output": output, **engine.get_state()["moments"]})
    assert_same(found[1], found[2])
    for key, values in found[0].items():
        np.testing.assert_allclose(found[1][key], values, rtol=0, atol=2e-5 * np.abs(values).max(), err_msg=key)
    gates = {launch.gate.buffer.array[0] for launch in launches_of(training.run_forward, ChangedPixelsKernel)}
    assert gates == {changed < 1}


def test_a_large_layer_and_weight_gradients_skip_zeros_and_change_no_bit(monkeypatch):
    engine, x = engine_for("large", "compiled", Cpu())
    training = engine.training([x])
    assert any(launch.kernel.prefetch for launch in launches_of(training.run_forward, SkipZerosKernel))
    assert {launch.kernel.accumulate for launch in launches_of(training.run_backward, ShortSumsKernel)} == {False, True}
    sparse = outputs_and_gradients("large", "compiled", Cpu())
    monkeypatch.setattr(Cpu, "skips_zeros", False)
    monkeypatch.setattr(convolutions, "_sparse_weight_gradient", convolutions._dense_weight_gradient)
    assert_same(sparse, outputs_and_gradients("large", "compiled", Cpu()))


@pytest.mark.parametrize(
    ("lanes", "registers"), [(16, 32), (8, 16), (4, 16), (4, 32)], ids=["avx512", "avx2", "sse", "neon"]
)
@pytest.mark.parametrize("name", ["wide", "convolutions", "zeros", "large"])
def test_the_tiles_of_every_processor(name, lanes, registers, monkeypatch):
    """LLVM splits or joins the vectors to fit this one."""
    other = replace(processor._host(), lanes=lanes, registers=registers)
    monkeypatch.setattr(processor, "_host", lambda: other)
    assert_matches_chainer(name, Cpu())


@pytest.mark.parametrize("instructions", ["avx2", "sse"])
def test_older_instruction_sets(instructions, monkeypatch):
    if not processor.processor().is_x86 or processor.processor().instructions == "sse":
        pytest.skip("needs an x86 with AVX2")
    monkeypatch.setenv("ARGMAX_CPU", instructions)
    assert_matches_chainer("zeros", Cpu())


@pytest.mark.parametrize("threads", [2, 5])
def test_threads_change_no_bit(threads):
    assert_same(*(outputs_and_gradients("nature", "compiled", Cpu(count)) for count in (1, threads)))


def steps(engine, x, count, first=0):
    training = engine.training([x])
    for step in range(first, first + count):
        gradient = np.random.default_rng(step).standard_normal(training.forward().shape, np.float32)
        training.backward(engine.device.xp.asarray(gradient * (step % 3) ** 3))  # some are 0, and some are clipped
        engine.step()
        if step % 4 == 3:
            engine.sync_target(0.25)
    return engine.get_state()


@pytest.mark.parametrize(
    "optimizer",
    [
        {"name": "adam", "eps": 1e-3},
        {"name": "adam", "eps": 1e-3, "beta1": 0.5, "beta2": 0.9, "max_grad_norm": None, "l2": 0.1},
        {"name": "rmsprop", "eps": 1e-3, "smoothing": 0.9},
        {"name": "rmsprop_graves", "momentum": 0.5},
        {"name": "sgd", "momentum": 0.9, "l2": 0.1},
    ],
    ids=str,
)
def test_optimizer_steps(optimizer, device):
    def rate(update):
        return 0.01 - 0.001 * np.minimum(update, 6)

    ours, x = engine_for("mlp", "compiled", choose_device(device), rate, **optimizer)
    plain, plain_x = engine_for("mlp", "eager", Cpu(), rate, **optimizer)
    assert_same(steps(ours, x, 9), steps(plain, plain_x, 9), rtol=1e-3, atol=2e-5)
    assert ours.gradient_norm() == pytest.approx(plain.gradient_norm(), rel=1e-4)
    assert ours.gradient_norm() > 10


@pytest.mark.parametrize(("first", "second"), [("compiled", "eager"), ("eager", "compiled")])
def test_state_moves_between_engines(first, second):
    one, x = engine_for("convolutions", first, Cpu(), eps=1e-2)
    other, _ = engine_for("convolutions", second, Cpu(), eps=1e-2)
    other.set_state(steps(one, x, 5))
    assert_same(steps(one, x, 3, first=5), steps(other, x, 3, first=5), rtol=1e-3, atol=1e-4)


def test_sgd_clipping_and_polyak_by_hand():
    link = zoo.Net(lambda x, a: a(x), zoo.L.Linear(2, 1, nobias=True, initialW=np.array([[1.0, 2.0]])))
    engine = make_engine("compiled", link, Cpu(), OptimizerSettings(name="sgd", max_grad_norm=1), lambda u: 0.5, 0)
    training = engine.training([np.array([[3, 4]], np.float32)])
    assert training.forward().item() == 11
    training.backward(np.ones((1, 1), np.float32))
    engine.step()
    engine.sync_target(0.1)
    np.testing.assert_allclose(link[0].W.array, [[1 - 0.5 * 0.6, 2 - 0.5 * 0.8]], rtol=1e-6)
    np.testing.assert_allclose(engine.target[0].W.array, [[0.97, 1.96]], rtol=1e-6)
