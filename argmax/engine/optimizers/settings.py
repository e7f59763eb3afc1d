"""The `optimizer` section of a config."""

from typing import Literal, Self

from pydantic import model_validator

from argmax.engine.schedules import Curve, check_curve
from argmax.settings.base import FractionBelowOne, NonNegative, Positive, PositiveCount, Settings

OWN_KEYS: dict[str, dict[str, float]] = {
    "adam": {"eps": 1e-8, "beta1": 0.9, "beta2": 0.999},
    "adamw": {"eps": 1e-8, "beta1": 0.9, "beta2": 0.999},
    "radam": {"eps": 1e-8, "beta1": 0.9, "beta2": 0.999},
    "rmsprop": {"eps": 1e-8, "smoothing": 0.99},
    "rmsprop_graves": {"eps": 1e-4, "smoothing": 0.95, "momentum": 0.0},
    "sgd": {"momentum": 0.0},
}
ADAMW_DECAY = 0.01


class OptimizerSettings(Settings):
    name: Literal["adam", "adamw", "radam", "rmsprop", "rmsprop_graves", "sgd"] = "adam"
    """Each follows Chainer's optimizer of that name. `rmsprop_graves` is the centred RMSprop of the Nature DQN,
    `radam` is rectified Adam, which needs no warm-up, and `adamw` is Adam with a `weight_decay`."""
    lr: NonNegative = 5e-4
    """Learning rate."""
    lr_end: NonNegative | None = None
    """If set, the rate moves from `lr` to this over `decay_steps`."""
    decay_steps: PositiveCount | None = None
    """Length of that schedule. In a config it defaults to the run's `steps`."""
    curve: Curve = "linear"
    """Its shape: `linear`, `geometric` or `exponential`, as for `exploration`."""
    max_grad_norm: Positive | None = 10.0
    """Gradients are scaled down to this total L2 norm. `null` turns clipping off."""
    l2: NonNegative = 0.0
    """Adds `l2 / 2` times the sum of the squared parameters to the loss."""
    weight_decay: NonNegative | None = None
    """Each update multiplies the weights by 1 - `lr` × `weight_decay`, apart from the biases and the norms' scales. By
    default it is 0.01 for `adamw`, and otherwise 0."""
    eps: Positive | None = None
    """Added to the denominator: 1e-8 by default, and 1e-4, under the root, for `rmsprop_graves`."""
    beta1: FractionBelowOne | None = None
    """Adam's decay of the mean gradient: 0.9 by default."""
    beta2: FractionBelowOne | None = None
    """Adam's decay of the mean square: 0.999 by default."""
    smoothing: FractionBelowOne | None = None
    """RMSprop's decay of its averages: 0.99 by default, and 0.95 for `rmsprop_graves`."""
    momentum: FractionBelowOne | None = None
    """For `sgd` and `rmsprop_graves`: 0 by default."""

    @model_validator(mode="after")
    def _resolve(self) -> Self:
        if self.lr_end is not None and self.decay_steps is None:
            raise ValueError("lr_end needs decay_steps, the number of steps over which the rate gets there.")
        if self.lr_end is not None:
            check_curve(self.curve, self.lr, self.lr_end)
        if self.lr * self.decay >= 1:
            raise ValueError(
                "each update would multiply the weights by 1 - lr × weight_decay, which is "
                f"{1 - self.lr * self.decay:g}. Lower one of the two."
            )
        for key, default in OWN_KEYS[self.name].items():
            if getattr(self, key) is None:
                object.__setattr__(self, key, default)
        return self

    @property
    def decay(self) -> float:
        """`weight_decay`, or its default."""
        return ADAMW_DECAY * (self.name == "adamw") if self.weight_decay is None else self.weight_decay
