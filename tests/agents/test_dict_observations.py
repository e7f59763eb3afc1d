"""Dicts and Tuples that are taken part by part."""

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

import argmax
from argmax import ArgmaxError, F, L, chainer
from argmax.replay import codec
from tests import toys
from tests.toys import Sampled, assert_same, small_agent, weights_of

IMAGE, PRICE = spaces.Box(0, 255, (7, 6, 3), np.uint8), spaces.Box(0, 9, (2,))
SHOP = toys.shop().observation_space


class ByName(chainer.Chain):
    def __init__(self):
        super().__init__()
        with self.init_scope():
            self.convolution, self.last = L.Convolution2D(3, 2, 3), L.Linear(None, 2)

    def forward(self, parts):
        features = F.reshape(self.convolution(parts["image"]), (len(parts["image"]), -1))
        return self.last(F.concat([features, parts["price"] / 1e5, parts["day"]]))


def with_text():
    return Sampled(spaces.Dict(image=IMAGE, mission=spaces.Text(5), price=PRICE))


class MaskedShop(Sampled):
    """Only the action `day` is legal."""

    def __init__(self):
        super().__init__(spaces.Dict(**SHOP.spaces, action_mask=spaces.MultiBinary(3)), spaces.Discrete(3))

    def reset(self, **options):
        return self._masked(super().reset(**options)[0]), {}

    def step(self, action):
        assert action == self.day
        observation, *rest = super().step(action)
        return self._masked(observation), *rest

    def _masked(self, observation):
        self.day = observation["day"]
        return observation | {"action_mask": np.eye(3, dtype=np.int8)[self.day]}


def trained(space=SHOP, **settings):
    agent = small_agent(space, **{"network": {"normalize": True}, "optimizer": {"eps": 0.01}, **settings})
    argmax.Trainer(agent, Sampled(space), progress=False).run(60)
    return agent


def test_each_image_gets_convolutions_and_stays_bytes_in_the_replay():
    agent = trained(spaces.Tuple([IMAGE, PRICE, spaces.Box(0, 255, (1, 40, 40), np.uint8)]))
    filters = [weights.shape for weights in weights_of(agent).values() if weights.ndim == 4]
    assert filters[:2] == [(16, 3, 3, 3), (32, 1, 8, 8)]
    assert agent.core.learner.replay.storage.layout.frame_bytes == 7 * 6 * 3 + 2 * 4 + 40 * 40 + 2  # rounded up to 4


def test_a_packed_replay_and_compiled_code_agree_with_plain_floats_in_plain_chainer(device, monkeypatch):
    fast = trained(device=device, engine="compiled")
    monkeypatch.setattr(codec, "MixedCodec", codec.ObservationCodec)
    plain = trained(engine="eager")
    assert plain.core.learner.replay.storage.layout.dtype == np.float32
    assert_same(weights_of(fast), weights_of(plain), rtol=1e-3, atol=1e-5)


def test_a_users_link_gets_the_parts_by_name_and_otherwise_a_flat_vector():
    link, seen = ByName(), SHOP.sample()
    agent = trained(network={"torso": link, "whole": True, "parts": True}, engine="compiled")
    parts = {"image": seen["image"].transpose(2, 0, 1) / 255, "price": seen["price"], "day": np.eye(3)[seen["day"]]}
    expected = link({name: part[None].astype(np.float32) for name, part in parts.items()}).array
    np.testing.assert_allclose(agent.q_values([seen]), expected, atol=1e-5)
    assert small_agent(SHOP, network=toys.Mlp()).network.first.W.shape == (16, 3 + 7 * 6 * 3 + 2)


def test_keys_pick_the_parts_and_text_is_refused_with_that_cure():
    with pytest.raises(ArgmaxError, match=r"'mission'.*env.keys: \[.image., .price.\]"):
        toys.train(env__id=with_text)
    with pytest.raises(ArgmaxError, match=r"no part 'prize'.*'price'"):
        toys.train(env__id=with_text, env__keys=["prize"])
    agent = toys.train(env__id=with_text, env__keys=["price"], steps=50).agent
    assert agent.act(with_text().reset()[0]) in (0, 1)
    assert argmax.evaluate(agent, 1, env=with_text()).lengths
    assert agent.network.hidden[0].linear.W.shape == (16, 2)


def test_a_history_beside_a_mask_shares_its_frames(device):
    run = toys.train(env__id=MaskedShop, env__history=3, steps=60, network__normalize=True, device=device)
    assert weights_of(run.agent)["torso/images/0/convolutions/conv/W"].shape == (16, 9, 3, 3)
    assert run.agent.core.learner.replay.storage.layout.stack == 3


def test_recorded_parts_can_be_learned_from_with_no_environment():
    logged = argmax.record(lambda seen: seen["day"], 4, env=MaskedShop())
    config = {"demos": {"path": logged, "pretrain_updates": 3, "holdout": 0.5}, "eval": {"fqe_updates": 2}}
    run = argmax.train(config, {"engine": "eager"}, progress=False)
    assert run.summary["holdout"]["holdout/agreement"] == 1  # the mask leaves no choice
    assert run.agent.config.network.parts


def test_a_run_that_began_with_a_flat_vector_goes_on_with_it():
    toys.train(env__id="tests.toys:shop", network__torso="mlp", steps=10)
    assert toys.train(env__id="tests.toys:shop", steps=20).agent.config.network.torso == "mlp"


def test_a_vector_environment_of_parts():
    envs = gymnasium.vector.SyncVectorEnv([toys.shop] * 2)
    agent = small_agent(SHOP, network={"normalize": True})
    argmax.Trainer(agent, envs, progress=False).run(60)
    assert agent.updates == 6
    assert argmax.plot_filters(agent).axes
