"""The work that every contender does in a whole run with a small network.

It is apart from `work.py` because `--against` takes that module from the other checkout, which may be older.
"""

ENVS = 4
GAMMA = 0.99
EPSILON = 0.05  # once it has fallen
MAX_GRAD_NORM = 10.0
SCORED_EPISODES = 20

# Double DQN with a small network, and an update for each step of all the environments.
HIDDEN = (64, 64)
BATCH = 64
LEARNING_STARTS = 1000
SYNC_EVERY = 500
CAPACITY = 50_000
LEARNING_RATE = 1e-3
EXPLORATION = 0.2  # the share of the run over which epsilon falls

# PQN, as in `pqn.yaml`.
PQN_HIDDEN = (120, 84)
PQN_ROLLOUT = 512  # steps of all the environments together
PQN_EPOCHS = 4
PQN_MINIBATCHES = 4
PQN_TRACE_DECAY = 0.65
PQN_LEARNING_RATE = 2.5e-4
PQN_EXPLORATION = 0.5
