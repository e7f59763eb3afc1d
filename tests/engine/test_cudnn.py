"""Large convolutions through cuDNN: the binding, the trials, and the choices that a run keeps."""

import ctypes
import itertools
import json
import re
import subprocess
import types
from pathlib import Path

import numpy as np
import pytest

import argmax
from argmax import F
from argmax.cli.diagnosis import agent_with_random_steps
from argmax.engine.cuda.planning import cudnn_commands, memory
from argmax.engine.cuda.planning.commands import CudnnAlgorithm, CudnnCall
from argmax.engine.cuda.planning.lowering import lower_for_gpu
from argmax.engine.device_selection import choose_device
from argmax.engine.plan.operations import Convolution
from argmax.engine.plan.rules.layers import FILTER_ORDER
from argmax.engine.plan.views import CHANNELS_LAST, View
from argmax.engine.verification import passed_checks
from tests import toys
from tests.engine.harness import assert_close, differentiated, with_held_arrays
from tests.mock_gpu.blas import as_tf32
from tests.mock_gpu.cudnn import FMA_MATH, NOT_SUPPORTED
from tests.toys import assert_same, warnings_in, weights_of

pytestmark = pytest.mark.gpu


@pytest.fixture(autouse=True)
def race(mock, monkeypatch):
    """Makes every convolution count as large, and rigs the trials' clock.

    On the mock, `winner` names the fastest operation; any other of cuDNN's loses to ours.
    """
    from argmax.engine.cuda.cudnn import trials

    race = types.SimpleNamespace(winner="cudnn 1", timings=0)

    def seconds_for(graph):
        graph()
        race.timings += 1
        if not mock:
            return 0.5**race.timings  # the last sound candidate wins
        names = [operation.name for operation in mock.last_graph]
        return 1 if race.winner in names else 3 if any("cudnn" in name for name in names) else 2

    monkeypatch.setattr(cudnn_commands, "FEWEST_MULTIPLIES", 0)
    monkeypatch.setattr(trials, "seconds_for", seconds_for)
    if mock:
        mock.cudnn.calls.clear()
    return race


@pytest.fixture
def cudnn(mock):
    return mock.cudnn if mock else pytest.skip("only the mock's cuDNN can be rigged")


def forget_the_cache():
    for file in passed_checks.checks_folder().iterdir():
        file.unlink()


def uninstall(monkeypatch):
    from cuda.pathfinder import DynamicLibNotFoundError

    def library():
        raise DynamicLibNotFoundError("libcudnn.so.9")

    monkeypatch.setattr("argmax.engine.cuda.cudnn.binding.library", library)


def chosen(device):
    return list(json.loads(device.kernel_choices.get_state())["algorithms"].values())


def one_convolution(device, **rounding):
    """Run a forward pass, and return its largest error over its largest value."""
    random = np.random.default_rng(1)
    x = random.standard_normal((2, 5, 5, 4), np.float32)
    w = random.standard_normal((3, 3, 4, 6), np.float32)
    with device:
        image = View.of(device.xp.asarray(x)).transpose(0, 3, 1, 2)
        filters = View.of(device.xp.asarray(w)).transpose(3, 2, 0, 1)
        out = device.zeros((2, 3, 3, 6))
        op = Convolution(image.windows((3, 3), (1, 1)), filters, View.of(out).transpose(0, 3, 1, 2), **rounding)
        device.capture(device.load([op]))()
        found = out.get()
    expected = np.einsum("nyxcij,ijck->nyxk", np.lib.stride_tricks.sliding_window_view(x, (3, 3), (1, 2)), w)
    return np.abs(found - expected).max() / np.abs(expected).max()


def test_cudnn_is_called_as_its_headers_declare(tmp_path):
    from cuda.pathfinder import find_nvidia_header_directory, load_nvidia_dynamic_lib

    from argmax.engine.cuda.cudnn import binding

    folders = [find_nvidia_header_directory(name) for name in ("cudnn", "cudart")]
    headers = "".join(Path(folders[0], f"cudnn_{part}.h").read_text() for part in ("graph", "ops", "cnn"))
    headers = re.sub(r"/\*.*?\*/", "", headers, flags=re.DOTALL)
    real = ctypes.CDLL(load_nvidia_dynamic_lib("cudnn").abs_path)

    def parameters(name):
        return re.search(rf"cudnnStatus_t CUDNNWINAPI\s+{name}\(([^)]*)\)", headers)[1].split(",")

    def c_type(parameter):
        if re.search(r"\*|Handle_t|Descriptor_t|cudaStream_t", parameter):
            return ctypes.c_void_p
        return ctypes.c_size_t if "size_t" in parameter else ctypes.c_int

    for name, ours in binding.SIGNATURES.items():
        assert hasattr(real, name)
        assert ours == [*map(c_type, parameters(name))], name
    for direction in binding.DIRECTIONS.values():
        for name in ("cudnnConvolution{}", "cudnnGetConvolution{}WorkspaceSize"):
            operands = re.findall(r" d?([xwy])Desc|(gradDesc)", " ".join(parameters(name.format(direction.name))))
            assert tuple("xwy".index(letter or "w") for letter, _ in operands) == direction.order
    for kind, expected in {"Tensor4d": "format dataType n c h w", "Filter4d": "dataType format k c h w"}.items():
        assert [one.split()[-1] for one in parameters(f"cudnnSet{kind}Descriptor")[1:]] == expected.split()

    constants = re.findall(r"^(\w+) = (\d+)", Path(binding.__file__).read_text().partition("MOST_")[0], re.MULTILINE)
    facts = [f"CUDNN_{name} == {value}" for name, value in constants]
    facts += ["MAJOR_VERSION == 0 && MINOR_VERSION == 1 && PATCH_LEVEL == 2", "CUDNN_STATUS_SUCCESS == 0"]
    layout = binding.AlgorithmPerformance
    for kind in ("Fwd", "BwdData", "BwdFilter"):
        struct = f"cudnnConvolution{kind}AlgoPerf_t"
        facts.append(f"sizeof({struct}) == {ctypes.sizeof(layout)}")
        for name, _ in layout._fields_:
            field = getattr(layout, name)
            facts.append(f"offsetof({struct}, {name}) == {field.offset} && sizeof({struct}::{name}) == {field.size}")
    assert len(constants) == 9
    # cuDNN needs little of CUDA's own header, which cannot be included without more of the toolkit.
    (tmp_path / "cuda_runtime_api.h").write_text(
        "#pragma once\n#include <cstddef>\n#include <library_types.h>\n"
        "typedef struct CUstream_st* cudaStream_t; typedef struct CUgraph_st* cudaGraph_t;\n"
    )
    source = "#include <cudnn_cnn.h>\n" + "".join(f"static_assert({fact});\n" for fact in facts)
    command = ["g++", "-std=c++17", "-fsyntax-only", "-w", *(f"-I{one}" for one in (tmp_path, *folders)), "-xc++", "-"]
    compiled = subprocess.run(command, input=source, capture_output=True, text=True)
    assert not compiled.returncode, compiled.stderr


@pytest.mark.parametrize(
    ("size", "options"),
    [
        ((3, 2), {"stride": (2, 1), "pad": (1, 2)}),
        ((2, 2), {"stride": (2, 3), "dilate": 2}),  # it skips rows, and leaves some over
        ((1, 8), {}),
    ],
)
def test_each_direction_matches_chainer(size, options, mock):
    random = np.random.default_rng(0)
    arrays = [random.standard_normal(shape, np.float32) for shape in ((2, 3, 7, 8), (5, 3, *size), (5,))]

    def results(kind, device):
        link, (x, w, b) = with_held_arrays(*arrays)
        return differentiated(lambda: F.relu(F.convolution_2d(x, w, b, **options)), [], kind, device, link)

    device = choose_device("gpu")
    assert_close(results("compiled", device), results("eager", choose_device("cpu")))
    if mock:
        assert chosen(device) == [1, 1, 1]
        assert [operation.name for operation in mock.last_graph].count("cudnn 1") == 3


def test_an_agent_learns_the_cpus_weights_in_shared_memory(mock, monkeypatch):
    monkeypatch.setattr(memory, "SMALLEST_SHARED", 0)
    monkeypatch.setattr(memory, "SMALLEST_SHARING_PLAN", 0)

    def learned(**settings):
        network = {"torso": "minatar", "hidden": [8]}
        optimizer = {"name": "sgd", "lr": 0.01}
        agent = agent_with_random_steps((4, 6, 6), 20, batch_size=4, network=network, optimizer=optimizer, **settings)
        for _ in range(3):
            agent.core.learner.update()
        return weights_of(agent)

    found = learned(device="gpu", engine="compiled")
    assert not mock or [operation.name for operation in mock.last_graph].count("cudnn 1") >= 3
    assert_same(found, learned(device="cpu", engine="eager"), rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize("rounding", [{}, {"in_tf32": True}, {"in_bf16": True}])
def test_the_tensor_cores_are_used_only_when_asked(rounding, cudnn):
    error = one_convolution(choose_device("gpu"), **rounding)
    assert {math_type == FMA_MATH for *_, math_type in cudnn.calls} == {not rounding}
    assert 2e-5 < error < 2e-3 if rounding else error < 2e-6


def with_one_element_off(values):
    values.flat[-1] += 0.01
    return values


def unrepeatable(values, launches=itertools.count()):  # noqa: B008
    return values * np.float32(1 + next(launches) % 2 * 2**-22)


@pytest.mark.parametrize("spoil", [with_one_element_off, as_tf32, unrepeatable, lambda values: values * np.nan])
def test_the_fastest_candidate_is_refused_for_its_values(spoil, cudnn, monkeypatch):
    monkeypatch.setattr(cudnn, "spoil", lambda values, algorithm: spoil(values) if algorithm == 1 else values)
    device = choose_device("gpu")
    assert one_convolution(device) < 2e-6
    assert chosen(device) == [-1]


@pytest.mark.parametrize(
    ("name", "rigged"),
    [
        ("status_of", lambda is_recording: NOT_SUPPORTED),
        ("status_of", lambda is_recording: NOT_SUPPORTED * is_recording),
        ("workspace_bytes", lambda algorithm: 2**27 + 1),
        ("cudnnCreate", lambda address: NOT_SUPPORTED),
    ],
    ids=["unsupported", "unrecordable", "greedy", "no handle"],
)
def test_a_candidate_that_cannot_run_costs_only_time(name, rigged, cudnn, monkeypatch, caplog):
    monkeypatch.setattr(cudnn, name, rigged)
    device = choose_device("gpu")
    assert one_convolution(device) < 2e-6
    assert (chosen(device), warnings_in(caplog)) == ([-1], [])


def test_without_cudnn_our_own_kernels_run(monkeypatch, race, caplog):
    uninstall(monkeypatch)
    assert one_convolution(choose_device("gpu")) < 2e-6
    assert (race.timings, warnings_in(caplog)) == (0, [])


def test_a_choice_is_remembered_until_cudnn_changes_or_the_cache_is_damaged(cudnn, race, monkeypatch):
    def choice(winner):
        race.winner = winner
        device = choose_device("gpu")
        one_convolution(device)
        return chosen(device)[0]

    assert (choice("cudnn 0"), choice("cudnn 1")) == (0, 0)
    monkeypatch.setattr(cudnn, "version", (9, 30, 0))
    assert choice("ours") == -1
    for file in passed_checks.checks_folder().iterdir():
        file.write_bytes(b"\xff")
    assert choice("cudnn 1") == 1


def train(out, steps):
    return toys.train(out, env__id="tests.toys:small_images", steps=steps, device="gpu", engine="compiled")


def test_a_resume_keeps_its_bits_though_timing_would_now_choose_otherwise(cudnn, race, caplog):
    straight = weights_of(train("straight", 56).agent)
    train("resumed", 48)
    forget_the_cache()
    race.winner = "cudnn 0"
    race.timings = 0
    assert_same(weights_of(argmax.resume("resumed", {"steps": 56}, trust=True, progress=False).agent), straight)
    assert (race.timings, warnings_in(caplog)) == (0, [])
    with pytest.raises(AssertionError):
        assert_same(weights_of(train("anew", 56).agent), straight)


@pytest.mark.parametrize("change", ["card", "cudnn"])
def test_a_resume_elsewhere_goes_on_and_says_that_bits_may_differ(change, cudnn, monkeypatch, caplog):
    train("run", 48)
    if change == "card":
        monkeypatch.setattr("cupy.cuda.runtime.getDeviceProperties", lambda card: {"name": b"other", "warpSize": 32})
    else:
        uninstall(monkeypatch)
    assert argmax.resume("run", {"steps": 56}, trust=True, progress=False).agent.steps == 56
    (warning,) = warnings_in(caplog)
    assert ("other, sm_90 with cuDNN" if change == "card" else "without cuDNN") in warning
    assert "last bits" in warning


def test_restored_choices_replace_those_in_use_and_are_checked_anew(cudnn, race, mock):
    def agent():
        network = {"torso": "minatar", "hidden": [8]}
        return agent_with_random_steps((4, 6, 6), 20, batch_size=4, network=network, device="gpu", engine="compiled")

    first = agent()
    first.core.learner.update()
    forget_the_cache()
    race.winner = "cudnn 0"
    second = agent()
    second.core.learner.update()
    checks = len(list(passed_checks.checks_folder().iterdir()))
    second.core.set_state(first.core.get_state())
    second.core.learner.update()
    assert "cudnn 0" not in [operation.name for operation in mock.last_graph]
    assert len(list(passed_checks.checks_folder().iterdir())) == checks + 1


def test_workspaces_share_one_block():
    image = View.new((1, 2, 4, 4), CHANNELS_LAST)
    filters = View.new((2, 2, 3, 3), FILTER_ORDER)
    outs = [View.new((1, 2, 2, 2), CHANNELS_LAST) for _ in range(4)]
    operations = [Convolution(image.windows((3, 3), (1, 1)), filters, out) for out in outs]
    plan = lower_for_gpu(operations, lambda problem: CudnnAlgorithm(1, 2**25))
    assert sum(isinstance(command.work, CudnnCall) for command in plan.commands) == 4
    assert 2**27 < plan.bytes < 2**27 + 2**12
