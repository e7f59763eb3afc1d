"""The vital signs that a forward pass over some of the replay's observations shows."""

import contextlib
import logging
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from argmax.agents.core import AgentCore
from argmax.engine.arrays import Array, State, to_numpy
from argmax.engine.chainer_loader import Link, chainer
from argmax.engine.frontend.link_copies import copy_link
from argmax.envs.base import allow_all_if_empty
from argmax.envs.wrappers.randomness import streams_for_making
from argmax.networks.ensemble import EnsembleQNetwork
from argmax.replay.replay import Replay
from argmax.training.health import names

BOUNDS_OF_SAMPLE = (4, 128)  # in observations
SAMPLE_NUMBERS = 2**19  # the most numbers in a sample's observations, unless that leaves too few
DORMANT = 0.025  # a dormant unit's mean output, as a share of its layer's mean (Sokar et al., 2023)

logger = logging.getLogger(__name__)


class Sample(NamedTuple):
    """Observations from the replay, with their action masks if it has any, and the greedy action at each."""

    observations: np.ndarray
    masks: np.ndarray | None
    actions: np.ndarray


class NetworkProbe:
    """Runs the acting network on observations from all over the replay, and on those of the time before."""

    def __init__(self, core: AgentCore, state: State | None) -> None:
        self._core = core
        self._earlier = Sample(**state) if state else None

    def get_state(self) -> State | None:
        """The sample that the next measurement compares its greedy actions with, for a checkpoint."""
        return self._earlier._asdict() if self._earlier else None

    def measure(self, replay: Replay, remembers: bool) -> dict[str, float]:
        """The network's signs. If it `remembers`, the next call counts the changes of action from this one."""
        policy = self._core.policy
        observations, masks = _sample_of(replay, math.prod(policy.observations.shape))
        earlier = self._earlier
        recorder = _DormancyRecorder(isinstance(self._core.networks.acting, EnsembleQNetwork))
        with recorder.priors:
            q = q_values(self._core, observations, recorder)
        if q is None:
            return {}
        values = policy.best_values(q, masks)
        signs = {} if self._core.config.agent.only_imitates else {names.LARGEST_VALUE: float(np.abs(values).max())}
        if policy.state_size:  # it has seen these observations without their past, so its choices here mean little
            return signs
        if recorder.units:
            signs[names.DORMANT_SHARE] = recorder.dormant / recorder.units
        actions = policy.greedy(q, masks)
        are_choices = actions.dtype.kind in "iu"
        if (observations != observations[0]).any():
            signs[names.VALUE_SPREAD] = float(np.ptp(q, axis=0).max() / (np.abs(q).max() or 1))
        if are_choices:
            signs[names.TOP_ACTION_SHARE] = float(np.unique(actions, axis=0, return_counts=True)[1].max() / len(q))
        if earlier and are_choices and (again := q_values(self._core, earlier.observations)) is not None:
            signs[names.ACTION_CHANGES] = float((policy.greedy(again, earlier.masks) != earlier.actions).mean())
        if remembers:
            self._earlier = Sample(observations, masks, actions)
        return signs


def q_values(core: AgentCore, observations: np.ndarray, hook: Any = None) -> np.ndarray | None:
    """The acting network's Q-values for observations as it takes them, in plain Chainer, under any function hook.

    The result is None if they are not finite, or if a user's network fails here, which is no reason to end its run.
    """
    policy = core.policy
    try:
        with policy.eager_mode(), _undisturbed(core) as link, np.errstate(all="ignore"):
            with hook or contextlib.nullcontext():
                output = chainer.as_variable(link(chainer.Variable(policy.device.xp.asarray(observations))))
            q = to_numpy(policy.q_of(output).array)
    except Exception as error:
        logger.debug("The network's vital signs are left out: %r", error)
        return None
    return q if np.isfinite(q).all() else None


@contextlib.contextmanager
def _undisturbed(core: AgentCore) -> Iterator[Link]:
    """The acting link. A user's, which may count its calls or draw random numbers, is a copy with its own streams."""
    networks = core.networks
    if any(guard.snapshot.has_user_code for guard in networks.acting_guards):
        with streams_for_making(core.config.seed):
            yield copy_link(networks.acting)
    else:
        yield networks.acting


def _sample_of(replay: Replay, size: int) -> tuple[np.ndarray, np.ndarray | None]:
    """Stored observations of `size` numbers each, and their masks. They are the agent's own, if it has any."""
    fewest, most = BOUNDS_OF_SAMPLE
    steps = replay.spaced_steps(min(max(SAMPLE_NUMBERS // size, fewest), most), pinned=not len(replay.storage.ring))
    return replay.observations_of(steps), allow_all_if_empty(steps["mask"]) if replay.has_masks else None


class _PriorTracker(chainer.LinkHook):
    """Tells whether an ensemble's prior is running."""

    name = "argmax.priors"

    def __init__(self) -> None:
        self.is_running = False

    def forward_preprocess(self, args: Any) -> None:
        self.is_running |= _is_prior(args.link)

    def forward_postprocess(self, args: Any) -> None:
        self.is_running &= not _is_prior(args.link)


def _is_prior(link: Link) -> bool:
    return isinstance(link, EnsembleQNetwork) and link.name == "prior"


class _DormancyRecorder(chainer.FunctionHook):
    """Counts the units of every ReLU that runs, and those of them that are dormant.

    A convolution's unit is a channel. A ReLU of three axes counts only in an ensemble, where its axes are known.
    Within `with recorder.priors`, an ensemble's priors are left out, since they never learn and so never die.
    """

    name = "argmax.dormancy"

    def __init__(self, is_ensemble: bool) -> None:
        self.units = 0
        self.dormant = 0
        self.priors = _PriorTracker()
        self._is_ensemble = is_ensemble

    def forward_preprocess(self, function: Any, in_data: Sequence[Array]) -> None:
        if function.label != "ReLU" or self.priors.is_running:
            return
        (x,) = in_data
        if x.ndim in (2, 4) or (x.ndim == 3 and self._is_ensemble):
            means = to_numpy(x.clip(0, None).mean(axis=(0, 2, 3) if x.ndim == 4 else 0))
            self.units += means.size
            self.dormant += int((means <= DORMANT * means.mean(axis=-1, keepdims=True)).sum())
