"""The heads of QR-DQN and IQN."""

from argmax.agents.heads.head import Head
from argmax.agents.heads.rescaling import NO_RESCALING, Rescaling
from argmax.engine.chainer_loader import F, Variable
from argmax.engine.frontend.functions import greater
from argmax.networks.q_network import midpoints


class QuantileHead(Head):
    """QR-DQN's head: quantiles of the return (Dabney et al., 2017), at evenly spaced fractions by default."""

    def __init__(
        self, atoms: int, error_clip: float, rescaling: Rescaling = NO_RESCALING, fractions: Variable | None = None
    ) -> None:
        self.atoms = atoms
        self._rescaling = rescaling
        self._error_clip = error_clip
        self._fractions = fractions

    def q(self, output: Variable) -> Variable:
        return F.mean(self._rescaling.expand(output), axis=2)

    def td_loss(self, prediction: Variable, targets: Variable) -> Variable:
        """The quantile Huber loss: averaged over the target's samples, and summed over the predicted quantiles."""
        fractions = prediction.xp.asarray(midpoints(self.atoms)) if self._fractions is None else self._fractions
        pairs = (*prediction.shape, targets.shape[1])
        quantiles = F.broadcast_to(prediction[:, :, None], pairs)
        samples = F.broadcast_to(targets[:, None, :], pairs)
        asymmetry = abs(greater(quantiles, samples) - fractions[..., None])
        losses = asymmetry * F.huber_loss(quantiles, samples, self._error_clip, reduce="no")
        return F.sum(F.sum(losses, axis=2), axis=1) / (self._error_clip * targets.shape[1])


class ImplicitHead(QuantileHead):
    """IQN's head: quantiles of the return at the fractions that the network is given (Dabney et al., 2018)."""

    takes_fractions = True

    def at_fractions(self, fractions: Variable) -> QuantileHead:
        return QuantileHead(self.atoms, self._error_clip, self._rescaling, fractions)
