"""Overlays for a video's frames: bars of the Q-values, and a saliency map of where the network looks."""

from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw

from argmax.agents.acting.policy import Policy
from argmax.engine.arrays import to_numpy
from argmax.engine.chainer_loader import F, chainer
from argmax.envs.encoding.parts import Part
from argmax.networks.layers.dict_torsos import extract_input
from argmax.storage.scores import score_text

PANEL_HEIGHT = 96  # the pixels below the picture that the bars take


def saliency_map(
    policy: Policy, observation: np.ndarray, action: int | list[int], part: Part, states: np.ndarray | None = None
) -> np.ndarray:
    """The size of the gradient of an action's Q-value with respect to each pixel (Simonyan et al., 2014).

    `action` is its column of Q-values, or the columns of a factored action's choices.
    `observation` is one encoded observation, and `part` is the image within it. `states` is the recurrent state before
    it, as a batch of one, or None if the network has none. The result is (y, x), summed over the channels.
    """
    xp = policy.device.xp
    with policy.eager_mode(with_gradients=True):
        image = chainer.Variable(
            xp.asarray(observation[None].astype(np.float32) * np.float32(policy.observations.scale))
        )
        output, _ = policy.forward(image, None if states is None else chainer.Variable(xp.asarray(states)))
        (gradient,) = chainer.grad([F.mean(policy.q_of(output)[0, np.ravel(action).tolist()])], [image])
        return np.asarray(np.abs(to_numpy(extract_input(gradient, part).array[0])).sum(axis=0))


def with_saliency(picture: Image.Image, saliency: np.ndarray) -> Image.Image:
    """A copy of `picture` that is tinted cyan where the saliency map is strong."""
    strength = (saliency / max(saliency.max(), 1e-30)) ** 2  # squared, so that the faint haze everywhere fades
    mask = Image.fromarray((strength * 230).astype(np.uint8)).resize(picture.size, Image.Resampling.BICUBIC)
    return Image.composite(Image.new("RGB", picture.size, "cyan"), picture, mask)


def with_bars(picture: Image.Image, q: np.ndarray, action: int | list[int], names: Sequence[str]) -> Image.Image:
    """A copy of `picture` with a bar for each action's Q-value below it, and the chosen `action`'s columns highlighted.

    The bars span this step's range of Q-values, which is often a small part of their size.
    """
    canvas = Image.new("RGB", (picture.width, picture.height + PANEL_HEIGHT), "#202020")
    canvas.paste(picture)
    draw = ImageDraw.Draw(canvas)
    width = picture.width / len(q)
    floor = canvas.height - 16
    for index, share in enumerate(0.08 + 0.92 * (q - q.min()) / max(np.ptp(q), 1e-9)):
        left = index * width
        top = floor - share * (PANEL_HEIGHT - 34)
        draw.rectangle(
            (left + 0.15 * width, top, left + 0.85 * width, floor),
            "#e69f00" if index in np.ravel(action) else "#56b4e9",
        )
        for text, y in ((score_text(float(q[index])), top - 8), (names[index], floor + 8)):
            if draw.textlength(text) < width:
                draw.text((left + width / 2, y), text, "white", anchor="mm")
    return canvas
