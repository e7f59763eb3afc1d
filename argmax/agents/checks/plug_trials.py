"""Tries a user's own targets, losses and the like before the first step, so that an error names the one at fault."""

import types

import numpy as np

from argmax.agents.builder import AgentBuilder
from argmax.agents.learning.batch import BatchReader
from argmax.agents.learning.checked_plug import CheckedPlug
from argmax.agents.learning.program import UpdateProgram
from argmax.agents.settings.agent import BONUS
from argmax.engine.arrays import array_module
from argmax.engine.chainer_loader import Variable, chainer
from argmax.engine.frontend.functions import tracing
from argmax.engine.frontend.links import parameters_behind
from argmax.engine.plan.lowering import LOSS
from argmax.engine.random_streams import derive_seed
from argmax.errors import ArgmaxError
from argmax.plugs import slots
from argmax.plugs.checks import trial
from argmax.plugs.slots import Stage, slot_of
from argmax.replay.spec import ReplaySpec


def try_plugs(builder: AgentBuilder, spec: ReplaySpec) -> None:
    """If the update calls any of a user's own functions, run it once in plain Chainer, on a made-up batch.

    The batch has the form that `spec` gives. A mistake in such a function raises an error. The only other effects are
    that losses which are links get their first weights, and that the objective learns which numbers its plugs log.
    """
    objective = builder.objective
    if not any(slot_of(key).stage is Stage.UPDATE for key in builder.made):
        return
    device = builder.networks.device
    with device, trial("the update", hint=_hint_at_future_steps), tracing():
        arrays = spec.sampling.allocate(spec.layout, device.zeros)
        reader = BatchReader(spec.sampling.columns(spec.layout), arrays, spec.codec)
        program = UpdateProgram(objective, builder.networks, reader, builder.config)
        program.function = lambda **inputs: {LOSS: program.compute_loss(**inputs).loss}  # with no totals to add to
        program.check_guards()
        with program.trial():
            _make_up_batch(program)
            inputs = {name: array.copy() for name, array in program.inputs.items()}
        program.initialize(np.random.PCG64(derive_seed(builder.config.seed, "loss weights")), inputs)
        with program.trial(), chainer.using_config("train", True), chainer.force_backprop_mode():
            result = program.compute_loss(**{name: chainer.as_variable(array) for name, array in inputs.items()})
            objective.found_logs.clear()
            objective.found_logs += [name for name in result.logs if name not in objective.logged]
            if objective.bonus:
                _check_bonus_learns(result.logs.get(f"loss/{BONUS}"), builder, program)
            for name, loss in objective.losses.items():
                if isinstance(loss, CheckedPlug):
                    _require_gradient(loss.key, result.logs[f"loss/{name}"], program)


def _hint_at_future_steps(error: Exception, code: types.CodeType) -> str:
    """A hint to set `agent.future_steps` if an error seems to come from reading a missing future step, else empty."""
    reads_future = any(name.startswith("future_") for name in code.co_names)
    if reads_future and (isinstance(error, IndexError) or "NoneType" in str(error)):
        return ". If that is from a future step, set agent.future_steps to the number of them that it reads."
    return ""


def _make_up_batch(program: UpdateProgram) -> None:
    random = np.random.default_rng(0)
    for name, array in program.inputs.items():
        if name.endswith(("masks", "weights", "discounts", "factors")):
            array.fill(1)
        elif name in program.examples:
            array[...] = array_module(array).asarray(random.choice(program.examples[name], len(array)))
        elif name.endswith(("observations", "rewards")):
            values = random.random(array.shape) * (255 if array.dtype == np.uint8 else 1)
            array[...] = array_module(array).asarray(values.astype(array.dtype))


def _check_bonus_learns(loss: Variable | None, builder: AgentBuilder, program: UpdateProgram) -> None:
    """Raise an error if a bonus's loss trains nothing, or if it has layers that are not frozen and gives no loss."""
    link = builder.networks.loss_links.get(BONUS)
    if loss is not None:
        _require_gradient(slots.BONUS.key, loss, program)
    elif link is not None and any(parameter.update_rule.enabled for parameter in link.params()):
        raise ArgmaxError(
            "agent.bonus has layers, and gives no loss to train them with. Return (bonuses, losses), or freeze the "
            "layers with disable_update()."
        )


def _require_gradient(key: str, loss: Variable, program: UpdateProgram) -> None:
    """Raise an error if a user's loss has no gradient, or reaches parameters that the optimizer does not train."""
    assert program.optimizer
    reached = parameters_behind(loss)
    trained = {id(parameter) for parameter in program.optimizer.parameters}
    if any(id(parameter) not in trained for parameter in reached):
        raise ArgmaxError(
            f"{key} uses parameters that nothing trains. To train them, make the loss a chainer.Chain that creates "
            "its layers inside init_scope(). To keep them fixed, call them within chainer.no_backprop_mode()."
        )
    if not reached:
        raise ArgmaxError(
            f"{key} gives no gradient: compute it from nets.online(...) with chainer.functions. None flows through "
            "nets.target, an argmax or a variable's `.array`."
        )
