"""`AgentCore`: an agent's parts under plain names, for trainers, players and exporters."""

import contextlib
import logging
import operator
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from argmax.agents.acting.actor import Actor, require_a_legal_action
from argmax.agents.acting.exploration import Exploration
from argmax.agents.acting.override_context import OverrideContext
from argmax.agents.acting.policy import Encoded
from argmax.agents.acting.probe import probe
from argmax.agents.builder import AgentBuilder
from argmax.agents.checks.gpu_memory import reserve_gpu_memory
from argmax.agents.checks.plug_trials import try_plugs
from argmax.agents.learning.learner import Learner
from argmax.engine.arrays import State
from argmax.engine.frontend.links import get_weights
from argmax.envs.encoding.fields import EXACT_IN_FLOAT32
from argmax.envs.encoding.values import as_flag
from argmax.envs.goals import GoalFunctions, goal_functions
from argmax.envs.making import make_env
from argmax.envs.running_statistics import statistics_from, statistics_state
from argmax.envs.settings import EnvSettings
from argmax.envs.wrappers.randomness import streams_for_making
from argmax.errors import ArgmaxError, NonFiniteValuesError
from argmax.plugs import slots
from argmax.plugs.edits import replaced_code
from argmax.plugs.slots import Stage, code_named_in
from argmax.plugs.state import plug_states, set_plug_states
from argmax.storage.policy_file import SavedPolicy
from argmax.warn_once import WarnOnce

logger = logging.getLogger(__name__)


class AgentCore:
    """The inside of an `Agent`: a policy and, once learning starts, a learner. It works on encoded arrays.

    Attributes:
        plugs: Finds the user's own functions and objects that the config names.
        actor: The actor that `agent.act` uses.
        learner: None until `start_learning`, since an agent that only acts needs no replay.
        override: Set while a subclass's `act` or `observe` is being called for a trainer or a player.
    """

    def __init__(self, builder: AgentBuilder) -> None:
        self.builder = builder
        self.config = builder.config
        self.plugs = builder.plugs
        self.policy = builder.policy
        self.networks = builder.networks
        self.dataset = builder.dataset
        self.device = builder.networks.device
        self.actor = self.new_actor()
        self.learner: Learner | None = None
        self.override: OverrideContext | None = None
        self.networks.edits.track()
        self._goal_functions: GoalFunctions | None = None
        self.warn_once = WarnOnce(logger)
        user_code = code_named_in(self.config.model_dump(mode="json"), Stage.NETWORK, Stage.UPDATE, Stage.EXPLORATION)
        if user_code or self.config.network.graph:
            self.policy.observations.spare_user_code(EXACT_IN_FLOAT32)

    @property
    def steps(self) -> int:
        """How many environment steps the learner has counted."""
        return self.learner.steps if self.learner else 0

    @property
    def updates(self) -> int:
        """How many updates the learner has made."""
        return self.learner.updates if self.learner else 0

    @property
    def learned_in(self) -> EnvSettings | None:
        """The config's environment or, if it has none, the Atari game of the recording that the policy learned from."""
        return self.config.env or self.policy.recorded_in

    def new_actor(self) -> Actor:
        """An actor for episodes of its own, with this agent's policy and explorer."""
        return Actor(self.policy, self.exploration)

    def exploration(self) -> Exploration:
        """The exploration that all of the agent's actors share, with its state up to date."""
        self.device.recall()
        return self.builder.exploration

    def start_learning(self, masked: bool | None = None, streams: int = 1) -> Learner:
        """Get the learner. The first call makes it and its replay, for steps from `streams` environments.

        `masked` says whether the steps come with action masks. By default, they do if the logged data has them.
        """
        if self.learner is None:
            if masked is None:
                masked = self.dataset is not None and self.dataset.has_masks
            spec = self.builder.replay_spec(masked, streams)
            try_plugs(self.builder, spec)
            reserve_gpu_memory(self.builder, spec)
            self.learner = self.builder.learner(spec)
            if goal_task := self.learner.replay.goal_task:
                goal_task.find_functions = self._find_goal_functions
            if masked and self.dataset and (logged := self.dataset.demonstrations.action_masks) is not None:
                self.policy.mask_history.add(self.policy.actions.encode_masks(logged))
            if self.dataset and not self.config.env:
                self.policy.recorded_in = self.dataset.recorded_in or self.policy.recorded_in
            if self.config.agent.act_with_target:
                self.networks.start_acting_with_target()
        return self.learner

    def take_goal_functions(self, env: Any) -> None:
        """With hindsight, have `env` give the rewards for other goals from now on. It may be `Environments`."""
        if self.config.replay.hindsight:
            functions = goal_functions(env)
            if functions.compute_reward is None:
                raise ArgmaxError(
                    "replay.hindsight needs the environment's compute_reward(achieved_goal, desired_goal, info), and "
                    "neither it nor a wrapper has that method. Add it, or set replay.hindsight to null."
                )
            self._goal_functions = functions

    def learner_for_manual_loop(self, masked: bool) -> Learner:
        """Get the learner for a user's own loop, with any pretraining done. A trainer does the pretraining itself.

        `masked` says whether the steps come with action masks. It counts only in the call that makes the learner.
        """
        learner = self.start_learning(masked)
        learner.pretrain()
        return learner

    @contextlib.contextmanager
    def fitting_offsets(self) -> Iterator[None]:
        """A block in which the first observations to learn from, once encoded, decide the encoding's offsets.

        An offset is subtracted from a number far from 0, such as a Unix time, so that float32 keeps its last digits.

        An agent that has logged data takes its offsets from that, and one that has learned keeps those that it has.
        """
        observations = self.policy.observations
        if observations.lacks_offsets and self.dataset:
            _ = self.dataset.demonstrations
        observations.fits_next_batch = observations.lacks_offsets and self.learner is None
        try:
            yield
        finally:
            observations.fits_next_batch = False

    def fit_offsets(self, observation: Any) -> None:
        """If this is the first observation to learn from, choose the encoding's offsets from it.

        An offset is subtracted from a number far from 0, such as a Unix time, so that float32 keeps its last digits.
        """
        if self.learner is None and self.policy.observations.lacks_offsets:
            with self.fitting_offsets():
                self.policy.observations.encode([observation])

    def encode(self, observation: Any, mask: Any) -> Encoded:
        """Encode an observation as the environment gives it. With no `mask`, one in the observation is used."""
        observations = self.policy.observations
        masks = observations.masks([observation]) if mask is None else [mask]
        return observations.encode([observation]), None if masks is None else self.policy.actions.encode_masks(masks)

    def act(self, actor: Actor, encoded: Encoded, explore: bool, stream: int) -> Any:
        """Have an actor choose an action for one encoded observation, and give it in the environment's own form.

        `stream` is the environment's number. With `explore`, the learner is first made and pretrained if need be.
        """
        observations, masks = encoded
        if as_flag(explore, "explore"):
            self.learner_for_manual_loop(masks is not None)
            actions = self.explore(actor, observations, masks, self.steps, [0], stream)
        else:
            require_a_legal_action(masks, self.steps)
            actions = actor.greedy(observations, masks, stream)
        return self.policy.actions.to_user_action(actions[0])

    def explore(
        self,
        actor: Actor,
        observations: np.ndarray,
        masks: np.ndarray | None,
        step: int,
        rows: Sequence[int],
        first_stream: int = 0,
    ) -> np.ndarray:
        """The actor's exploring action for each observation. If a loss has diverged, any error names that loss.

        Args:
            masks: (environments, actions), True for a legal action. None if all are legal.
            step: The count of environment steps so far, which the explorer's schedule follows.
            rows: The rows whose environments will take a step. The others are resetting.
            first_stream: The number of the environment in row 0. The other rows follow it in order.

        Raises:
            NonFiniteValuesError: If a Q-value is not finite, though the losses are.
        """
        try:
            return actor.explore(observations, masks, step, rows, first_stream)
        except NonFiniteValuesError:
            if self.learner:
                self.learner.check_finite()
            raise

    def actor_and_stream(self, stream: int | None) -> tuple[Actor, int]:
        """The actor and the environment's number to use for a user's call. `stream` is the number that it gave, if any.

        They default to the agent's own actor and 0. While a trainer or a player is calling a subclass's `act` or
        `observe`, the defaults are those of its current step. Anything but None or an integer from 0 up is an error.
        """
        actor = (self.override and self.override.actor) or self.actor
        if stream is None:
            return actor, self.override.stream if self.override else 0
        if not hasattr(stream, "__index__") or stream < 0:
            raise ArgmaxError(f"stream should be the environment's number, from 0 up, not {stream!r}.")
        return actor, operator.index(stream)

    def take_metrics(self) -> dict[str, float]:
        """The learner's and the explorer's metrics, over the time since the last call."""
        with self.device:
            learning = self.learner.take_metrics() if self.learner else {}
            return learning | self.exploration().take_metrics(self.steps)

    def env_settings(self) -> EnvSettings:
        """The settings of the config's environment. It is an error if there is none, or if its code is not trusted."""
        settings = self.config.env
        if settings is None:
            raise ArgmaxError("this agent's config names no environment. Pass env=, or env.id=ID to a command.")
        self.plugs.require_trust(settings.code(self.plugs.objects), slots.ENV)
        return settings

    def saved_policy(self, **notes: Any) -> SavedPolicy:
        """The policy as a policy file holds it. Its notes are its steps, its updates and the given `notes`."""
        policy = self.policy
        with self.device:
            weights = get_weights(policy.network)
        edits = self.networks.edits.of_acting()
        if replaced := [f"{key}/{path}" for key, found in edits.items() for path in replaced_code(found)]:
            self.warn_once(
                "replaced code",
                f"A policy file holds weights and plain values, and not the code that has replaced "
                f"{' and '.join(replaced[:3])}. To load a link of your own, pass argmax.load one with the same "
                "change, as network=. A pickle of the agent holds everything.",
            )
        config = self.config.model_dump(mode="json")
        return SavedPolicy(
            observation_space=policy.observations.space,
            action_space=policy.actions.space,
            config=config,
            weights=weights,
            notes={"steps": self.steps, "updates": self.updates, **notes},
            statistics=dict(policy.statistics),
            mask_history=policy.mask_history.get_state(),
            prefers_tables=policy.actions.prefers_tables,
            origin=policy.origin,
            recorded_in=policy.recorded_in,
            edits=edits,
            attributes=self.networks.edits.acting_attributes() if code_named_in(config, Stage.NETWORK) else {},
            probe=probe(policy) if edits or code_named_in(config, Stage.NETWORK) else [],
        )

    def get_state(self) -> State:
        """All that a checkpoint needs of the agent, but for the steps and frames stored in the replay."""
        self.device.recall()
        builder = self.builder
        choices = self.networks.engine.kernel_choices
        return {
            "engine": self.networks.get_state(),
            "kernel_choices": choices and choices.get_state(),
            "learner": self.learner and self.learner.get_state(),
            "steps": self.steps,
            "plugs": plug_states(builder.made),
            "statistics": statistics_state(self.policy.statistics),
            "explorer": builder.exploration.get_state() if builder.has_made("exploration") else None,
            "mask_history": self.policy.mask_history.get_state(),
            "prefers_tables": self.policy.actions.prefers_tables,
            "noisy_passes": self.policy.noisy_passes,
            "carried": self.actor.episodes.get_state(),
        }

    def set_state(self, state: State) -> None:
        """Restore the agent from a checkpoint's state. Any replay must have its steps and frames back already."""
        self.device.recall()
        if state["explorer"] is not None:
            self.builder.exploration.set_state(state["explorer"])
        self.actor.episodes.set_state(state["carried"])
        self.policy.noisy_passes = state["noisy_passes"]
        self.policy.mask_history.set_state(state["mask_history"])
        self.policy.actions.prefers_tables = state["prefers_tables"]
        if choices := self.networks.engine.kernel_choices:
            choices.set_state(state["kernel_choices"])
        self.networks.set_state(state["engine"])
        if self.learner:
            self.learner.set_state(state["learner"], state["steps"])
        set_plug_states(self.builder.made, state["plugs"])
        self.policy.statistics.update(statistics_from(state["statistics"]))

    def _find_goal_functions(self) -> GoalFunctions:
        """The goal functions of a trainer's environments or, in a user's own loop, of the config's environment."""
        if self._goal_functions is None:
            if self.config.env is None:
                raise ArgmaxError(
                    "replay.hindsight takes its rewards from the environment's compute_reward. For a loop of your own, "
                    "pass the environment to the agent, as in DoubleDQN(..., env=env)."
                )
            with streams_for_making(self.config.seed):
                self.take_goal_functions(make_env(self.env_settings(), self.plugs.objects_for(Stage.ENVIRONMENT)))
        assert self._goal_functions
        return self._goal_functions
