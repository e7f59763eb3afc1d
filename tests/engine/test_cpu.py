import functools
import os
import subprocess
import sys
import threading
import types
import weakref

import numpy as np
import pytest

from argmax import ArgmaxError
from argmax.engine.cpu import jit, processor, runner
from argmax.engine.cpu.kernels.product import Axis, ProductKernel
from argmax.engine.cpu.launches import assign
from argmax.engine.cpu.memory import cgroup_limits
from argmax.engine.device_selection import choose_device
from argmax.engine.plan.formulas import relu
from argmax.engine.plan.operations import Map
from argmax.engine.plan.random_numbers import stream_formula
from argmax.engine.plan.views import View
from argmax.engine.random_streams import stream_numbers

DOUBLING = """
import numpy as np
from argmax.engine.devices import Cpu
from argmax.engine.plan.operations import Map
from argmax.engine.plan.views import View
x = np.arange(3, dtype="f")
Cpu().load([Map.of((View.of(x), View.of(x) * 2))])()
print(x.tolist())
"""


def test_kernels_are_cached_and_a_damaged_cache_is_rebuilt(tmp_path):
    def run():
        output = subprocess.check_output(
            [sys.executable, "-c", DOUBLING], env=os.environ | {"ARGMAX_CACHE": str(tmp_path)}
        )
        assert output.strip() == b"[0.0, 2.0, 4.0]"
        return {path: path.stat().st_ino for path in (tmp_path / "kernels").iterdir()}

    files = run()
    assert files
    assert run() == files
    for path in files:
        path.write_bytes(path.read_bytes()[:100])
    run()
    assert all(path.stat().st_size > 100 for path in files)


def test_a_cache_file_under_another_kernels_name_is_compiled_anew(tmp_path, monkeypatch):
    monkeypatch.setenv("ARGMAX_CACHE", str(tmp_path))
    nothing = types.SimpleNamespace(emit=lambda code, cpu: None)
    cached = functools.partial(jit._cached_object, nothing, cpu=processor.processor())  # noqa: SLF001
    first, second = cached("first"), cached("second")
    (tmp_path / "kernels/second").write_bytes((tmp_path / "kernels/first").read_bytes())
    assert cached("second") == second != first


def test_a_late_helper_keeps_its_program_alive():
    alive = []
    finished = threading.Event()

    class Late:
        def __init__(self):
            self.run_on_thread = functools.partial(look, weakref.ref(self))

    def look(reference, task):
        alive.append(reference() is not None)
        finished.set()

    runner.helper_inboxes(1)[0].put(Late())
    finished.wait()
    assert alive == [True]


def test_products_are_vectorized_for_avx2():
    if not processor.processor().is_x86:
        pytest.skip("needs an x86")
    one = Axis(1, (0, 0, 0))
    kernel = ProductKernel((one,), (), (Axis(12, (64, 0, 32)),), (Axis(64, (1, 32, 0)),), Axis(32, (0, 1, 1)))
    cpu = processor.OLDER_X86["avx2"]
    assembly = jit.target_machine(cpu).emit_assembly(jit.optimized_module(kernel, "product", cpu))
    multiplies = [line for line in assembly.splitlines() if "vfmadd" in line]
    assert multiplies
    assert all("ps" in line and "ymm" in line for line in multiplies)


def test_a_relu_in_place_has_no_masked_store():
    if not processor.processor().is_x86:
        pytest.skip("needs an x86")
    x = View.new((1024,))
    cpu = processor.OLDER_X86["avx2"]
    (launch,) = assign(x, relu(x))
    assembly = jit.target_machine(cpu).emit_assembly(jit.optimized_module(launch.kernel, "relu", cpu))
    assert "vmaxps" in assembly
    assert "vmaskmov" not in assembly


def test_cores_and_memory_respect_the_container(tmp_path):
    (tmp_path / "cpu.max").write_text("max 100000")
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count()
    assert processor.available_cores(tmp_path) == cores
    (tmp_path / "cpu.max").write_text("50000 100000")
    (tmp_path / "memory.max").write_text("1000")
    assert (processor.available_cores(tmp_path), list(cgroup_limits(tmp_path))) == (1, [(1000, 0)])


def test_a_missing_gpu_is_explained(caplog):
    with pytest.raises(ArgmaxError, match=r"(CuPy is not installed|CUDA finds no GPU).*--device cpu"):
        choose_device("gpu")
    with caplog.at_level("INFO", "argmax"):
        assert choose_device("auto").name == "cpu"
    assert "Using the CPU" in caplog.text


def test_random_streams_are_splitmix64_in_numpy_and_in_a_plan(device_in_both_orders):
    numbers = stream_numbers(1234567, 0, 9000).reshape(30, 300)
    assert numbers[0, 1:3].tolist() == [(bits >> 11) / 2**53 for bits in (6457827717110365317, 3203168211198807973)]
    device = choose_device(device_in_both_orders)
    drawn = device.zeros((300,), np.float64)
    device.load([Map.of((View.of(drawn), stream_formula(1234567, 28, (300,))))])()
    assert drawn.tolist() == numbers[28].tolist()


@pytest.mark.parametrize("function", [np.exp, np.log, np.tanh, np.sin, np.cos])
def test_vectorized_functions_are_within_a_few_roundings_everywhere(function):
    random = np.random.default_rng(0)
    sizes = np.concatenate(
        [10 ** random.uniform(-37, 38, 20_000), random.uniform(0, 3, 20_000), np.arange(99) * np.pi / 2]
    )
    x = np.concatenate([sizes, -sizes, [np.inf, -np.inf, np.nan]]).astype(np.float32)
    found = np.empty_like(x)
    choose_device("cpu").load([Map.of((View.of(found), function(View.of(x))))])()
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(found, function(x.astype(np.float64)).astype(np.float32), rtol=4e-7, atol=2e-38)
