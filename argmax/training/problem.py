"""What a run learns from, its environments or its logged data, and the spaces that its agent gets from them."""

import contextlib
import logging
from collections.abc import Sequence
from typing import Any, NamedTuple

from gymnasium import spaces

from argmax.agents.builder import observation_encoding, with_resolved_network
from argmax.agents.translating import with_graph
from argmax.config.saved_policies import find_policy
from argmax.config.schema import RunConfig
from argmax.converting.policies import read_any_policy
from argmax.datasets.aligning import aligned_action_space, aligned_observations
from argmax.datasets.dataset import Dataset, declare_space, is_missing, logged_spaces, with_offsets_of_table
from argmax.datasets.demonstrations import Demonstrations
from argmax.datasets.settings import DATA_FRAME
from argmax.envs.base import Environments
from argmax.envs.encoding.factored import encoding_for
from argmax.envs.encoding.offsets import settled
from argmax.envs.encoding.spaces import Space, describe_space, has_offsets
from argmax.envs.making import make_environments
from argmax.errors import ArgmaxError
from argmax.networks.layer_names import is_named
from argmax.plugs import slots
from argmax.plugs.resolver import PlugResolver
from argmax.plugs.slots import Stage
from argmax.ray_cluster import LOCAL
from argmax.storage.policy_file import SavedPolicy
from argmax.storage.run_folder import RunFolder
from argmax.training.carried_scales import is_same_task
from argmax.training.games.resolving import with_resolved_game

logger = logging.getLogger(__name__)


class LearningProblem(NamedTuple):
    """A run's environments (or None), its observation and action spaces, and its config as settled for them."""

    config: RunConfig
    envs: Environments | None
    observation_space: Space
    action_space: Space


def open_problem(
    config: RunConfig, plugs: PlugResolver, stack: contextlib.ExitStack, folder: RunFolder | None = None
) -> LearningProblem:
    """Make a config's environments, which `stack` will close. With none, take the spaces from its logged data.

    Named observations and actions are put in the order of the weights that the run starts from: those of the run in
    `folder` if it resumes, and otherwise those of `init_from`. `plugs` finds the user's own functions and objects that
    the config names.
    """
    sources = [*([folder.last, folder.best] if folder else []), config.init_from]
    envs = None
    if config.env is None:
        assert config.demos
        start = _first_policy(sources)
        given, actions = logged_spaces(config.demos, plugs, start)
    else:
        plugs.require_trust(config.env.code(plugs.objects))
        if config.distributed and config.distributed.address != LOCAL:  # a cluster can run code in whoever connects
            plugs.require_trust([f"the Ray cluster at {config.distributed.address}"])
        objects = plugs.objects_for(Stage.ENVIRONMENT)
        envs = stack.enter_context(make_environments(config.env, config.threads, objects, seed=config.seed))
        given = envs.observation_encoding.space
        actions = envs.action_space
        start = _first_policy(sources, given, config.env.history)
    observations = aligned_observations(given, start) if start else given
    if start:
        section = config.env or config.demos
        actions = aligned_action_space(actions, start, has_own_bins=bool(section and section.action_bins))
    if envs and config.demos and not (start or folder):
        observations = with_offsets_of_table(given, actions, config.demos, plugs)
    if describe_space(observations) == describe_space(given):
        observations = given
    elif config.demos:
        declare_space(config.demos, config.env, plugs, given)
    if start and _keeps_offsets(start, config, folder):
        observations = settled(observations, start.observation_space)
    config = with_resolved_game(with_resolved_network(config, observations), envs)
    return LearningProblem(with_graph(config, observations, plugs, start), envs, observations, actions)


def check_data(
    problem: LearningProblem, folder: RunFolder, copy: Demonstrations, passed: Any, is_repeated: bool
) -> None:
    """Notice if a run's logged data is no longer what the run has a `copy` of. Data that is gone is no matter.

    Args:
        passed: The object that the user gave as the data, if any.
        is_repeated: Whether the run was asked for by its config, which names the new data. That is refused. A resume
            asks for the run as it is, and is only told.
    """
    config = problem.config
    settings = config.demos
    if settings is None or (passed is None and (is_missing(settings) or settings.path.endswith(DATA_FRAME))):
        return
    if config.network.has_custom_head and not isinstance(problem.action_space, spaces.Discrete | spaces.MultiDiscrete):
        return  # only the agent's own head can encode such actions
    plugs = PlugResolver({} if passed is None else {slots.DATASET.key: passed})
    encoding = observation_encoding(problem.observation_space, config)
    with contextlib.suppress(ArgmaxError):  # data that cannot be read is not the same either
        if config.init_from and not settings.is_table:
            given = problem.envs.observation_encoding.space if problem.envs else logged_spaces(settings, plugs)[0]
            declare_space(settings, config.env, plugs, given)
    dataset = Dataset(settings, config.env, plugs, encoding, encoding_for(problem.action_space, config.network.actions))
    if dataset.is_copied_in(copy):
        return
    source = settings.path if passed is None else "demos.path"
    change = f"{source} no longer has the data that the run in {folder.path} began with."
    anew = f"To learn from the new data, choose another folder with --out. init_from={folder.path} keeps the weights."
    if is_repeated:
        raise ArgmaxError(f"{change} {anew} To go on with the run's own copy of the old data, use --resume.")
    logger.warning("%s The run goes on with its own copy. %s", change, anew)


def _keeps_offsets(start: SavedPolicy, config: RunConfig, folder: RunFolder | None) -> bool:
    """Whether a run keeps the observation offsets of `start`, the policy that it starts from.

    An offset is subtracted from a number far from 0, such as a Unix time, so that float32 keeps its last digits. A run
    fits its own only on another task, if the policy has none and a normalizer will follow the change.
    """
    is_resumed = folder is not None and folder.last.exists()
    has_normalizer = any(is_named(path, ["normalizer"]) for path in start.weights)
    return is_resumed or has_offsets(start.observation_space) or is_same_task(config, start) or not has_normalizer


def _first_policy(sources: Sequence[Any], given: Space | None = None, history: int | None = None) -> SavedPolicy | None:
    """The first of these that is a policy. Whatever reads the weights later reports what is wrong with a file.

    Another library's model is laid out for the environment that has the space `given` and this `env.history`.
    """
    for source in filter(None, sources):
        with contextlib.suppress(ArgmaxError):
            return read_any_policy(find_policy(source), given, history, quiet=True)
    return None
