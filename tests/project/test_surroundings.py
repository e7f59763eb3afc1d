"""What Argmax relies on in CUDA and Ray. Nothing here starts a cluster or sends a request."""

import ntpath
import os
import subprocess
import sys
from pathlib import Path

import pytest

from argmax import ArgmaxError
from argmax.cli.diagnosis import diagnose
from argmax.engine.device_selection import choose_device
from argmax.importing import require_extra
from argmax.ray_cluster import connected


@pytest.mark.gpu
def test_a_card_that_cuda_13_has_dropped_is_passed_over_with_the_cure(mock, monkeypatch):
    if mock is None:
        pytest.skip("it takes the mock to be an old card")
    from tests.mock_gpu.device import ATTRIBUTES

    monkeypatch.setitem(ATTRIBUTES, 75, 7)  # a V100
    assert choose_device("auto").name == "cpu"
    with pytest.raises(ArgmaxError, match=r"sm_70.*argmax-rl\[cuda12\]"):
        choose_device("gpu")
    assert any("[cuda12]" in finding.text for finding in diagnose(small=True))


def test_a_bare_folder_is_not_an_installed_package(monkeypatch):
    Path("not_an_extra").mkdir()
    monkeypatch.syspath_prepend(Path.cwd())
    with pytest.raises(ArgmaxError, match="pip install"):
        require_extra("not_an_extra", "onnx", "Exporting")


def test_a_module_named_cupy_leaves_the_cpu_usable():
    Path("cupy.py").write_text("")
    script = "import cupy; from tests.toys import small_agent; print(small_agent(device='auto').device)"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "cpu\n"


def test_a_local_cluster_keeps_to_this_machine_though_ray_was_imported_first(monkeypatch):
    import ray
    from ray._private import ray_constants, services  # noqa: PLC2701 (it tests what we assume of them)

    seen = {}

    def in_the_place_of_init(*arguments, **options):
        seen["address"] = services.get_node_ip_address()
        seen["configs"] = [paths.expanduser("~/ray_bootstrap_config.yaml") for paths in (os.path, ntpath)]

    monkeypatch.setattr(ray_constants, "ENABLE_RAY_CLUSTER", True)  # as importing it on Linux leaves it
    monkeypatch.setattr(services, "node_ip_address_from_perspective", lambda address: "an outside address")
    monkeypatch.setattr(ray, "init", in_the_place_of_init)
    before = dict(os.environ)
    with connected("local"):
        assert seen["address"] in ("127.0.0.1", "::1")
    assert all(Path(config).is_file() for config in seen["configs"])  # without which Ray asks the clouds where it is
    assert ray_constants.ENABLE_RAY_CLUSTER
    assert os.environ == before
