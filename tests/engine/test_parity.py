"""The compiled engine, on each device, against eager Chainer on the CPU."""

from dataclasses import replace

import numpy as np
import pytest

from argmax.agents.heads.scalar import ScalarHead
from argmax.agents.learning.network_pair import NetworkPair
from argmax.agents.settings.config import AgentConfig
from argmax.engine.arrays import to_numpy
from argmax.engine.cpu import backend, convolutions, processor
from argmax.engine.cpu.kernels.sparse import ShortSumsKernel, SkipZerosKernel
from argmax.engine.device_selection import choose_device
from argmax.engine.devices import Cpu
from argmax.engine.engine import Engine
from argmax.engine.programs import Program
from argmax.settings.validation import validate
from tests.engine import zoo
from tests.engine.harness import assert_close, differentiated
from tests.toys import assert_same


def outputs_and_gradients(name, kind, device):
    link, x = zoo.make(name)
    return differentiated(lambda x: link(x), [x], kind, device, link)


def assert_matches_chainer(name, device):
    found = outputs_and_gradients(name, "compiled", device)
    expected = outputs_and_gradients(name, "eager", Cpu())
    for key, values in expected.items():
        np.testing.assert_allclose(found[key], values, rtol=0, atol=1e-5 * np.abs(values).max(), err_msg=key)


@pytest.mark.parametrize("name", zoo.ZOO)
def test_outputs_and_gradients(name, device_in_both_orders, caplog):
    assert_matches_chainer(name, choose_device(device_in_both_orders))
    assert not caplog.text  # nothing ran through Chainer


def test_results_that_a_thread_keeps_in_one_place_change_no_bit(monkeypatch):
    found = set()
    find = backend.scratch_buffers
    monkeypatch.setattr(backend, "scratch_buffers", lambda *arguments: found.update(find(*arguments)) or found)
    shared = outputs_and_gradients("narrow", "compiled", Cpu(2))
    assert found
    monkeypatch.setattr(backend, "scratch_buffers", lambda *arguments: set())
    assert_same(shared, outputs_and_gradients("narrow", "compiled", Cpu(2)))


def test_a_large_layer_and_weight_gradients_skip_zeros_and_match_the_dense_kernels(monkeypatch, launches):
    sparse = outputs_and_gradients("large", "compiled", Cpu())
    assert any(launch.kernel.prefetch for launch in launches(SkipZerosKernel))
    assert launches(ShortSumsKernel)
    monkeypatch.setattr(Cpu, "skips_zeros", False)
    monkeypatch.setattr(convolutions, "skipping_zeros_pays", lambda *arguments: False)
    assert_close(sparse, outputs_and_gradients("large", "compiled", Cpu()), 5e-6)  # slabs add up in another order


@pytest.mark.slow
@pytest.mark.parametrize(
    ("lanes", "registers"), [(16, 32), (8, 16), (4, 16), (4, 32)], ids=["avx512", "avx2", "sse", "neon"]
)
@pytest.mark.parametrize("name", ["wide", "convolutions", "zeros", "large"])
def test_the_tiles_of_every_processor(name, lanes, registers, monkeypatch):
    """LLVM splits or joins the vectors to fit this one."""
    other = replace(processor.host_processor(), lanes=lanes, registers=registers)
    monkeypatch.setattr(processor, "host_processor", lambda: other)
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


class Training:
    """A link and its target, trained on one input by output gradients that the caller chooses."""

    def __init__(self, link, x, kind, device, /, **optimizer):
        config = validate(AgentConfig, {"optimizer": optimizer, "agent": {"learning_starts": 1, "train_every": 1}})
        self.xp = device.xp
        self.gradient = device.zeros(link(x).shape)
        networks = NetworkPair(link, ScalarHead(False, 1), 1, config, Engine(kind, device, 0))
        networks.edits.track()
        self.networks = networks
        inputs = {"x": device.xp.asarray(x), "gradient": self.gradient}
        guards = [networks.acting_guard, networks.learning_guard]
        program = Program(lambda x, gradient: {"loss": link(x) * gradient}, inputs, guards, networks.optimizer)
        self.step = networks.engine.compile(program)

    def run(self, count, first=0):
        for step in range(first, first + count):
            gradient = np.random.default_rng(step).standard_normal(self.gradient.shape, np.float32)
            self.gradient[...] = self.xp.asarray(gradient * (step % 3) ** 3)  # some are 0, and some are clipped
            self.step()
            if step % 4 == 3:
                self.networks.sync_target(0.25)
        return self.networks.get_state()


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
    optimizer = {"lr": 0.011, "lr_end": 0.004, "decay_steps": 7, **optimizer}
    ours = Training(*zoo.make("mlp"), "compiled", choose_device(device), **optimizer)
    plain = Training(*zoo.make("mlp"), "eager", Cpu(), **optimizer)
    assert_same(ours.run(9), plain.run(9), rtol=1e-3, atol=2e-5)
    norms = [to_numpy(training.networks.optimizer.gradient_norm).item() for training in (ours, plain)]
    assert norms[0] == pytest.approx(norms[1], rel=1e-4)
    assert norms[0] > 10


@pytest.mark.parametrize(("first", "second"), [("compiled", "eager"), ("eager", "compiled")])
def test_state_moves_between_engines(first, second):
    one, other = (Training(*zoo.make("convolutions"), kind, Cpu(), lr=0.01, eps=1e-2) for kind in (first, second))
    other.networks.set_state(one.run(5))
    assert_same(one.run(3, first=5), other.run(3, first=5), rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("kind", ["compiled", "eager"])
def test_sgd_clipping_and_polyak_by_hand(kind):
    link = zoo.Net(lambda x, a: a(x), zoo.L.Linear(2, 1, nobias=True, initialW=np.array([[1.0, 2.0]])))
    training = Training(link, np.array([[3, 4]], np.float32), kind, Cpu(), name="sgd", max_grad_norm=1, lr=0.5)
    training.gradient.fill(1)
    assert training.step()["loss"].item() == 11
    training.networks.sync_target(0.1)
    np.testing.assert_allclose(link[0].W.array, [[1 - 0.5 * 0.6, 2 - 0.5 * 0.8]], rtol=1e-6)
    np.testing.assert_allclose(training.networks.target[0].W.array, [[0.97, 1.96]], rtol=1e-6)
