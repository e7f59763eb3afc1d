"""Value rescaling (Pohlen et al., 2018): the network learns h(Q), which grows only as the root of Q.

h(x) = sign(x) (√(|x| + 1) - 1) + εx. Both functions below are rearranged so that float32 loses no digits to a
subtraction, and so that they need no sign.
"""

from dataclasses import dataclass

from argmax.engine.chainer_loader import F, Variable

EPSILON = 1e-3  # as in R2D2 (Kapturowski et al., 2019)


@dataclass(frozen=True)
class Rescaling:
    """Goes between values, in the units of the rewards, and a network's outputs. It does nothing unless it `is_on`."""

    is_on: bool = False

    def squash(self, values: Variable) -> Variable:
        if not self.is_on:
            return values
        return values / (F.sqrt(abs(values) + 1) + 1) + EPSILON * values

    def expand(self, outputs: Variable) -> Variable:
        if not self.is_on:
            return outputs
        slope = 1 + 2 * EPSILON
        root = 2 * outputs / (slope + F.sqrt(slope**2 + 4 * EPSILON * abs(outputs)))  # ±(√(|x| + 1) - 1)
        return root * (abs(root) + 2)


NO_RESCALING = Rescaling()
