"""How a replay lies in memory: a table with a row for each step, and frames that the rows point to."""

import functools
import math
import struct
from dataclasses import dataclass
from typing import Any

import numpy as np

from argmax.errors import ArgmaxError

SMALL_STORE = 2**26  # a frame store may take this many bytes to have room for the worst case


@dataclass(frozen=True)
class Layout:
    """The sizes and types of a replay's table, which has a row for each step, and of its frames.

    The first rows and frames are *pinned*: they hold steps that were given at the start, such as demonstrations, and
    are never evicted. The agent's own steps go round the rest.
    """

    shape: tuple[int, ...]  # of an observation
    dtype: np.dtype[Any]
    stack: int  # frames in an observation
    mask_size: int  # 0 without action masks
    capacity: int  # the rows for the agent's steps
    streams: int  # the environments that add steps
    frames_per_step: float = 1.02
    pinned_rows: int = 0
    pinned_frames: int = 0
    side_bytes: int = 0  # the size of all the side tables
    action_limit: int | None = None  # an action's numbers are whole, and below this. None for real numbers
    action_shape: tuple[int, ...] = ()  # of one action: () for a number, or (n,) for a vector
    action_dtype: np.dtype[Any] = np.dtype(np.int32)  # noqa: RUF009 (it is immutable). Or float32

    @functools.cached_property
    def row(self) -> np.dtype[Any]:
        """The structured NumPy type of one row of the replay's table, which describes one step."""
        fields = [
            ("frames_before", np.int64),  # how many frames the ring had taken before this step
            ("observation", np.int32, (self.stack,)),
            ("next_observation", np.int32, (self.stack,)),
            ("action", self.action_dtype, self.action_shape),
            ("reward", np.float32),
            ("continues", np.float32),  # 0 where the Bellman backup ends
            ("following", np.int32),  # the row of the episode's next step, or -1
            ("back", np.int32),  # how many rows earlier the step that this one follows was added, or 0
            ("mask", np.bool_, (self.mask_size,)),
            ("next_mask", np.bool_, (self.mask_size,)),
        ]
        return np.dtype(fields, align=True)

    @property
    def row_format(self) -> struct.Struct:
        """The fields of a table's row as a `struct` format, which writes one row in a fifth of NumPy's time."""
        action = f"{math.prod(self.action_shape)}{self.action_dtype.char}"
        return struct.Struct(f"=q{2 * self.stack}i{action}ffii{self.mask_size}s{self.mask_size}s")

    @functools.cached_property
    def frame_bytes(self) -> int:
        """The size of one frame, in bytes."""
        return math.prod(self.shape) * self.dtype.itemsize // self.stack

    @functools.cached_property
    def reach(self) -> int:
        """How many frames back a new step may point to share stored frames. Frames further back are stored again."""
        return 4 * (self.stack + 1) * self.streams

    @functools.cached_property
    def agent_frames(self) -> int:
        """How many frames there is room for among the agent's own steps, not counting the demonstrations'."""
        wanted = max(math.ceil(self.capacity * self.frames_per_step), SMALL_STORE // self.frame_bytes)
        return min(wanted, 2 * self.stack * self.capacity) + self.reach + 2 * self.stack

    @property
    def rows(self) -> int:
        """How many steps the table has room for: the demonstrations, which are never evicted, and the agent's own."""
        return self.pinned_rows + self.capacity

    @property
    def frames(self) -> int:
        """How many frames there is room for: those of the demonstrations, and those of the agent's own steps."""
        return self.pinned_frames + self.agent_frames

    @property
    def bytes(self) -> int:
        """The memory that the table of steps, the uncompressed frames and algorithms' extra arrays take together."""
        return self.rows * self.row.itemsize + self.frames * self.frame_bytes + self.side_bytes

    def check_addressable(self) -> None:
        """Refuse a replay with too many steps or frames for the table's 32-bit indices."""
        if max(self.rows, self.frames) >= 2**31:
            raise ArgmaxError(f"replay.capacity: {self.capacity:,} steps need more than the 2**31 frames that fit.")
