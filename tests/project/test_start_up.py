"""A run imports only what it uses, and whatever it leaves out still works for those who ask for it."""

import subprocess
import sys
from pathlib import Path

import pytest

from argmax.engine import gpu_driver
from argmax.engine.deferred_imports import deferring, hiding


def output_of(script):
    ended = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert ended.returncode == 0, ended.stderr
    return ended.stdout.strip()


@pytest.fixture
def package(monkeypatch):
    Path("large").mkdir()
    Path("large/__init__.py").write_text("")
    Path("large/part.py").write_text("open('imported', 'w').close()\nVALUE = 7")
    monkeypatch.syspath_prepend(Path.cwd())
    yield
    for name in ("large", "large.part"):
        sys.modules.pop(name, None)


@pytest.mark.usefixtures("package")
def test_a_deferred_module_is_imported_on_first_use():
    with deferring("large.part", "large.absent", "absent.part"):
        from large import part

        with pytest.raises(ImportError):
            from large import absent  # noqa: F401
    assert not Path("imported").exists()
    assert "large.part" not in sys.modules
    assert part.VALUE == sys.modules["large.part"].VALUE == 7


@pytest.mark.usefixtures("package")
def test_a_deferred_module_may_be_used_at_once_and_one_that_is_imported_is_left_alone():
    with deferring("large.part"):
        from large.part import VALUE
    real = sys.modules["large.part"]
    with deferring("large.part"), hiding("large"):
        from large import part
    assert (VALUE, part) == (7, real)


@pytest.mark.usefixtures("package")
def test_a_hidden_package_comes_back():
    with hiding("large"), pytest.raises(ImportError):
        import large
    import large  # noqa: F401


RUN_AND_THEN_USE = """
import sys
from argmax.engine import gpu_driver
gpu_driver.DRIVER = "no-such-driver"
from tests import toys
toys.train(steps=1)
print([name for name in ("cupy", "h5py", "PIL.Image", "scipy.special", "scipy.sparse", "torch") if name in sys.modules])

import numpy as np
from argmax import F, L, chainer
chainer.serializers.save_hdf5("link.h5", saved := L.Linear(2, 2))
chainer.serializers.load_hdf5("link.h5", loaded := L.Linear(2, 2))
assert (loaded.W.array == saved.W.array).all()
assert chainer.links.model.vision.vgg.prepare(np.zeros((5, 5, 3), np.uint8)).shape == (3, 224, 224)
if chainer.functions.math.ndtri.available_cpu:  # where SciPy is installed
    assert abs(F.ndtri(np.array(0.975)).item() - 1.96) < 1e-3
    normal = chainer.distributions.MultivariateNormal(np.zeros(2, "f"), scale_tril=np.eye(2, dtype="f"))
    assert abs(normal.log_prob(np.zeros(2, "f")).item() + np.log(2 * np.pi)) < 1e-6
try:
    saved.to_gpu()
except RuntimeError as error:
    print(error)
"""


def test_a_run_leaves_large_packages_alone_and_chainer_can_still_use_them():
    imported, *refusal = output_of(RUN_AND_THEN_USE).splitlines()
    assert imported == "[]"
    assert "no NVIDIA driver" in refusal[-1]


def test_a_cupy_that_is_imported_already_speaks_for_itself(monkeypatch):
    monkeypatch.setattr(gpu_driver, "DRIVER", "no-such-driver")
    monkeypatch.delitem(sys.modules, "cupy", raising=False)
    assert "no-such-driver" in gpu_driver.why_no_driver()
    monkeypatch.setitem(sys.modules, "cupy", sys)
    assert gpu_driver.why_no_driver() is None


@pytest.mark.gpu
def test_where_a_driver_loads_chainer_has_cupy():
    script = """
import ctypes.util
from argmax.engine import gpu_driver
gpu_driver.DRIVER = ctypes.util.find_library("c")
from argmax import chainer
print(chainer.backends.cuda.available, callable(chainer.backends.cuda.cupyx.scipy.special.erf))
"""
    assert output_of(script) == "True True"
