"""Gets the environments that an agent is to play or to train in, and fits them to its policy."""

import contextlib
from collections.abc import Iterator, Mapping
from typing import Any

from gymnasium.spaces import Discrete

from argmax.agents.agent import Agent
from argmax.agents.core import AgentCore
from argmax.agents.independent_actor import IndependentActor
from argmax.config.layers import layered
from argmax.config.schema import RunConfig
from argmax.converting.policies import env_defaults
from argmax.datasets.action_names import check_against_environment
from argmax.engine.random_streams import derive_seed
from argmax.envs.atari.action_meanings import require_same_moves
from argmax.envs.base import Environments
from argmax.envs.encoding.bins import bins_of, with_bins, without_bins
from argmax.envs.encoding.players import players_of
from argmax.envs.encoding.spaces import can_stand_for, paths_of, require_same_space
from argmax.envs.making import Objects, adopt, instantiate, make_environments, resolve, settings_of
from argmax.envs.running_statistics import frozen
from argmax.envs.settings import EnvSettings
from argmax.errors import ArgmaxError, short_repr
from argmax.plugs import slots
from argmax.plugs.slots import Stage, is_custom, slot_of
from argmax.settings.validation import validate


def env_settings_from(env: Any, player: Agent | IndependentActor | None = None) -> EnvSettings | None:
    """The settings behind `env`: an id, a config's `env` section, or an environment whose making is known. Else None.

    With a `player`, an environment that is named gets the keys with which it is played as the player learned to. A
    game or bins that would give the player's actions another meaning are refused.
    """
    if not isinstance(env, str | Mapping):
        settings = settings_of(env)
    else:
        settings = validate(EnvSettings, env)
        if player:
            policy = player.core.policy
            defaults = env_defaults(policy.origin, policy.observations.space, player.core.learned_in, settings.id)
            given = settings.model_dump(exclude_unset=True, exclude_none=True)
            settings = validate(EnvSettings, layered(defaults, given)) if defaults else settings
            if "wrappers" not in given:
                _warn_of_own_wrappers(player.core)
        settings = resolve(settings)
    if player and settings:
        _require_same_actions(player.core, settings)
    return settings


def what_to_make(agent: Agent, env: Any, evaluating: bool) -> tuple[EnvSettings, Objects]:
    """The settings and the user's objects for an id or an `env` section, or with None for the agent's own environment.

    `evaluating` says whether the agent's own gets the changes in its `eval.env`.
    """
    if settings := env_settings_from(env, agent):
        return settings, {}
    settings, objects = agent_env(agent, evaluating)
    _require_same_actions(agent.core, settings)
    return settings, objects


def make_or_adopt(
    agent: Agent,
    env: Any,
    count: int | None = None,
    resting: bool = False,
    evaluating: bool = False,
    seed: int | None = None,
) -> Environments:
    """Make the environments that `env` describes, or wrap `env` if it is one or more environments already.

    Args:
        env: An id, a config's `env` section, environments, or None for new ones like the agent's.
        count: How many environments to make. By default, the settings' `num_envs`.
        resting: Whether the caller will use `Environments.rest`, to let some environments skip their steps. New Atari
            games then each get an emulator of their own.
        evaluating: Whether the agent's environment gets the changes in its `eval.env`.
        seed: Fixes what the constructors draw from the global generators. By default, the agent's seed does.
    """
    seed = agent.config.seed if seed is None else seed
    if not is_made_here(env):
        env = instantiate(env, seed)
        if (learned_in := agent.core.learned_in) and learned_in.atari:
            require_same_moves(learned_in, settings_of(env))
        if section := agent.config.env:
            return adopt(env, masked=section.action_mask, keys=section.keys, seed=seed)
        return adopt(env, seed=seed)
    settings, objects = what_to_make(agent, env, evaluating)
    settings = settings.with_count(count or settings.num_envs)
    return make_environments(settings, agent.config.threads, objects, resting, seed)


@contextlib.contextmanager
def environments_for(
    agent: Agent, env: Any, count: int, evaluating: bool = True, seed: int | None = None
) -> Iterator[Environments]:
    """A context that gives environments for the agent to play in without learning.

    Their spaces must match the agent's, and they encode observations and actions its way. If the policy has statistics
    for a NormalizeObservation or NormalizeReward wrapper, the wrapper uses those and does not update them. Afterwards,
    environments that were made here are closed. The caller's own stay open, and get their statistics and
    their autoreset back.

    Args:
        env: An id or a config's `env` section to make environments from, None for new ones like the agent's, or the
            caller's own: an environment, a vector environment, a list, or a function that makes any of those.
        count: How many environments to make. It is ignored for the caller's own.
        evaluating: Whether the changes in the config's `eval.env` apply. It matters only if `env` is None.
        seed: The seed of the episodes, which also fixes what the constructors draw. By default, the agent's.
    """
    seed = seed_for_players(agent.config.seed if seed is None else seed)
    environments = make_or_adopt(agent, env, count, resting=True, evaluating=evaluating, seed=seed)
    with environments if is_made_here(env) else contextlib.nullcontext():
        fit_environments(agent, environments)
        if isinstance(env, list | tuple):  # the caller's own need not be copies, and each may have its own cases
            environments.may_go_through_cases = False
        with frozen(environments, agent.core.policy.statistics, restore=not is_made_here(env)):
            try:
                yield environments
            finally:
                if not is_made_here(env):
                    environments.set_autoreset(True)


def seed_for_players(seed: int) -> int:
    """The seed for the constructors of environments to play in, which must not repeat those of the training."""
    return derive_seed(seed, "environments to play in")


def fit_environments(agent: Agent, environments: Environments) -> None:
    """Check that the environments' spaces match the agent's, and have them encode observations and actions its way."""
    observations = environments.observation_encoding.space
    actions = environments.action_space
    if players_of(observations) and not players_of(agent.observation_space):
        raise ArgmaxError(
            "the environment is a PettingZoo game, and this agent was not made for one. Give it the spaces of all the "
            "players, as in DoubleDQN(env.observation_space, env.action_space), where neither method is called."
        )
    if agent.core.policy.origin and not can_stand_for(agent.observation_space, observations):
        raise ArgmaxError(
            f"the observation space of the environment is {observations}, but the agent's is "
            f"{agent.observation_space}. If they differ only in how channels or stacked frames are laid out, pass "
            "the environment to argmax.load with the zip, as env=."
        )
    require_same_space("observation", agent.observation_space, observations, "the environment")
    dataset = agent.core.dataset
    check_against_environment(agent.action_space, actions, dataset.settings if dataset else None)
    environments.observation_encoding = agent.core.policy.observations
    # A Discrete's actions may be numbered from another start than the agent's. Any other space has the agent's bins.
    encoding = agent.core.policy.head.action_encoding(actions if isinstance(actions, Discrete) else agent.action_space)
    if paths_of(actions) != paths_of(agent.action_space):
        encoding.dimension_masks.follow_order_of(actions)
    encoding.prefers_tables = agent.core.policy.actions.prefers_tables
    environments.action_encoding = encoding


def agent_env(agent: Agent, evaluating: bool) -> tuple[EnvSettings, Objects]:
    """The settings and the user's objects to make the agent's environment from, with `eval.env` if `evaluating`.

    The objects are the factory and wrappers that the user passed in the place of names, by dotted config key.
    """
    config = agent.config
    plugs = agent.core.plugs
    objects = plugs.objects_for(Stage.ENVIRONMENT)
    if not (evaluating and isinstance(config, RunConfig) and config.env and config.eval.env):
        return agent.core.env_settings(), objects
    changes = config.eval.env
    replaced = {slots.ENV: changes.id, slots.WRAPPERS: changes.wrappers}
    objects = {key: thing for key, thing in objects.items() if replaced[slot_of(key)] is None}
    objects |= {key.removeprefix("eval."): x for key, x in plugs.objects_for(Stage.EVALUATION_ENVIRONMENT).items()}
    settings = resolve(changes.over(config.env))
    plugs.require_trust(settings.code(objects), slots.ENV)
    return settings, objects


def _require_same_actions(core: AgentCore, settings: EnvSettings) -> None:
    """Refuse settings under which a policy's actions would be other moves of a joystick, or other bins."""
    require_same_moves(core.learned_in, settings)
    actions = core.policy.actions.space
    ours = bins_of(actions)
    wanted = settings.action_bins
    if ours and wanted and bins_of(with_bins(without_bins(actions), wanted)) != ours:
        raise ArgmaxError(
            f"env.action_bins is {wanted}, and the agent has been made with {short_repr(ours)}. Leave it out here, or "
            "give it to the agent."
        )


def _warn_of_own_wrappers(core: AgentCore) -> None:
    """Name the user's wrappers that a policy learned under. Whether it needs them cannot be told from their names."""
    wrappers = core.learned_in.wrappers if core.learned_in else []
    if names := [wrapper.name for wrapper in wrappers if is_custom(wrapper.name)]:
        core.warn_once(
            "own wrappers",
            f"The policy learned under {' and '.join(names)}, which the environment that you named lacks. Give it as "
            "{'id': ..., 'wrappers': [...]}, with every wrapper that changes observations or actions.",
        )


def is_made_here(env: Any) -> bool:
    """Whether `env` only says which environment to make: None for the agent's own, an id, or an `env` section."""
    return env is None or isinstance(env, str | Mapping)
