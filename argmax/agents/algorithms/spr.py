"""Self-predictive representations (Schwarzer et al., 2021): the network learns to predict its own future latents."""

import math

import numpy as np

from argmax.agents.algorithms.extension import Extension
from argmax.agents.learning.batch import Batch
from argmax.agents.learning.nets import Nets, without_learning
from argmax.agents.learning.objective import Objective
from argmax.agents.settings.agent import SPR
from argmax.agents.settings.config import AgentConfig
from argmax.engine.chainer_loader import F, L, Link, Variable, chainer
from argmax.engine.frontend.links import global_random
from argmax.engine.random_streams import derive_seed
from argmax.networks.base import QNetworkBase
from argmax.networks.layers.torso_end import min_max_scaled
from argmax.plugs import slots
from argmax.replay.sampling.n_step import FutureSteps
from argmax.replay.spec import ReplaySpec

GLOROT = chainer.initializers.GlorotUniform()


class TransitionModel(chainer.Chain):
    """SPR's model that predicts the next latent from a latent and an action.

    It has two convolutions, or two linear layers if the latent is flat.
    """

    def __init__(self, shape: tuple[int, ...], actions: int, min_max: bool) -> None:
        super().__init__()
        self.actions = actions
        self.min_max = min_max

        def layer(inputs: int) -> Link:
            if len(shape) == 3:
                return L.Convolution2D(inputs, shape[0], ksize=3, pad=1, initialW=GLOROT)
            return L.Linear(inputs, math.prod(shape), initialW=GLOROT)

        width = shape[0] if len(shape) == 3 else math.prod(shape)
        with self.init_scope():
            self.first = layer(width + actions)
            self.second = layer(width)

    def forward(self, latent: Variable, taken: Variable) -> Variable:
        """The next latent. `taken` is the action in one-hot form, as (batch, actions)."""
        if latent.ndim == 4:  # a plane for each action
            taken = F.broadcast_to(taken[:, :, None, None], (*taken.shape, *latent.shape[2:]))
        else:
            latent = F.reshape(latent, (len(latent), -1))
        later = F.relu(self.second(F.relu(self.first(F.concat([latent, taken])))))
        return min_max_scaled(later) if self.min_max else later


class SelfPrediction(chainer.Chain):
    """The SPR loss: how far a model's predicted latents are from the target network's, once both are projected."""

    def __init__(self, latent_shape: tuple[int, ...], projected: int, actions: int, min_max: bool) -> None:
        super().__init__()
        with self.init_scope():
            self.transition = TransitionModel(latent_shape, actions, min_max)
            self.predictor = L.Linear(projected, projected, initialW=GLOROT)

    def forward(self, nets: Nets, batch: Batch) -> Variable:
        """Each sample's squared distance between predicted and target projections, averaged over its future steps.

        Both projections are normalized to length 1. A step past the episode's end counts as 0.
        """
        future = batch.columns["future_observations"]
        actions = batch.columns["future_actions"]
        is_real = batch.columns["future_is_real"]
        with without_learning():
            targets = nets.target.project(nets.target.latent(F.reshape(future, (-1, *future.shape[2:]))))

        latents = [nets.online(batch.observations).latent]
        for ahead in range(len(actions)):
            taken = nets.head.one_hot_actions(actions[ahead], self.transition.actions, latents[-1])
            latents.append(self.transition(latents[-1], taken))
        predictions = self.predictor(nets.online.project(F.concat(latents[1:], axis=0)))

        gaps = F.normalize(predictions) - F.normalize(targets)
        distances = F.reshape(F.sum(gaps * gaps, axis=1), is_real.shape)
        return F.mean(distances * is_real, axis=0)


class FutureStepsInBatch(Extension):
    """The extension for `agent.future_steps`, which adds the steps after each sample to a batch, for losses to read."""

    @staticmethod
    def is_on(config: AgentConfig) -> bool:
        return config.agent.steps_ahead > 0

    def extend_replay(self, spec: ReplaySpec) -> ReplaySpec:
        return spec.with_columns(FutureSteps(self.settings.steps_ahead))


class SelfPredictiveRepresentations(Extension):
    """The extension for `agent.spr_weight`, which adds the SPR loss, with layers sized to fit the network."""

    @staticmethod
    def is_on(config: AgentConfig) -> bool:
        return config.agent.spr_weight > 0

    def extend_objective(self, objective: Objective) -> None:
        network = self.networks.online
        assert isinstance(network, QNetworkBase)
        with self.networks.device as device, without_learning():
            latent = network.latent(chainer.Variable(device.zeros((1, *self.policy.observations.shape))))
            projected = network.project(latent).shape[1]
        with global_random(np.random.PCG64(derive_seed(self.config.seed, slots.LOSSES.entry(SPR)))):
            loss = SelfPrediction(latent.shape[1:], projected, self.policy.actions.count, self.config.network.min_max)
        objective.add_loss(SPR, loss, self.settings.spr_weight)
