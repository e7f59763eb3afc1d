"""Works out the replay that an agent's config asks for, and fills it with the demonstrations."""

from collections.abc import Iterator
from dataclasses import dataclass

from argmax.agents.plugs import DEMONSTRATIONS, Given
from argmax.agents.settings import AgentConfig
from argmax.agents.timetable import Timetable
from argmax.engine.devices import Device
from argmax.engine.random_streams import derive_seed
from argmax.envs.actions import ActionEncoding
from argmax.envs.observations import ObservationEncoding
from argmax.errors import ArgmaxError
from argmax.replay.demonstrations import Demonstrations
from argmax.replay.layout import Layout
from argmax.replay.making import make_sampler
from argmax.replay.minari_datasets import load_minari
from argmax.replay.replay import REWARD_CLIPS, Replay
from argmax.replay.ring import Step
from argmax.replay.sampler import Prioritization, Sampling
from argmax.replay.storage import with_room_for

BETA_STEPS = 1_000_000  # where no run's length is known


@dataclass(frozen=True)
class ReplaySetup:
    config: AgentConfig
    observations: ObservationEncoding
    actions: ActionEncoding
    given: Given

    def make(self, masked: bool, streams: int, device: Device) -> Replay:
        """For steps that come with action masks or without, from that many environments."""
        with device:
            layout = self.layout(masked, streams)
            sampler = make_sampler(layout, self.config.replay, self.sampling(), device, self.demo_steps(masked))
        return Replay(sampler, device, REWARD_CLIPS[self.config.agent.reward_clip])

    def layout_without_demos(self, masked: bool = False, streams: int = 1) -> Layout:
        return Layout(
            shape=self.observations.shape,
            dtype=self.observations.dtype,
            stack=self.observations.frames,
            mask_size=self.actions.count * masked,
            capacity=self.config.replay.capacity,
            streams=streams,
            frames_per_step=self.config.replay.frames_per_step,
        )

    def layout(self, masked: bool = False, streams: int = 1) -> Layout:
        layout = self.layout_without_demos(masked, streams)
        if self.config.demos is None:
            return layout
        layout = with_room_for(layout, self.demo_steps(masked))
        if not layout.demo_rows:
            raise ArgmaxError("the demonstrations hold no whole step: add final_observations, or longer episodes.")
        return layout

    def sampling(self) -> Sampling:
        agent, replay, demos = self.config.agent, self.config.replay, self.config.demos
        beta = Timetable.of(self.config).linear(replay.beta, replay.beta_end, replay.beta_steps or BETA_STEPS)
        priorities = Prioritization(replay.alpha, replay.bonus, replay.bonus + (demos.bonus if demos else 0), beta)
        return Sampling(
            batch_size=agent.batch_size,
            gamma=agent.gamma,
            horizons=(agent.n_step, 1) if agent.one_step_weight else (agent.n_step,),
            seed=derive_seed(self.config.seed, "replay"),
            demo_rows=None if demos is None or demos.share is None else round(demos.share * agent.batch_size),
            priorities=priorities if replay.prioritized else None,
        )

    def demonstrations(self) -> Demonstrations | None:
        config, objects = self.config, self.given.objects
        if config.demos is None:
            return None
        if DEMONSTRATIONS not in objects:
            path = config.demos.path
            is_minari = path.startswith("minari:")
            objects[DEMONSTRATIONS] = (
                load_minari(path.removeprefix("minari:")) if is_minari else Demonstrations.load(path)
            )
        demonstrations: Demonstrations = objects[DEMONSTRATIONS]
        demonstrations.check_fit(self.observations, self.actions, config.env.preprocessing() if config.env else {})
        return demonstrations

    def demo_steps(self, masked: bool) -> Iterator[Step]:
        clip = REWARD_CLIPS[self.config.agent.reward_clip]
        if demonstrations := self.demonstrations():
            for step in demonstrations.steps(self.observations, self.actions, masked):
                yield step._replace(reward=clip(step.reward))
