"""The head of plain DQN."""

from argmax.agents.heads.head import Head
from argmax.agents.heads.rescaling import NO_RESCALING, Rescaling
from argmax.engine.chainer_loader import F, Variable


class ScalarHead(Head):
    """Plain DQN's head: one value for each action, so its arrays have no axis of atoms."""

    def __init__(self, squared: bool, error_clip: float, rescaling: Rescaling = NO_RESCALING) -> None:
        self._squared = squared
        self._error_clip = error_clip
        self._rescaling = rescaling

    @property
    def target_shape(self) -> tuple[int, ...]:
        return ()

    def q(self, output: Variable) -> Variable:
        return self._rescaling.expand(output)

    def td_loss(self, prediction: Variable, targets: Variable) -> Variable:
        if self._squared:
            return F.squared_error(prediction, targets)
        return F.huber_loss(prediction, targets, self._error_clip, reduce="no")

    def td_errors(self, prediction: Variable, targets: Variable) -> Variable:
        return prediction - targets
