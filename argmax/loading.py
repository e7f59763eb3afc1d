"""`argmax.load`, which makes an agent from a saved policy."""

import logging
from os import PathLike
from pathlib import Path
from typing import Any, BinaryIO

from argmax.agents.acting.probe import agree, probe
from argmax.agents.agent import Agent
from argmax.agents.builder import with_resolved_network
from argmax.agents.preset_agents import build_agent
from argmax.config.layers import Overrides
from argmax.config.saved_policies import find_policy, policy_for, with_overrides
from argmax.config.schema import RunConfig
from argmax.converting.policies import is_foreign_policy, read_any_policy
from argmax.envs.encoding.offsets import settled
from argmax.envs.making import resolve, settings_of
from argmax.envs.settings import EnvSettings
from argmax.errors import ArgmaxError, short_repr
from argmax.files import PathOrFile
from argmax.plugs import slots
from argmax.plugs.edits import Edits, unpack_attributes
from argmax.plugs.objects import is_network, is_torch_module, name_of
from argmax.plugs.resolver import PlugResolver
from argmax.plugs.slots import SLOTS, Stage
from argmax.settings.validation import validate
from argmax.storage.policy_file import SavedPolicy
from argmax.storage.upgrade import mask_history_beside

_NETWORK_PLUGS = {slot.key.removeprefix("network."): slot.key for slot in SLOTS if slot.stage is Stage.NETWORK}

logger = logging.getLogger(__name__)


def as_agent(agent: Any, trust: bool = False) -> Agent:
    """Return an `Agent` as it is, or else load one from a path or any other source that `load` takes."""
    return agent if isinstance(agent, Agent) else load(agent, trust=trust)


def load(
    path: str | PathLike[str] | BinaryIO,
    device: str = "auto",
    *,
    network: Any = None,
    env: Any = None,
    trust: bool = False,
    overrides: Overrides = None,
    cls: type[Agent] | None = None,
) -> Agent:
    """Make an agent with a saved policy's weights and settings. Its replay and its counters start empty.

    Args:
        path: A policy file, which may be open; a run or its folder, for its `last.npz`; a policy that comes with
            Argmax, such as `pretrained:pong`; or one on the Hugging Face Hub, as `hf:user/repo`. The file may also be
            the zip of a Stable-Baselines3 DQN or QR-DQN.
        device: The device to run on, which need not be the one that the policy was trained on.
        network: A link of the class that the policy was trained with, if that was your own. It gets the weights
            and the plain attributes. For a head or a memory of your own, give a dictionary of your links, under
            `torso`, `head` or `memory`. A policy from a PyTorch module needs none, but a module here gets the weights.
        env: A function that makes the environment, in the place of the one that the policy names.
        trust: Import the code that the file names. Without it, nothing from the file is run.
        overrides: Other values for keys of its config, such as `{"exploration.start": 0.1, "optimizer.lr": 1e-5}`.
            Keys that the weights depend on cannot change.
        cls: Your own subclass of `Agent`, for its methods. It gets its saved plain attributes, and its `__init__` is
            not run.
    """
    place = find_policy(path)
    is_by_part = isinstance(network, dict) and network.keys() <= _NETWORK_PLUGS.keys()
    objects = (
        {_NETWORK_PLUGS[name]: part for name, part in network.items()} if is_by_part else {slots.TORSO.key: network}
    )
    if (torso := objects.get(slots.TORSO.key)) is not None and not is_network(torso):
        raise ArgmaxError(f"network should be a chainer.Link, such as MyChain(), or a torch.nn.Module, not {torso!r}.")
    module = objects.pop(slots.TORSO.key) if is_torch_module(torso) else None
    if env is not None and not (callable(env) or hasattr(env, "step")):
        raise ArgmaxError(
            f"env should be an environment or a function that makes one, not {short_repr(env)}. To name one, pass "
            "overrides={'env.id': ID}."
        )
    if cls is not None and not (isinstance(cls, type) and issubclass(cls, Agent)):
        raise ArgmaxError(f"cls should be a subclass of Agent, not {short_repr(cls)}.")
    objects |= {slots.ENV.key: env, slots.EVAL_ENV.key: env}
    plugs = PlugResolver({key: thing for key, thing in objects.items() if thing is not None}, trust)
    agent = load_with(place, device, plugs, overrides, cls)
    if module is not None:
        agent.write_weights(module)
    return agent


def load_with(
    path: PathOrFile, device: str, plugs: PlugResolver, overrides: Overrides = None, cls: type[Agent] | None = None
) -> Agent:
    """Make an agent from a policy file. `plugs` finds the user's functions and classes that the file's config names."""
    policy = read_any_policy(path, quiet=True)
    machine_keys = {"device": device, "threads": None}
    config = validate(RunConfig, policy.config | machine_keys, lambda key: "" if key in machine_keys else f"{path}: ")
    saved_network = config.network
    if policy.origin and config.env is None and (env := plugs.objects.get(slots.ENV.key)) is not None:
        config = config.model_copy(update={"env": resolve(settings_of(env) or EnvSettings(id=name_of(env)))})
    if overrides:
        config = with_overrides(config, overrides, plugs, policy)
    is_changed = config.network.model_copy(update={"freeze": saved_network.freeze}) != saved_network
    if is_foreign_policy(path):
        policy = policy_for(config.env, plugs, path)
        graph = policy.config["network"].get("graph")  # which depends on the layout of the observations
        config = config.model_copy(update={"network": config.network.model_copy(update={"graph": graph})})
    config = with_resolved_network(config, policy.observation_space)
    weight_count = sum(array.size for array in policy.weights.values())
    agent = build_agent(settled(policy.observation_space), policy.action_space, config, plugs, weight_count)
    networks = agent.core.networks
    differences = {} if is_changed else _differences(policy, networks.edits.acting_attributes())
    edits = {key: differences.get(key, {}) | policy.edits.get(key, {}) for key in differences | policy.edits}
    lost = networks.edits.restore(edits, networks.online, networks.head)
    networks.set_weights(policy.weights)
    agent.core.policy.statistics.update(policy.statistics)
    agent.core.policy.origin = policy.origin
    agent.core.policy.recorded_in = policy.recorded_in
    _restore_mask_history(agent, policy, path)
    if policy.custom_act and cls is None:
        logger.warning(
            "This policy was saved from a %s, whose own methods are not in the file, so it may act otherwise. Pass "
            "that class to argmax.load as cls=.",
            policy.custom_act,
        )
    _require_same_function(agent, policy, path, lost, is_changed)
    _report_differences(differences, lost, path)
    return _as_subclass(agent, cls, policy) if cls else agent


def _differences(saved: SavedPolicy, ours: dict[str, Edits]) -> dict[str, Edits]:
    """The attributes that a saved network and head were made with, where `ours`, those of the new ones, differ."""
    return {
        key: {
            name: value
            for name, value in attributes.items()
            if value != ours.get(key, {}).get(name) and name not in saved.edits.get(key, {})
        }
        for key, attributes in saved.attributes.items()
    }


def _report_differences(differences: dict[str, Edits], lost: list[str], path: PathOrFile) -> None:
    """Name the attributes that a network was not made with as it was saved. `lost` has those that could not be set."""
    names = [f"{key}/{name}" for key, attributes in differences.items() for name in attributes]
    if taken := [name for name in names if name not in lost]:
        logger.warning("The network was made with other values for %s, and takes those in %s.", short_repr(taken), path)
    if unset := [name for name in names if name in lost]:
        logger.warning("%s may not act as it did: %s cannot be set to the saved values.", path, short_repr(unset))


def _restore_mask_history(agent: Agent, saved: SavedPolicy, path: PathOrFile) -> None:
    """Tell a policy of the action masks that it learned under, as far as its file or its run folder shows them."""
    policy = agent.core.policy
    policy.actions.prefers_tables = saved.prefers_tables
    history = saved.mask_history
    if history is None and isinstance(path, Path):
        history = mask_history_beside(path, policy.actions.count)
    policy.mask_history.set_state(history)
    demos = agent.config.demos
    if demos and demos.columns and demos.columns.action_mask:
        policy.mask_history.expect_masks()


def _as_subclass(agent: Agent, cls: type[Agent], saved: SavedPolicy) -> Agent:
    """A loaded agent as an instance of a user's class, with the plain attributes that it was saved with."""
    agent = cls.from_core(agent.core)
    attributes = unpack_attributes(saved.agent_attributes)
    for name in attributes.keys() - vars(agent).keys() - set(dir(Agent)):
        object.__setattr__(agent, name, attributes[name])
    if lost := [name for name in saved.agent_attributes if name not in attributes]:
        logger.warning(
            "A policy file holds only plain values, so this %s lacks its %s. Set that again, or pickle the agent.",
            cls.__name__,
            ", ".join(lost),
        )
    return agent


def _require_same_function(
    agent: Agent, saved: SavedPolicy, path: PathOrFile, lost: list[str], is_changed: bool
) -> None:
    """Refuse a loaded agent whose network gives other Q-values than it did when it was saved.

    Args:
        lost: The paths of the network's attributes whose saved values could not be set.
        is_changed: Whether overrides have changed the `network` section, so that other Q-values are to be expected.
    """
    cause = f"{' and '.join(lost[:3])} had been replaced, and a file holds no code"
    if is_changed or not saved.probe:
        if lost:
            logger.warning("%s may not act as it did: %s.", path, cause)
        if is_changed and saved.edits:
            edited = [f"{key}/{name}" for key, edits in saved.edits.items() for name in edits]
            logger.warning("These attributes keep the values that they were saved with: %s.", short_repr(edited))
    elif not agree(saved.probe, probe(agent.core.policy)):
        raise ArgmaxError(
            f"the network in {path} gives other Q-values than when it was saved: "
            f"{cause if lost else 'its code, its arguments, or a global that it reads is not what it was'}. Pass a "
            "link that is as it was then, as network=. To take only the weights, start a run with init_from."
        )
