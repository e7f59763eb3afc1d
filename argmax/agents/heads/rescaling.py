"""Value rescaling (Pohlen et al., 2018): the network learns h(Q), which grows only as the root of Q.

h(x) = sign(x) (√(|x| + 1) - 1) + εx. Both functions below are rearranged so that float32 loses no digits to a
subtraction, and so that they need no sign.
"""

from dataclasses import dataclass

from argmax.engine.chainer_loader import F, Variable

EPSILON = 1e-3  # as in R2D2 (Kapturowski et al., 2019)


@dataclass(frozen=True)
class Rescaling:
    """Value rescaling, which converts between values in the rewards' units and a network's compressed outputs.

    Unless `is_on`, both directions are the identity.
    """

    is_on: bool = False

    def squash(self, values: Variable) -> Variable:
        """Compress values into a network's output scale, by h(x) = sign(x) (√(|x| + 1) - 1) + εx."""
        if not self.is_on:
            return values
        return values / (F.sqrt(abs(values) + 1) + 1) + EPSILON * values

    def expand(self, outputs: Variable) -> Variable:
        """Turn a network's compressed outputs back into values in the rewards' units: the inverse of `squash`."""
        if not self.is_on:
            return outputs
        slope = 1 + 2 * EPSILON
        root = 2 * outputs / (slope + F.sqrt(slope**2 + 4 * EPSILON * abs(outputs)))  # ±(√(|x| + 1) - 1)
        return root * (abs(root) + 2)


NO_RESCALING = Rescaling()
