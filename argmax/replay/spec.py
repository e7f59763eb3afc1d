"""`ReplaySpec`: all that must be decided before a replay can be made."""

import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from argmax.engine.devices import Device
from argmax.replay.codec import ObservationCodec
from argmax.replay.hindsight.sampler import HindsightSampler
from argmax.replay.placement import make_sampler
from argmax.replay.replay import Replay
from argmax.replay.rewards import RewardClipper
from argmax.replay.sampling.columns import ColumnGroup
from argmax.replay.sampling.sampler import Sampling
from argmax.replay.settings import ReplaySettings
from argmax.replay.storage.episodes import Episodes
from argmax.replay.storage.layout import Layout
from argmax.replay.storage.side_tables import bytes_of


@dataclass(frozen=True)
class ReplaySpec:
    """Describes a replay. Each extension of an agent may change it before the replay is made.

    Attributes:
        layout: The sizes of the table and the frames, with room for the episodes of `pinned`.
        sampling: How batches are sampled, and which arrays they have.
        codec: The form in which observations are stored.
        pinned: Gives the episodes that the replay starts with and never evicts, such as demonstrations. They are in
            the codec's form, with their rewards unclipped.
    """

    layout: Layout
    sampling: Sampling
    codec: ObservationCodec
    pinned: Callable[[], Iterator[Episodes]] = lambda: iter(())

    @property
    def whole_layout(self) -> Layout:
        """The replay's layout with `side_bytes` filled in: the size of the extra arrays that its sampling stores."""
        return replace(self.layout, side_bytes=bytes_of(self.sampling.side_tables(self.layout)))

    def with_columns(self, group: ColumnGroup) -> "ReplaySpec":
        """A copy of this spec, whose batches also have the arrays that `group` adds."""
        return self.with_sampling(groups=(*self.sampling.groups, group))

    def with_sampling(self, **changes: Any) -> "ReplaySpec":
        """A copy of this spec, with other values for the named fields of its `Sampling`."""
        return replace(self, sampling=replace(self.sampling, **changes))

    def make(self, settings: ReplaySettings, reward_clip: str, device: Device) -> Replay:
        """Make the replay, on the device or on the host, wherever `settings` allow and it fits.

        `reward_clip` is "none", "sign", "clip" or "log", and applies to the episodes that the replay starts with, such
        as demonstrations, too. Raises `NoRoomError` if the replay fits nowhere.
        """
        rewards = RewardClipper(reward_clip)
        pinned = (replace(piece, rewards=np.array(rewards.clip(piece.rewards))) for piece in self.pinned())
        on_host = None
        if settings.hindsight:
            on_host = functools.partial(
                HindsightSampler,
                sampling=self.sampling,
                device=device,
                settings=settings.hindsight,
                codec=self.codec,
                rewards=rewards,
            )
        with device:
            sampler = make_sampler(self.whole_layout, settings, self.sampling, device, pinned, on_host)
        return Replay(sampler, device, rewards, self.codec, self.sampling.priorities)
