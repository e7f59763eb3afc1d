"""Export rules, which write each Chainer function with the graph's operators. Every format is served by this table."""

from argmax.exporting.graph.rules import elementwise, indexing, layers, reductions, shapes
from argmax.exporting.graph.rules.rule import ExportRule

RULES: dict[str, ExportRule] = {
    name: rule for module in (elementwise, indexing, layers, reductions, shapes) for name, rule in module.RULES.items()
}
"""Every export rule, by the class name of its function node."""

ONLY_IN_LEARNING = {"Random", "RandomRows", "Shift", "Scheduled", "Increment", "Write"}
"""Argmax's own nodes for random numbers, schedules and state. They compile, and no greedy policy has them."""
