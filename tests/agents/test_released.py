"""Today's agents learn what those of the releases learned. Never make their results anew."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import argmax
from argmax.agents.settings.presets import PRESETS
from tests import released, released_presets
from tests.toys import assert_same, weights_of

FIXTURES = Path(__file__).parent.parent / "fixtures"


def released_weights(variant, release="0.1.0"):
    with np.load(FIXTURES / f"released-{release}" / "weights.npz") as file:
        return {key.partition(":")[2]: file[key] for key in file if key.startswith(f"{variant}:")}


@pytest.mark.parametrize("variant", released.variants())
def test_weights_after_200_updates(variant):
    agent = released.after_200_updates(variant, device="cpu", engine="compiled")
    assert agent.updates == 200
    assert_same(weights_of(agent), released_weights(variant), rtol=0, atol=1e-5)


@pytest.mark.parametrize("how", ["resume", "the same command"])
def test_a_run_of_a_users_link_goes_on_into_the_same_stream(how):
    shutil.copytree(FIXTURES / "released-0.1.0" / "own_link_run", "run")
    if how == "resume":
        run = argmax.resume("run", {"steps": 200}, trust=True, progress=False)
    else:
        run = argmax.train(released.OWN_LINK_RUN, {"steps": 200}, "run", progress=False)
    assert_same(weights_of(run.agent), released_weights("resumed"), rtol=0, atol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("variant", released_presets.VARIANTS)
def test_every_preset_reaches_the_second_releases_weights(variant):
    agent = released_presets.after_200_updates(variant, device="cpu", engine="compiled")
    assert_same(weights_of(agent), released_weights(variant, "0.2.0"), rtol=0, atol=1e-5)


def test_no_preset_is_left_out():
    assert PRESETS.keys() <= released_presets.VARIANTS.keys()


@pytest.mark.parametrize("name", released_presets.RUNS)
def test_a_run_of_the_second_release_goes_on_into_the_same_stream(name):
    shutil.copytree(FIXTURES / "released-0.2.0" / name, "run")
    run = argmax.resume("run", released_presets.further(name), progress=False)
    assert_same(weights_of(run.agent), released_weights(f"resumed_{name}", "0.2.0"), rtol=0, atol=1e-5)
