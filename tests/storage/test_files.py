"""Policies and demonstrations: what they keep, and that no file can run code or cause a traceback."""

import contextlib
import io
import json
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import argmax
from argmax import ArgmaxError, Demonstrations
from argmax.agents import DQN
from argmax.storage import policy_file
from argmax.storage.archive import read_archive, write_archive
from tests import toys
from tests.config.test_config import values
from tests.toys import Mlp, assert_same, small_agent, weights_of

FIXTURES = Path(__file__).parent.parent / "fixtures" / "format-1"
X = np.linspace(-1, 1, 8, dtype=np.float32).reshape(2, 4)


def test_saving_and_loading_alters_no_setting_and_needs_no_pickle():
    agent = small_agent(name="dqn", target_sync_every=7, n_step=2, optimizer={"name": "rmsprop"}, device="auto", seed=5)
    agent.save("deep/er/policy")
    loaded = argmax.load("deep/er/policy")
    assert isinstance(loaded, DQN)
    assert agent.config.model_dump().items() <= loaded.config.model_dump().items()
    np.testing.assert_array_equal(loaded.q_values(X), agent.q_values(X))
    with np.load("deep/er/policy", allow_pickle=False) as file:
        assert json.loads(file["meta"].tobytes())["format"] == 1
        np.testing.assert_array_equal(file["weights/output/W"], agent.network.output.W.array)


def test_a_failed_save_leaves_the_old_policy(monkeypatch):
    small_agent().save("policy.npz")
    before = Path("policy.npz").read_bytes()

    def fail(*arguments, **options):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(np.lib.format, "write_array", fail)
    with pytest.raises(ArgmaxError, match="No space left"):
        small_agent(seed=1).save("policy.npz")
    assert [path.read_bytes() for path in Path().iterdir()] == [before]


def test_named_code_is_imported_only_with_trust():
    Path("own_code.py").write_text("from tests.toys import Mlp, Masked, own_loss")
    toys.train(env__id="own_code:Masked", network__torso="own_code:Mlp", agent__loss="own_code:own_loss", steps=50)
    del sys.modules["own_code"]
    with pytest.raises(ArgmaxError, match=r"own_code:Mlp.*--trust.*network="):
        argmax.load("run")
    agent = argmax.load("run", network=Mlp())
    for use in (agent.make_env, lambda: argmax.evaluate(agent), lambda: argmax.Trainer(agent, toys.Masked())):
        with pytest.raises(ArgmaxError, match="--trust"):
            use()
    expected = argmax.evaluate(argmax.load("run", network=Mlp(), env=toys.Masked))
    assert "own_code" not in sys.modules
    trusted = argmax.load("run", trust=True)
    assert argmax.evaluate(trusted) == expected == argmax.evaluate(agent, env=toys.Masked())


def test_weights_that_do_not_fit_are_named():
    small_agent(network={"torso": Mlp(5)}).save("policy.npz")
    with pytest.raises(ArgmaxError, match="do not fit the network: 'output/W'"):
        argmax.load("policy.npz", network=Mlp(6))


@pytest.mark.parametrize("read", [argmax.load, Demonstrations.load])
def test_pickles_and_absurd_sizes_are_refused(read):
    np.savez("pickled.npz", rewards=np.array([print], object))
    with pytest.raises(ArgmaxError, match="pickled objects"):
        read("pickled.npz")
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(header, {"descr": "<f4", "fortran_order": False, "shape": (10**6, 10**7)})
    with zipfile.ZipFile("huge.npz", "w") as archive:
        archive.writestr("rewards.npy", header.getvalue())
    with pytest.raises(ArgmaxError, match="claims the shape"):
        read("huge.npz")
    with pytest.raises(ArgmaxError, match="No such file"):
        read("absent.npz")


def test_the_wrong_kind_of_file_and_a_newer_format_are_named():
    with pytest.raises(ArgmaxError, match="not a policy file: it holds demonstrations"):
        argmax.load(FIXTURES / "demos.npz")
    meta, arrays = read_archive(FIXTURES / "run/last.npz", "")
    write_archive(Path("new.npz"), meta | {"format": policy_file.FORMAT + 1}, arrays)
    with pytest.raises(ArgmaxError, match="Upgrade"):
        argmax.load("new.npz")


def use(path, name):
    if name == "demos.npz":
        small_agent(demos={"path": path}, env="CartPole-v1")
    else:
        argmax.load(path, "cpu")


FILES = st.sampled_from(["demos.npz", "run/last.npz"])


@pytest.mark.slow
@settings(max_examples=300, suppress_health_check=list(HealthCheck))
@given(FILES, st.floats(0, 1), st.integers(0, 3) | st.just(10**6), st.binary(max_size=3))
def test_damaged_bytes_give_our_own_error(name, place, length, junk):
    data = (FIXTURES / name).read_bytes()
    at = int(place * len(data))
    Path("damaged.npz").write_bytes(data[:at] + junk + data[at + length :])
    with contextlib.suppress(ArgmaxError):
        found = read_archive(Path("damaged.npz"), "")[1]
        assert all((array == read_archive(FIXTURES / name, "")[1][key]).all() for key, array in found.items())
    with contextlib.suppress(ArgmaxError):
        use("damaged.npz", name)


@settings(max_examples=400, suppress_health_check=list(HealthCheck))
@given(FILES, st.data())
@pytest.mark.slow
def test_damaged_contents_give_our_own_error(name, data):
    meta, arrays = read_archive(FIXTURES / name, "")
    if data.draw(st.booleans()):
        section = meta
        while isinstance(section[key := data.draw(st.sampled_from(sorted(section)))], dict) and section[key]:
            if data.draw(st.integers(0, 4)) == 0:
                break
            section = section[key]
        section[key] = data.draw(values)
    else:
        key = data.draw(st.sampled_from(sorted(arrays)))
        old = arrays[key]
        arrays[key] = data.draw(
            st.sampled_from([old[:1], old[:0], old[..., None], old.astype(str), old + np.nan, old * 9.5, np.array(1)])
        )
    write_archive(Path("damaged.npz"), meta, arrays)
    with contextlib.suppress(ArgmaxError):
        use("damaged.npz", name)


def test_format_1_opens_whole():
    """These files must never be made again: every later version has to read them as they are."""
    expected = json.loads((FIXTURES / "expected.json").read_text())
    np.testing.assert_allclose(argmax.load(FIXTURES / "run").q_values(X), expected["q_values"], rtol=1e-5)
    assert Demonstrations.load(FIXTURES / "demos.npz").returns.tolist() == expected["returns"]
    shutil.copytree(FIXTURES / "run", "run")
    resumed = argmax.resume("run", {"steps": 260}, progress=False)
    np.testing.assert_allclose(resumed.agent.q_values(X), expected["q_values_at_260"], rtol=1e-3)


@pytest.mark.gpu
def test_policies_move_between_the_gpu_and_a_machine_with_no_cupy():
    agent = toys.train(device="gpu", steps=60).agent
    script = "import sys; sys.modules['cupy'] = None; import argmax; argmax.load('run').save('from_cpu.npz')"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0
    again = argmax.load("from_cpu.npz", "gpu")
    assert_same(weights_of(again), weights_of(agent))
    np.testing.assert_array_equal(again.q_values(X), agent.q_values(X))
