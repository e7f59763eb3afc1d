"""The `optimizer` section of a config."""

from typing import Annotated, ClassVar, Literal, Self

from pydantic import model_validator

from argmax.engine.schedules import Curve, check_curve
from argmax.settings.base import Settings
from argmax.settings.conditions import NEEDS_STEPS
from argmax.settings.facts import EndOf, IdleIf, LastsTheRun
from argmax.settings.values import FractionBelowOne, NonNegative, Positive, PositiveCount

DEFAULTS: dict[str, dict[str, float]] = {
    "adam": {"eps": 1e-8, "beta1": 0.9, "beta2": 0.999},
    "adamw": {"eps": 1e-8, "beta1": 0.9, "beta2": 0.999},
    "radam": {"eps": 1e-8, "beta1": 0.9, "beta2": 0.999},
    "rmsprop": {"eps": 1e-8, "smoothing": 0.99},
    "rmsprop_graves": {"eps": 1e-4, "smoothing": 0.95, "momentum": 0.0},
    "sgd": {"momentum": 0.0},
}
"""The keys that each optimizer takes beyond the common ones, with their defaults."""
ADAMW_DECAY = 0.01


def _only_for_optimizers_with(key: str) -> IdleIf:
    """The condition under which the config key `key` has no effect: the chosen optimizer has no default for it."""
    names = [name for name, keys in DEFAULTS.items() if key in keys]
    return IdleIf(lambda at: at.section.name not in names, f"it is for {' and '.join(names)}")


_NEEDS_LR_END = IdleIf(lambda at: at.section.lr_end is None, "optimizer.lr_end is not set")


class OptimizerSettings(Settings):
    """The `optimizer` section: the update rule, the learning rate's schedule, clipping and regularization."""

    shorthand: ClassVar[str | None] = "name"

    name: Literal["adam", "adamw", "radam", "rmsprop", "rmsprop_graves", "sgd"] = "adam"
    """Each follows Chainer's optimizer of that name. `rmsprop_graves` is the centred RMSprop of the Nature DQN,
    `radam` is rectified Adam, which needs no warm-up, and `adamw` is Adam with a `weight_decay`."""
    lr: NonNegative = 5e-4
    """Learning rate."""
    lr_end: Annotated[NonNegative | None, EndOf("lr"), NEEDS_STEPS] = None
    """If set, the rate moves from `lr` to this over `decay_steps`. A linear fall to 0 does not stay there: if training
    goes on, the rate is that of a fall twice as long, and so on."""
    decay_steps: Annotated[PositiveCount | None, LastsTheRun("lr_end"), NEEDS_STEPS, _NEEDS_LR_END] = None
    """Length of that schedule. In a config it defaults to the run's `steps`."""
    curve: Annotated[Curve, NEEDS_STEPS, _NEEDS_LR_END] = "linear"
    """Its shape: `linear`, `geometric` or `exponential`, as for `exploration`."""
    max_grad_norm: Positive | None = 10.0
    """Gradients are scaled down to this total L2 norm. `null` turns clipping off."""
    l2: NonNegative = 0.0
    """Adds `l2 / 2` times the sum of the squared parameters to the loss."""
    weight_decay: NonNegative | None = None
    """Each update multiplies the weights by 1 - `lr` × `weight_decay`, apart from the biases and the norms' scales. By
    default it is 0.01 for `adamw`, and otherwise 0."""
    eps: Annotated[Positive | None, _only_for_optimizers_with("eps")] = None
    """Added to the denominator: 1e-8 by default, and 1e-4, under the root, for `rmsprop_graves`."""
    eps_after_correction: Annotated[bool, _only_for_optimizers_with("beta2")] = False
    """Add `eps` after Adam's bias correction, as PyTorch's Adam and optax do. Chainer and TensorFlow add it before,
    which makes it count 32 times at the first update, 3 times at the 100th, and so again after each reset."""
    beta1: Annotated[FractionBelowOne | None, _only_for_optimizers_with("beta1")] = None
    """Adam's decay of the mean gradient: 0.9 by default."""
    beta2: Annotated[FractionBelowOne | None, _only_for_optimizers_with("beta2")] = None
    """Adam's decay of the mean square: 0.999 by default."""
    smoothing: Annotated[FractionBelowOne | None, _only_for_optimizers_with("smoothing")] = None
    """RMSprop's decay of its averages: 0.99 by default, and 0.95 for `rmsprop_graves`."""
    momentum: Annotated[FractionBelowOne | None, _only_for_optimizers_with("momentum")] = None
    """For `sgd` and `rmsprop_graves`: 0 by default."""

    @model_validator(mode="after")
    def _check_and_fill_in_defaults(self) -> Self:
        if self.lr_end is not None and self.decay_steps is None:
            raise ValueError("lr_end needs decay_steps, the number of steps over which the rate gets there.")
        if self.lr_end is not None:
            check_curve(self.curve, self.lr, self.lr_end)
        if self.lr * self.decay >= 1:
            raise ValueError(
                "each update would multiply the weights by 1 - lr × weight_decay, which is "
                f"{1 - self.lr * self.decay:g}. Lower one of the two."
            )
        for key, default in DEFAULTS[self.name].items():
            if getattr(self, key) is None:
                object.__setattr__(self, key, default)
        return self

    @property
    def decay(self) -> float:
        """The weight decay in effect: `weight_decay` if it is set, and otherwise the optimizer's default."""
        return ADAMW_DECAY * (self.name == "adamw") if self.weight_decay is None else self.weight_decay
