"""The work that every contender does, and how each is timed."""

import statistics
import time
from collections.abc import Callable

# Atari: DQN on the Nature CNN with Adam, timed once learning has started and settled.
BATCH = 32
TRAIN_EVERY = 4
LEARNING_RATE = 1e-4
EPSILON = 0.05
SYNC_EVERY = 1000
CAPACITY = 10_000
LEARNING_STARTS = 1600
WARM_STEPS = 1760
TIMED_STEPS = 1600
ACTIONS = 6
ATOMS = 51
FUTURE_STEPS = 5  # that the SPR loss predicts

# Recurrent agents. Their batch of sequences has as many steps as the others' batch.
SEQUENCES = 4
SEQUENCE_LENGTH = 8
BURN_IN = 4
N_STEP = 5
MEMORY = 64  # units in the LSTM

# An ensemble.
MEMBERS = 10
MEMBERS_WIDTH = 64
PRIOR_SCALE = 3.0

# A hook that multiplies the weights by SHRINK after every HOOK_EVERY updates.
HOOK_EVERY = 32
SHRINK = 0.99

# CartPole, with the settings of Stable-Baselines3's zoo, under its names.
CARTPOLE_STEPS = 50_000
CARTPOLE = {
    "learning_rate": 2.3e-3,
    "batch_size": 64,
    "buffer_size": 100_000,
    "learning_starts": 1000,
    "gamma": 0.99,
    "target_update_interval": 10,
    "train_freq": 256,
    "gradient_steps": 128,
    "exploration_fraction": 0.16,
    "exploration_final_eps": 0.04,
    "policy_kwargs": {"net_arch": [256, 256]},
}


def median_milliseconds(call: Callable[[], object], seconds: float = 2.0, warm_up: int = 5) -> float:
    """The median time of `call`, which is repeated for `seconds` after `warm_up` calls that are not timed."""
    for _ in range(warm_up):
        call()
    times = []
    deadline = time.perf_counter() + seconds
    while (started := time.perf_counter()) < deadline:
        call()
        times.append(time.perf_counter() - started)
    return 1000 * statistics.median(times)
