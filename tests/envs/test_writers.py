"""The quick ways to encode an observation or a mask give what the plain ones do, and refuse what they refuse."""

import contextlib

import numpy as np
import pytest
from gymnasium import spaces, wrappers
from gymnasium.utils.env_checker import data_equivalence
from gymnasium.vector.utils import batch_space, iterate

from argmax import ArgmaxError
from argmax.envs.encoding.actions import ActionEncoding
from argmax.envs.encoding.observations import ObservationEncoding
from argmax.envs.encoding.offsets import OffsetBox
from argmax.envs.encoding.writers import observation_writer
from argmax.envs.wrappers.keys_and_history import with_history
from tests.toys import Sampled

PIXELS = spaces.Box(0, 255, (5, 6, 3), np.uint8)
FAR = OffsetBox(spaces.Box(1e9, 1e9 + 1, (2,), np.float64), [1e9, 0])
CHOICES = spaces.MultiDiscrete([[2, 3], [4, 5]], start=[[-1, 0], [7, 0]])
SPACES = {
    "floats": spaces.Box(-1, 1, (3,)),
    "one number": spaces.Box(-1, 1, ()),
    "integers": spaces.Box(-9, 9, (2, 2), np.int64),
    "far numbers": FAR,
    "pixels": PIXELS,
    "stacked pixels": batch_space(PIXELS, 2),
    "booleans": spaces.Box(0, 1, (4, 4, 2), bool),
    "bits": spaces.MultiBinary(5),
    "a choice": spaces.Discrete(4, start=-2),
    "choices": CHOICES,
    "one part": spaces.Dict(only=PIXELS, action_mask=spaces.MultiBinary(2)),
    "parts": spaces.Dict(a=PIXELS, b=FAR, c=spaces.Tuple([spaces.Discrete(3), CHOICES]), d=spaces.MultiBinary(2)),
}


@pytest.mark.parametrize("space", SPACES.values(), ids=SPACES)
def test_an_observation_and_a_batch_are_written_as_they_are_encoded(space):
    encoding = ObservationEncoding(space)
    out = np.ones((3, *encoding.shape), encoding.dtype)
    batches = batch_space(space, 3)
    batches.seed(0)
    batch = batches.sample()
    assert observation_writer(encoding, out)(batch)
    np.testing.assert_array_equal(out, encoding.encode(batch))
    write = observation_writer(encoding, out[1])
    for observation in iterate(batches, batches.sample()):
        assert write(observation)
        np.testing.assert_array_equal(out[1], encoding.encode([observation])[0])
    np.testing.assert_array_equal(out[::2], encoding.encode(batch)[::2])


@pytest.mark.parametrize(
    ("space", "wrong"),
    [
        (SPACES["floats"], [np.zeros(1), 0.0, np.zeros((1, 3)), ["1", "2", "3"], np.zeros(3, complex), [1, [2], 3]]),
        (PIXELS, [np.full(PIXELS.shape, value) for value in (256, -1, 0.5)]),
        (SPACES["bits"], [np.full(5, 2, np.int8), np.full(5, -1, np.int8), np.full(5, 2, np.uint8), [0, 0, 0, 0, 2]]),
        (SPACES["a choice"], [2, -3, 0.5, "1", np.array([1]), None]),
        (CHOICES, [np.array([[1, 0], [7, 0]]), np.array([[0, 0], [6, 0]]), np.array([0, 0, 7, 0])]),
        (spaces.Tuple([spaces.Discrete(2)] * 2), [(0,), (0, 0, 0), (0, 2)]),
        (spaces.Dict(a=spaces.Discrete(2), b=spaces.Box(0, 1, ())), [{"a": 0}, (0, 0)]),
    ],
)
def test_no_writer_takes_what_the_encoding_refuses(space, wrong):
    encoding = ObservationEncoding(space)
    for observation in wrong:
        with pytest.raises(ArgmaxError):
            encoding.encode([observation])
        assert not observation_writer(encoding, np.zeros(encoding.shape, encoding.dtype))(observation)


@pytest.mark.parametrize("batch", [np.array([0, 2]), np.array([0, -3]), np.array([0]), np.array([0, 0.5])])
def test_no_writer_takes_a_wrong_batch_of_choices(batch):
    assert not observation_writer(ObservationEncoding(SPACES["a choice"]), np.zeros((2, 4), np.float32))(batch)


def any_mask(random, count):
    """A mask in one of the forms that environments give, which may be doubtful or wrong."""
    numbers = random.integers(0, random.choice([2, count + 2]), random.choice([count, random.integers(count + 1)]))
    numbers = numbers.astype(random.choice([bool, np.int8, np.int64, np.float32]))
    return [numbers, numbers.tolist(), list(numbers), set(numbers.tolist())][random.integers(4)]


@pytest.mark.parametrize("space", [spaces.Discrete(2), spaces.Discrete(3), spaces.Discrete(3, start=1)], ids=str)
def test_masks_are_written_as_they_are_read_whatever_came_before(space):
    random = np.random.default_rng(0)
    written = 0
    for _ in range(150):
        plain = ActionEncoding(space)
        quick = ActionEncoding(space)
        out = np.zeros(space.n, bool)
        for mask in [any_mask(random, space.n) for _ in range(4)]:
            if quick.mask_writer(out)(mask):
                written += 1
                assert out.tobytes() == plain.encode_masks([mask]).tobytes(), mask
                continue
            for encoding in plain, quick:
                with contextlib.suppress(ArgmaxError):
                    encoding.encode_masks([mask])
    assert written > 100


@pytest.mark.parametrize("space", [spaces.Discrete(3), spaces.Discrete(3, start=5), CHOICES], ids=str)
def test_a_batch_of_actions_is_decoded_as_each_one_is(space):
    encoding = ActionEncoding(space)
    actions = np.arange(encoding.count, dtype=np.int32)[::-1]
    expected = [encoding.decode(action) for action in actions]
    assert data_equivalence(encoding.decode_each(actions), expected, exact=True)
    assert data_equivalence(encoding.decode_batch(actions), np.array(expected), exact=True)


@pytest.mark.parametrize("name", ["floats", "a choice", "parts"])
def test_a_history_is_the_stack_that_gymnasium_makes(name):
    def seen(wrap):
        env = wrap(Sampled(SPACES[name]), 3)
        env.unwrapped.observation_space.seed(0)
        return [env.reset(seed=0)[0] if time % 5 == 0 else env.step(0)[0] for time in range(8)]

    assert data_equivalence(seen(with_history), seen(wrappers.FrameStackObservation), exact=True)
