"""Writes environments' observations, and the action masks that come with them, into `StepArrays`."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from argmax.envs.encoding.actions import ActionEncoding
from argmax.envs.encoding.observations import MASK, ObservationEncoding
from argmax.envs.encoding.writers import Writer, observation_writer
from argmax.envs.step_arrays import StepArrays
from argmax.envs.wrappers.adapter import copied
from argmax.errors import ArgmaxError


class ObservationWriter:
    """Encodes observations into `observations`, and their masks into `masks`. Both are among the `arrays`.

    A mask that is a part of the observation goes before one that is given beside it. Where there is neither, every
    action is legal.

    Args:
        masked: Whether masks are obeyed. If not, they are not read.

    Attributes:
        finds_masks: Whether the observations themselves may hold masks that are obeyed.
    """

    def __init__(
        self,
        arrays: StepArrays,
        observations: np.ndarray,
        masks: np.ndarray,
        encodings: tuple[ObservationEncoding, ActionEncoding],
        masked: bool,
    ) -> None:
        self._arrays = arrays
        self._observations = observations
        self._masks = masks
        self._encoding, self._actions = encodings
        self._masked = masked
        self.finds_masks = masked and self._encoding.may_hold_masks

    @functools.cached_property
    def row_writers(self) -> list[Writer]:
        """For each environment, a writer of the usual forms of observation. The others are for `write_unusual`."""
        return [observation_writer(self._encoding, row) for row in self._observations]

    def write_row(self, row: int, observation: Any, mask: Any) -> None:
        """Write one environment's observation and mask. `mask` is the one that came beside it, or None."""
        if not self.row_writers[row](observation):
            self.write_unusual(row, observation)
        self.write_mask(row, observation, mask)

    def write_unusual(self, row: int, observation: Any) -> None:
        """Write one environment's observation in whatever form it has, or refuse it."""
        self._observations[row] = self._encoding.encode([copied(observation)])[0]

    def write_mask(self, row: int, observation: Any, mask: Any) -> None:
        """Write one environment's mask. `mask` is the one that came beside `observation`, or None."""
        if self.finds_masks and type(observation) is dict and MASK in observation:
            mask = observation[MASK]
        elif self.finds_masks and (found := self._encoding.masks([observation])) is not None:
            mask = found[0]
        elif mask is None or not self._masked:
            if self._arrays.has_masks:
                self._masks[row] = True
            return
        self._arrays.has_masks = True
        if not self._mask_writers[row](mask):
            self._masks[row] = self._actions.encode_masks([copied(mask)])[0]

    def write_batch(self, batch: Any, masks: Any = None, rows: Sequence[int] | np.ndarray | None = None) -> None:
        """Write the observations and masks of the environments at `rows`, or by default of all.

        Args:
            batch: A list of observations, or a vector environment's batch.
            masks: The masks that came beside them: an array, a list with None where one is missing, or None.
        """
        encoding = self._encoding
        settles_offsets = encoding.lacks_offsets and encoding.fits_next_batch
        if rows is not None or settles_offsets or not self._batch_writer(batch):
            self._put(self._observations, rows, encoding.encode(batch), "observations")
        if self.finds_masks and (found := encoding.masks(batch)) is not None:
            masks = found
        elif masks is None or not self._masked:
            if self._arrays.has_masks:
                self._masks[slice(None) if rows is None else rows] = True
            return
        elif isinstance(masks, list):
            all_legal = np.ones(self._actions.count, bool)
            masks = [all_legal if mask is None else mask for mask in masks]
        self._arrays.has_masks = True
        self._put(self._masks, rows, self._actions.encode_masks(masks), "action masks")

    @functools.cached_property
    def _batch_writer(self) -> Writer:
        return observation_writer(self._encoding, self._observations)

    @functools.cached_property
    def _mask_writers(self) -> list[Writer]:
        return [self._actions.mask_writer(row) for row in self._masks]

    @staticmethod
    def _put(array: np.ndarray, rows: Sequence[int] | np.ndarray | None, values: np.ndarray, what: str) -> None:
        count = len(array if rows is None else rows)
        if len(values) != count:
            raise ArgmaxError(f"{count} environments should give {count} {what}, not {len(values)}.")
        array[slice(None) if rows is None else rows] = values
