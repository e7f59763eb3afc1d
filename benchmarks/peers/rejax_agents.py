"""DQN and PQN in Rejax, which compiles gymnax's CartPole and the whole run into one program.

They do the work of `whole_runs.py`, with these differences. Rejax clips each element of the gradient, and not its
norm. Its PQN has Adam where `pqn.yaml` has RAdam. It logs nothing, and stores no checkpoint.
"""

import time

import jax
import optax
import rejax
from rejax.buffers import ReplayBuffer
from rejax.evaluate import evaluate

from benchmarks import small_work


def dqn(steps: int, score: bool = False) -> float:
    """Steps a second of Double DQN with a small network, or with `score` the return that it ends with."""
    ReplayBuffer.sample = _sample_with_replacement
    algorithm = rejax.DQN.create(
        env="CartPole-v1",
        agent_kwargs={"activation": "relu"},
        ddqn=True,
        num_envs=small_work.ENVS,
        num_epochs=1,  # updates for each step of all the environments
        gamma=small_work.GAMMA,
        batch_size=small_work.BATCH,
        fill_buffer=small_work.LEARNING_STARTS,
        buffer_size=small_work.CAPACITY,
        target_update_freq=small_work.SYNC_EVERY,
        polyak=0.0,  # a sync is a copy
        learning_rate=small_work.LEARNING_RATE,
        max_grad_norm=small_work.MAX_GRAD_NORM,
        eps_end=small_work.EPSILON,
        exploration_fraction=small_work.EXPLORATION,
    )
    updates = (steps - small_work.LEARNING_STARTS) // small_work.ENVS - 1  # it starts one joint step later
    return _run(algorithm, small_work.HIDDEN, steps, updates, score)


def pqn(steps: int, envs: int = small_work.ENVS, score: bool = False) -> float:
    """Steps a second of PQN with the sizes of `pqn.yaml`, or with `score` the return that it ends with."""
    updates = steps // small_work.PQN_ROLLOUT * small_work.PQN_EPOCHS * small_work.PQN_MINIBATCHES
    algorithm = rejax.PQN.create(  # its network has layer normalization before each ReLU
        env="CartPole-v1",
        num_envs=envs,
        num_steps=small_work.PQN_ROLLOUT // envs,
        num_epochs=small_work.PQN_EPOCHS,
        num_minibatches=small_work.PQN_MINIBATCHES,
        gamma=small_work.GAMMA,
        td_lambda=small_work.PQN_TRACE_DECAY,
        learning_rate=optax.linear_schedule(small_work.PQN_LEARNING_RATE, 0.0, updates),
        max_grad_norm=small_work.MAX_GRAD_NORM,
        eps_end=small_work.EPSILON,
        exploration_fraction=small_work.PQN_EXPLORATION,
    )
    return _run(algorithm, small_work.PQN_HIDDEN, steps, updates, score)


def _sample_with_replacement(buffer: ReplayBuffer, count: int, key: jax.Array):
    """A batch of random rows, as Argmax draws it. Rejax's own sampler ranks the whole buffer at each update."""
    rows = jax.random.randint(key, (count,), 0, buffer.num_entries)
    return jax.tree.map(lambda column: column[rows], buffer.data)


def _run(algorithm: rejax.Algorithm, hidden: tuple[int, ...], steps: int, updates: int, score: bool) -> float:
    """Compile a run with no evaluation, and time it alone. It must make `updates` updates."""
    algorithm = algorithm.replace(
        agent=algorithm.agent.clone(hidden_layer_sizes=hidden),  # `create` always makes 64-64
        total_timesteps=steps,
        eval_freq=steps,
        eval_callback=lambda *_: (),
        skip_initial_evaluation=True,
    )

    def train(key: jax.Array):
        state, _ = algorithm.train(key)
        return state.q_ts.params, state.q_ts.step, state.global_step

    key = jax.random.PRNGKey(0)
    compiled = jax.jit(train).lower(key).compile()
    started = time.perf_counter()
    weights, updates_made, steps_taken = jax.block_until_ready(compiled(key))
    seconds = time.perf_counter() - started
    assert (steps_taken, updates_made) == (steps, updates), (steps_taken, updates_made)
    if not score:
        return steps / seconds

    def act(observation: jax.Array, _: jax.Array) -> jax.Array:
        return algorithm.agent.apply(weights, observation[None])[0].argmax()

    _, returns = evaluate(act, key, algorithm.env, algorithm.env_params, small_work.SCORED_EPISODES)
    return float(returns.mean())
