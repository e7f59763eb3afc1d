"""Self-predictive representations (Schwarzer et al., 2021): the network learns to predict its own future latents."""

import math

from argmax.agents.heads.action_values import one_hot
from argmax.agents.learning.batch import Batch
from argmax.agents.learning.nets import Nets, without_learning
from argmax.engine.chainer_loader import F, L, Link, Variable, chainer
from argmax.networks.layers.torso_end import min_max_scaled

GLOROT = chainer.initializers.GlorotUniform()


class Transition(chainer.Chain):
    """Predicts the next latent from a latent and an action: by two convolutions, or for a flat one, two layers."""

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

    def forward(self, latent: Variable, actions: Variable) -> Variable:
        taken = one_hot(actions, self.actions, latent)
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
            self.transition = Transition(latent_shape, actions, min_max)
            self.predictor = L.Linear(projected, projected, initialW=GLOROT)

    def forward(self, nets: Nets, batch: Batch) -> Variable:
        future, actions, is_real = batch.future_observations, batch.future_actions, batch.future_is_real
        with without_learning():
            targets = nets.target.project(nets.target.latent(F.reshape(future, (-1, *future.shape[2:]))))

        latents = [nets.online(batch.observations).latent]
        for ahead in range(len(actions)):
            latents.append(self.transition(latents[-1], actions[ahead]))
        predictions = self.predictor(nets.online.project(F.concat(latents[1:], axis=0)))

        gaps = F.normalize(predictions) - F.normalize(targets)
        distances = F.reshape(F.sum(gaps * gaps, axis=1), is_real.shape)
        return F.mean(distances * is_real, axis=0)
