"""`argmax.testing.check`, which tests your own functions and classes that a config names, in a few short runs."""

import contextlib
import copy
import inspect
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from argmax.agents.agent import Agent
from argmax.config.layers import Overrides, flatten
from argmax.config.loading import ConfigSource, load_config
from argmax.config.repeating import RequestedRun
from argmax.config.schema import RunConfig
from argmax.engine.arrays import is_array, to_numpy
from argmax.engine.guards.snapshots import Snapshot, restoring
from argmax.errors import ArgmaxError
from argmax.plugs.resolver import PlugResolver
from argmax.plugs.slots import Stage, code_named_in, is_custom
from argmax.plugs.state import plug_states, set_plug_states
from argmax.settings.validation import validate
from argmax.storage.run_folder import RunFolder
from argmax.testing.update_terms import check_update_terms, plug_label
from argmax.training.train import run_config

LEARNING_STARTS = 64
HALFWAY = 104  # the step at which a run is stopped, to be resumed
STEPS = 144  # the length of a whole run
MOST_UPDATES_BETWEEN_HOOKS = 4
# The plugs of these stages are shared by all the short runs, and neither copied nor restored.
NOT_CHECKED = (Stage.ENVIRONMENT, Stage.EVALUATION_ENVIRONMENT, Stage.DATA)


def check(config: ConfigSource, overrides: Overrides = None) -> None:
    """Test your own functions and classes that a config names, in a few seconds, without changing any object in it.

    Each term of the update is compiled and compared with plain Chainer, and its gradient with a numerical one. Then a
    short run is stopped and resumed, and must end bit for bit as one that was not stopped.

    Args:
        config: Anything that `argmax.train` takes.
        overrides: Values by dotted key, as for `argmax.train`.

    Raises:
        ArgmaxError: With the name of the function or class that failed, and the cause.
    """
    plugs = PlugResolver()
    short = _shortened(load_config(config, overrides, plugs))
    with tempfile.TemporaryDirectory() as folder:
        runs = _ShortRuns(short, plugs, Path(folder))
        with runs.new_process("parts", HALFWAY, engine="eager") as agent:
            check_update_terms(agent, compiled=short.engine != "eager")
        with runs.new_process("straight", STEPS) as agent:
            straight = flatten(agent.core.get_state())
        with runs.new_process("stopped", HALFWAY) as agent:
            saved = plug_states(agent.core.builder.made)
            contents = _contents(agent)
        with runs.new_process("stopped", STEPS) as agent:
            resumed = flatten(agent.core.get_state())
        if all(np.array_equal(value, resumed.get(key)) for key, value in straight.items()):  # type: ignore[arg-type,unused-ignore]
            return
        with runs.new_process("restored", 0) as agent:
            made = agent.core.builder.made
            set_plug_states(made, saved)
            forgetful = [key for key, found in _contents(agent).items() if found != contents[key] or key in made.lost]
            raise ArgmaxError(_explain_resume(agent, forgetful))


class _ShortRuns:
    """Trains one config several times, in subfolders of `folder`, so that no run leaves state behind for the next."""

    def __init__(self, config: RunConfig, plugs: PlugResolver, folder: Path) -> None:
        self._config = config
        self._plugs = plugs
        self._folder = folder

    @contextlib.contextmanager
    def new_process(self, name: str, steps: int, **changes: Any) -> Iterator[Agent]:
        """Train up to `steps` in the subfolder `name`, with the user's code as a new process would find it.

        It yields the agent. A subfolder that holds a run already is resumed. `changes` replace top-level keys of the
        config.
        """
        objects = self._plugs.objects
        shared = {id(plug): plug for plug in self._plugs.objects_for(*NOT_CHECKED).values()}
        plugs = PlugResolver(copy.deepcopy(objects, shared))
        config = self._config.model_copy(update={"steps": steps, **changes})
        if config.env is None and config.demos:  # with no environment, a run's length is in updates
            demos = config.demos.model_copy(update={"pretrain_updates": steps // 4})
            config = config.model_copy(update={"steps": 0, "demos": demos})
        with restoring(self._code_in(plugs)):
            yield run_config(
                RequestedRun(config, plugs), RunFolder(self._folder / name), (), progress=False, is_trial=True
            ).agent

    def _code_in(self, plugs: PlugResolver) -> list[Any]:
        """The user's classes and functions in the config, whose globals and class attributes a run may change."""
        stages = [stage for stage in Stage if stage not in NOT_CHECKED]
        found = [plugs.find(key, name) for key, name in code_named_in(self._config.model_dump(), *stages).items()]
        return [plug if isinstance(plug, type) or inspect.isfunction(plug) else type(plug) for plug in found]


def _shortened(config: RunConfig) -> RunConfig:
    """A copy of a config with the same user's code, in which learning, syncs, resets and hooks come in a few steps."""
    data = config.model_dump()
    data["agent"].update(learning_starts=LEARNING_STARTS, train_every=4, updates_per_train=1, target_sync_every=24)
    if rollout := data["agent"]["rollout"]:
        length = min(data["agent"]["sequence_length"], 16)
        rollout.update(size=2 * length, minibatches=2)
        data["agent"]["sequence_length"] = length
    if resets := data["agent"]["resets"]:
        resets.update(every_updates=min(resets["every_updates"], 4 * MOST_UPDATES_BETWEEN_HOOKS), until=None)
    for hook in data["agent"]["hooks"].values():
        hook["every_updates"] = min(hook["every_updates"], MOST_UPDATES_BETWEEN_HOOKS)
    if data["demos"]:
        data["demos"]["pretrain_updates"] = min(data["demos"]["pretrain_updates"], 2)
    data["replay"]["capacity"] = min(data["replay"]["capacity"], 2 * STEPS)
    no_evaluation = {"episodes": 0, "fqe_updates": 0}
    return validate(RunConfig, data | {"distributed": None, "eval": no_evaluation, "checkpoint": {"every": 0}})


def _contents(agent: Agent) -> dict[str, list[Any]]:
    """The arrays, numbers and strings, other than parameters, in each user's object that the config names.

    They are by config key, in a form that `==` can compare.
    """
    contents = {}
    for key, plug in agent.core.builder.made.items():
        snapshot = Snapshot([plug])
        weights = {id(parameter.array) for parameter in snapshot.parameters}
        contents[key] = [_comparable(value) for value in snapshot.values if id(value) not in weights]
    return contents


def _comparable(value: Any) -> Any:
    """An array, generator, number or string in a form that `==` can compare. None for anything else."""
    if is_array(value):
        return to_numpy(value).tobytes()
    if isinstance(value, np.random.Generator):
        return repr(value.bit_generator.state)
    return value if isinstance(value, int | float | str | np.number) else None


def _explain_resume(agent: Agent, forgetful: list[str]) -> str:
    """The message for a resumed run that differs. `forgetful` has the config keys of user's objects that lost state.

    If it is empty, the message blames randomness that the run's seed does not fix.
    """
    fault = "a resumed run differs from one that was not stopped"
    if forgetful:
        culprits = " and ".join(plug_label(agent, key) for key in forgetful)
        return (
            f"{culprits}: {fault}, because the part keeps state that is "
            "not checkpointed. Give it get_state() and set_state(state), which cover all of that state."
        )
    custom = [plug_label(agent, key) for key in agent.core.builder.made if is_custom(plug_label(agent, key))]
    return (
        f"{fault}. One of {', '.join([*custom, 'the environment'])} has randomness that the run's seed does not fix. "
        "Use the `rng` that an explorer or a hook is given, and nets.uniform or nets.normal in compiled code."
    )
