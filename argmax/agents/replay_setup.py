"""Works out the replay that an agent's config asks for, and fills it with the demonstrations."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from argmax.agents.cycles import Cycles
from argmax.agents.settings.config import AgentConfig
from argmax.agents.settings.schedule import UpdateSchedule
from argmax.datasets.demonstrations import Demonstrations
from argmax.datasets.loading import load_demonstrations
from argmax.datasets.selections import Selection
from argmax.engine.devices import Device
from argmax.engine.random_streams import derive_seed
from argmax.envs.encoding.actions import ActionEncoding
from argmax.envs.encoding.observations import ObservationEncoding
from argmax.errors import ArgmaxError
from argmax.plugs.resolver import DEMONSTRATIONS, PlugResolver
from argmax.replay.packing import Packing
from argmax.replay.placement import make_sampler
from argmax.replay.replay import Replay
from argmax.replay.rewards import RewardIntake
from argmax.replay.sampling.rollouts import RolloutShape
from argmax.replay.sampling.sampler import Prioritization, Sampling
from argmax.replay.storage.episodes import Episodes
from argmax.replay.storage.layout import Layout
from argmax.replay.storage.sequence_index import Sequencing
from argmax.replay.storage.side_tables import bytes_of
from argmax.replay.storage.storage import with_room_for

BETA_STEPS = 1_000_000  # where no run's length is known


@dataclass(frozen=True)
class ReplaySetup:
    config: AgentConfig
    observations: ObservationEncoding
    packing: Packing | None
    actions: ActionEncoding
    given: PlugResolver
    state_size: int  # of the network's memory

    def make(self, masked: bool, streams: int, device: Device) -> Replay:
        """For steps that come with action masks or without, from that many environments."""
        rewards = RewardIntake(self.config.agent.reward_clip)
        pieces = (replace(piece, rewards=np.array(rewards.take(piece.rewards))) for piece in self.demo_pieces(masked))
        with device:
            sampler = make_sampler(self.layout(masked, streams), self.config.replay, self.sampling(), device, pieces)
        return Replay(sampler, device, rewards, self.packing)

    def layout_without_demos(self, masked: bool = False, streams: int = 1) -> Layout:
        encoding, packing = self.observations, self.packing
        layout = Layout(
            shape=packing.shape if packing else encoding.shape,
            dtype=np.dtype(np.uint8) if packing else encoding.dtype,
            stack=packing.records if packing else encoding.frames,
            mask_size=self.actions.count * masked,
            capacity=self.config.replay.capacity,
            streams=streams,
            frames_per_step=self.config.replay.frames_per_step,
        )
        if rollout := self.config.agent.rollout:  # with room for the most frames that its steps can take
            return replace(layout, capacity=rollout.size, frames_per_step=2.0 * layout.stack)
        return layout

    def layout(self, masked: bool = False, streams: int = 1) -> Layout:
        layout = self.layout_without_demos(masked, streams)
        if self.config.demos:
            layout = with_room_for(layout, self.demo_pieces(masked))
        if self.config.demos and not layout.demo_rows:
            raise ArgmaxError(
                "the demonstrations hold no whole step: add final_observations (for a table, next_observation), mark "
                "the steps that are terminated, or give longer episodes."
            )
        sampling = self.sampling()
        if sampling.sequencing and layout.capacity < (least := 2 * streams * sampling.sequencing.stride):
            raise ArgmaxError(f"replay.capacity should be at least {least:,}, to hold sequences of each environment.")
        return replace(layout, side_bytes=bytes_of(sampling.side_shapes(layout)))

    def sampling(self) -> Sampling:
        agent, replay, demos = self.config.agent, self.config.replay, self.config.demos
        seed = derive_seed(self.config.seed, "replay")
        ahead, moving = agent.steps_ahead, Cycles.of(self.config).moving
        if rollout := agent.rollout:
            length = agent.sequence_length if self.state_size else 1
            shape = RolloutShape(rollout.size, rollout.epochs, rollout.minibatches, length, self.state_size)
            return Sampling(self.config.steps_in_update, agent.gamma, (1,), seed, rollout=shape, future_steps=ahead)
        stride = replay.sequence_stride or max(agent.sequence_length // 2, 1)
        sequencing = Sequencing(agent.sequence_length, agent.burn_in, stride, self.state_size, replay.stored_states)
        beta = UpdateSchedule.of(self.config).ramp(replay.beta, replay.beta_end, replay.beta_steps or BETA_STEPS)
        priorities = Prioritization(replay.alpha, replay.bonus, replay.bonus + (demos.bonus if demos else 0), beta)
        return Sampling(
            batch_size=agent.batch_size,
            gamma=agent.gamma,
            horizons=(max(agent.horizons), 1) if agent.one_step_weight else (max(agent.horizons),),
            seed=seed,
            demo_rows=None if demos is None or demos.share is None else round(demos.share * agent.batch_size),
            priorities=priorities if replay.prioritized else None,
            sequencing=sequencing if self.state_size else None,
            future_steps=ahead,
            moving_horizon=moving.get("n_step"),
            moving_gamma=moving.get("gamma"),
        )

    def demonstrations(self) -> Demonstrations | None:
        config, objects = self.config, self.given.objects
        if config.demos is None:
            return None
        if DEMONSTRATIONS not in objects:
            objects[DEMONSTRATIONS] = load_demonstrations(config.demos, config.env, self.observations, self.actions)
        demonstrations: Demonstrations = objects[DEMONSTRATIONS]
        demonstrations.check_fit(self.observations, self.actions, config.env.preprocessing() if config.env else {})
        return demonstrations

    def demos_have_masks(self) -> bool:
        demonstrations = self.demonstrations()
        return demonstrations is not None and demonstrations.action_masks is not None

    def split(self) -> tuple[Selection, Selection]:
        """The demonstrations to learn from, and those that are held out."""
        demonstrations = self.demonstrations()
        assert demonstrations
        assert self.config.demos
        return Selection.of(demonstrations).split(self.config.demos.holdout or 0)

    def demo_pieces(self, masked: bool) -> Iterator[Episodes]:
        """Those to learn from, as the replay holds them, but with their rewards unclipped."""
        for piece in self.split()[0].pieces() if self.config.demos else ():
            episodes = piece.encoded(self.observations, self.actions, masked)
            if self.packing:
                self.packing.require_bytes(episodes.observations)
                episodes = replace(episodes, observations=self.packing.pack(episodes.observations))
            yield episodes
