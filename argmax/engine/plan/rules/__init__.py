"""How each Chainer function, and its gradient, is written as operations of a plan."""

from argmax.engine.plan.rules import elementwise, layers, shapes
from argmax.engine.plan.rules.rule import Rule

RULES: dict[str, Rule] = {**elementwise.RULES, **layers.RULES, **shapes.RULES}
"""By the name of the function node's class."""
