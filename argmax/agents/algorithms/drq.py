"""DrQ's augmentation (Kostrikov et al., 2020): each image that an update sees is moved, and made lighter or darker."""

from collections.abc import Sequence
from dataclasses import dataclass

from argmax.agents.algorithms.extension import Extension
from argmax.agents.learning.nets import Nets
from argmax.agents.learning.objective import Objective
from argmax.agents.settings.config import AgentConfig
from argmax.engine.chainer_loader import F, Variable
from argmax.engine.frontend.functions import Shift
from argmax.envs.encoding.parts import Part, has_image, parts_of
from argmax.errors import ArgmaxError
from argmax.networks.layers.dict_torsos import extract_part


@dataclass(frozen=True)
class ShiftAndIntensity:
    """DrQ's augmentation: a random shift and change of brightness for each image in a batch of observations.

    Each image among an observation's `parts` is changed independently, and the other parts are left alone. The
    largest shift grows from 0 to `shift` over `ramp_steps` environment steps, a whole pixel at a time.
    """

    parts: Sequence[Part]
    shift: int
    intensity: float
    ramp_steps: int = 0

    def __call__(self, nets: Nets, observations: Variable) -> Variable:
        if observations.ndim > 2:
            return self._augmented(nets, observations, rows_axis=2)
        pieces = []
        for part in self.parts:
            piece = extract_part(observations, part)
            if part.is_image:
                piece = self._augmented(nets, piece, rows_axis=piece.ndim - (3 if part.channels_last else 2))
            pieces.append(F.reshape(piece, (len(piece), -1)))
        return F.concat(pieces)

    def _augmented(self, nets: Nets, images: Variable, rows_axis: int) -> Variable:
        rows, columns = images.shape[rows_axis : rows_axis + 2]
        if self.shift >= max(rows, columns):
            raise ArgmaxError(
                f"agent.random_shift is {self.shift} pixels, which would move an image of {rows}×{columns} out of "
                "sight. Lower it, or set it to 0."
            )
        if self.shift:
            top, left = (self._corners(nets, len(images)) for _ in range(2))
            images = Shift(self.shift, rows_axis).of(images, top, left)
        if self.intensity:
            draws = nets.normal((len(images), *[1] * (images.ndim - 1)))
            images = images * (1 + self.intensity * F.clip(draws, -2.0, 2.0))
        return images

    def _corners(self, nets: Nets, count: int) -> Variable:
        """Where `count` images begin on one axis, in images that are padded by `shift` pixels on each side."""
        if not self.ramp_steps:
            return F.floor(nets.uniform(count) * (2 * self.shift + 1))
        largest = F.floor(nets.schedule(0, self.shift, self.ramp_steps))
        return F.floor(nets.uniform(count) * (2 * largest + 1)) + (self.shift - largest)


class ImageAugmentation(Extension):
    """The extension for `agent.random_shift` and `agent.random_intensity`, which augment any images in a batch."""

    @staticmethod
    def is_on(config: AgentConfig) -> bool:
        return bool(config.agent.random_shift or config.agent.random_intensity)

    def extend_objective(self, objective: Objective) -> None:
        if has_image(self.policy.observations):
            settings = self.settings
            parts = parts_of(self.policy.observations)
            augment = ShiftAndIntensity(
                parts, settings.random_shift, settings.random_intensity, settings.shift_ramp_steps
            )
            objective.augmentations.append(augment)
