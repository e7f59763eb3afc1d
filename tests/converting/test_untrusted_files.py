"""Zips and checkpoints that are damaged, or made to do harm. None runs code, and each gets a plain refusal."""

import base64
import contextlib
import io
import json
import pickle
import random
import zipfile
from pathlib import Path

import numpy as np
import pytest

import argmax
from argmax import ArgmaxError
from argmax.converting.pickles import as_array, read_pickle
from argmax.converting.policies import read_any_policy, read_start
from tests.converting.tasks import FIXTURES


class Trap:
    """Unpickling it creates a file in the test's folder."""

    def __reduce__(self):
        return Path.touch, (Path("sprung").absolute(),)


def members_of(data):
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def zipped(members, compression=zipfile.ZIP_STORED):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", compression) as archive:
        for name, data in members.items():
            archive.writestr(name, data)
    return file.getvalue()


def written(members, **options):
    Path("model.zip").write_bytes(zipped(members, **options))
    return Path("model.zip")


MODEL = members_of((FIXTURES / "cartpole.zip").read_bytes())
WEIGHTS = members_of(MODEL["policy.pth"])
(PICKLE,) = (name for name in WEIGHTS if name.endswith("data.pkl"))


def with_attribute(name, pickled):
    data = json.loads(MODEL["data"])
    data[name] = data.get(name, {}) | {":serialized:": base64.b64encode(pickled).decode()}
    return written(MODEL | {"data": json.dumps(data)})


def with_weights(pickled):
    return written(MODEL | {"policy.pth": zipped(WEIGHTS | {PICKLE: pickled})})


@pytest.mark.parametrize("protocol", [0, 2, 5])
def test_a_hostile_pickle_runs_nothing_wherever_it_is(protocol):
    trap = pickle.dumps(Trap(), protocol)
    for name in ("policy_class", "lr_schedule"):  # which are not needed
        argmax.load(with_attribute(name, trap))
    for name in ("observation_space", "action_space", "_last_obs"):
        with pytest.raises(ArgmaxError, match="damaged"):
            argmax.load(with_attribute(name, trap))
    with pytest.raises(ArgmaxError):
        argmax.load(with_weights(trap))
    Path("weights.pt").write_bytes(zipped(WEIGHTS | {PICKLE: trap}))
    with pytest.raises(ArgmaxError):
        read_start(Path("weights.pt"))
    Path("vecnormalize.pkl").write_bytes(trap)
    with pytest.raises(ArgmaxError, match="statistics of VecNormalize"):
        argmax.load(written(MODEL))
    assert not Path("sprung").exists()
    pickle.loads(trap)
    assert Path("sprung").exists()


def test_settings_that_argmax_does_not_take_do_not_keep_a_policy_from_loading():
    data = json.loads(MODEL["data"]) | {"max_grad_norm": float("inf"), "tau": 0, "learning_starts": -1}
    config = argmax.load(written(MODEL | {"data": json.dumps(data)})).config
    assert (config.agent.target_tau, config.agent.gamma) == (1, 0.9)


def test_a_pickle_cannot_claim_memory_or_hash_a_deep_tuple():
    far_memo = b"\x80\x04Nr\xff\xff\xff\x7f."
    deep_key = b"\x80\x04})" + b"\x85" * 50_000 + b"Ns."
    assert (read_pickle(io.BytesIO(far_memo)), read_pickle(io.BytesIO(deep_key))) == (None, {})


@pytest.mark.parametrize("protocol", [3, 4, 5])
def test_arrays_come_back_in_any_layout(protocol):
    cube = np.arange(24).reshape(2, 3, 4)
    for array in (cube, cube.T, cube.transpose(1, 2, 0), cube[::2, ::2], cube.astype(">f4"), np.float32(2), cube > 5):
        np.testing.assert_array_equal(as_array(read_pickle(io.BytesIO(pickle.dumps(array, protocol)))), array)


def test_a_zip_that_unpacks_to_too_much_is_refused_at_either_level():
    bomb = {"archive/padding": bytes(2**25 + 1)}
    with pytest.raises(ArgmaxError, match="more than the file"):
        argmax.load(written(MODEL | bomb, compression=zipfile.ZIP_DEFLATED))
    with pytest.raises(ArgmaxError, match="more than the file"):
        argmax.load(written(MODEL | {"policy.pth": zipped(WEIGHTS | bomb, zipfile.ZIP_DEFLATED)}))


def test_a_tensor_cannot_reach_outside_its_storage_or_repeat_it_without_end():
    shape = b"K\x08K\x04\x86"  # the first layer's (8, 4)
    with pytest.raises(ArgmaxError, match="damaged"):
        argmax.load(with_weights(WEIGHTS[PICKLE].replace(shape, b"K\x80K\x04\x86", 1)))
    endless = WEIGHTS[PICKLE].replace(shape, b"J\x00\x00\x00\x40K\x04\x86", 1)
    with pytest.raises(ArgmaxError, match="claim far more numbers"):
        argmax.load(with_weights(endless.replace(b"K\x04K\x01\x86", b"K\x00K\x00\x86", 1)))


def test_changed_bytes_give_a_policy_or_a_refusal_and_no_other_error():
    rng = random.Random(0)
    space = base64.b64decode(json.loads(MODEL["data"])["observation_space"][":serialized:"])
    refusals = 0
    for trial in range(80):
        data = bytearray(space if trial % 2 else WEIGHTS[PICKLE])
        data[rng.randrange(len(data))] = rng.randrange(256)
        refusals += 1
        with contextlib.suppress(ArgmaxError):
            read_any_policy(with_attribute("observation_space", data) if trial % 2 else with_weights(bytes(data)))
            refusals -= 1
    assert 20 < refusals < 80
