"""Checks each term of an agent's update by itself, on a real batch: the network, the target, each loss and so on."""

import dataclasses
from collections.abc import Callable

import numpy as np

from argmax.agents.agent import Agent
from argmax.agents.learning.batch import Batch
from argmax.agents.learning.checked_plug import CheckedPlug
from argmax.agents.learning.nets import Nets, without_learning
from argmax.config.layers import flatten
from argmax.engine.arrays import to_numpy
from argmax.engine.chainer_loader import F, Variable, chainer
from argmax.engine.frontend.trace import trace
from argmax.engine.not_compilable import NotCompilableError, failures_as_reasons
from argmax.engine.plan.lowering import LOSS, lower
from argmax.engine.programs import Program
from argmax.engine.verification.plan_check import check_plan, trace_program
from argmax.errors import ArgmaxError
from argmax.testing.numerical import numerical_disagreement

UpdateTerm = Callable[[Nets, Batch], Variable]
"""A function that runs one piece of an update, such as the target or a loss, on a batch."""
TOLERANCE = 0.01  # for a compiled gradient's error, as a share of the gradient's norm


def plug_label(agent: Agent, key: str) -> str:
    """A config key and the name of the code that the config gives there, for a message: "agent.loss (huber)"."""
    config = flatten(agent.config.model_dump())
    return f"{key} ({config.get(key) or config.get(f'{key}.name')})"


def check_update_terms(agent: Agent, compiled: bool) -> None:
    """Raise ArgmaxError, naming its config key, for the first term of an agent's update with a wrong value or gradient.

    The agent must have learned a little, so that its replay holds a batch. With `compiled`, each term must also
    compile, with what it logs, and give the gradient of plain Chainer.
    """
    assert agent.core.learner
    update = agent.core.learner.program
    for key, term in _update_terms(agent).items():

        def function(count: Variable, term: UpdateTerm = term, **inputs: Variable) -> dict[str, Variable]:
            with update.nets_and_batch(count, inputs) as (nets, batch):
                result = term(nets, batch)
                return {LOSS: result} | {f"log {name}": F.mean(values) for name, values in nets.logs.items()}

        program = Program(**{field.name: getattr(update, field.name) for field in dataclasses.fields(Program)})
        program.function = function
        with agent.core.device:
            program.check_guards()
            problem = _find_problem(program, compiled)
        if problem:
            raise ArgmaxError(f"{plug_label(agent, key)}: {problem}.")


def _update_terms(agent: Agent) -> dict[str, UpdateTerm]:
    """The terms of an agent's update, by the config key to blame. Each comes after the terms that it builds on."""
    objective = agent.core.builder.objective

    def output(nets: Nets, batch: Batch) -> Variable:
        return nets.online(batch.observations).output ** 2

    def head(nets: Nets, batch: Batch) -> Variable:
        later = nets.target(batch.observations if batch.returns is not None else batch.next_observations)
        targets = later.backup(later.greedy(), batch.rewards, batch.discounts)
        return nets.online(batch.observations).td_loss(batch.actions, targets)

    def agent_td_loss(nets: Nets, batch: Batch) -> Variable:
        targets = without_gradient(objective.target)(nets, batch)
        return objective.td_loss(nets.online(batch.observations), batch.actions, targets)

    def without_gradient(term: UpdateTerm) -> UpdateTerm:
        return without_learning()(term)

    terms: dict[str, UpdateTerm] = {"network.torso": output, "network.head": head}
    if bonus := objective.bonus:

        def bonus_and_loss(nets: Nets, batch: Batch) -> Variable:
            batch, losses = bonus(nets, batch)
            return batch.rewards if losses is None else batch.rewards + losses

        terms["agent.bonus"] = bonus_and_loss
    if agent.config.agent.augment:
        augment = objective.augmentations[-1]
        terms["agent.augment"] = lambda nets, batch: chainer.as_variable(augment(nets, batch.observations).array)
    terms |= {"agent.target": without_gradient(objective.target), "agent.loss": agent_td_loss}
    terms |= {loss.key: loss for loss in objective.losses.values() if isinstance(loss, CheckedPlug)}
    if priority := objective.priority:
        terms["replay.priority"] = without_gradient(lambda nets, batch: priority(nets, batch, head(nets, batch)))
    return terms


def _find_problem(program: Program, compiled: bool) -> str | None:
    """Describe what is wrong with a program's values, gradient or compilation. None if nothing is.

    The compiled gradient is checked only if `compiled`. Without it, a program that cannot be traced skips the
    comparison with finite differences.
    """
    assert program.optimizer
    parameters = program.optimizer.parameters
    with program.trial():
        result = program()[LOSS]
        seed = chainer.Variable(result.xp.ones_like(result.array))
        found = chainer.grad([result], parameters, [seed]) if result.creator_node else [None] * len(parameters)
        if not np.isfinite(to_numpy(result.array)).all():
            return "it gives values that are not finite"
    gradients = {id(p): to_numpy(g.array) for p, g in zip(parameters, found, strict=True) if g is not None}
    if not all(np.isfinite(gradient).all() for gradient in gradients.values()):
        return "its gradient is not finite, as that of a square root or a logarithm is at 0"
    try:
        with failures_as_reasons("compiling it failed"):
            if compiled and not _compiles_to(program, gradients):
                return "its compiled gradient differs from that of plain Chainer"
            with program.trial():
                return numerical_disagreement(trace(program, parameters), gradients)
    except NotCompilableError as reason:
        cure = "To check it as plain Chainer, set engine to eager"
        return f"it cannot be compiled, because {reason}. {cure}" if compiled else None


def _compiles_to(program: Program, gradients: dict[int, np.ndarray]) -> bool:
    """Whether a program, once compiled, gives `gradients`, which are keyed by the `id` of each parameter.

    Raises NotCompilableError if the program cannot be compiled.
    """
    assert program.optimizer
    device = program.optimizer.device
    traced = trace_program(program)
    outputs = {name: device.zeros(value.shape, value.dtype) for name, value in traced.trace.outputs.items()}
    found = {id(parameter): device.zeros(parameter.shape) for parameter in program.optimizer.parameters}
    run = device.load(lower(traced.trace, outputs, lambda parameter: found[id(parameter)]).operations)
    check_plan(program, traced, run, outputs)
    with program.trial():
        run()
    floor = 1e-5 * max((np.linalg.norm(gradient) for gradient in gradients.values()), default=0)
    return all(
        np.linalg.norm(to_numpy(found[key]) - gradient) <= TOLERANCE * np.linalg.norm(gradient) + floor
        for key, gradient in gradients.items()
    )
