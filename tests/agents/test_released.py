"""Today's agents learn what those of the first release learned. Never make its results anew."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import argmax
from tests import released
from tests.toys import assert_same, weights_of

FIXTURES = Path(__file__).parent.parent / "fixtures" / "released-0.1.0"


def released_weights(variant):
    with np.load(FIXTURES / "weights.npz") as file:
        return {key.partition(":")[2]: file[key] for key in file if key.startswith(f"{variant}:")}


@pytest.mark.parametrize("variant", released.variants())
def test_weights_after_200_updates(variant):
    agent = released.after_200_updates(variant, device="cpu", engine="compiled")
    assert agent.updates == 200
    assert_same(weights_of(agent), released_weights(variant), rtol=0, atol=1e-5)


@pytest.mark.parametrize("how", ["resume", "the same command"])
def test_a_run_of_a_users_link_goes_on_into_the_same_stream(how):
    shutil.copytree(FIXTURES / "own_link_run", "run")
    if how == "resume":
        run = argmax.resume("run", {"steps": 200}, trust=True, progress=False)
    else:
        run = argmax.train(released.OWN_LINK_RUN, {"steps": 200}, "run", progress=False)
    assert_same(weights_of(run.agent), released_weights("resumed"), rtol=0, atol=1e-5)
