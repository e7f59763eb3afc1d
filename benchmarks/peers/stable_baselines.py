"""The Atari and CartPole rows in Stable-Baselines3, and in SBX, its JAX version."""

import time

from benchmarks import work


def atari(game: str, envs: int) -> float:
    """Steps a second of Stable-Baselines3's DQN in training on an Atari game."""
    import ale_py  # noqa: F401
    from stable_baselines3 import DQN
    from stable_baselines3.common.env_util import make_atari_env
    from stable_baselines3.common.vec_env import VecFrameStack

    model = DQN(
        "CnnPolicy",
        VecFrameStack(make_atari_env(f"{game}NoFrameskip-v4", envs, seed=0), 4),
        learning_rate=work.LEARNING_RATE,
        buffer_size=work.CAPACITY,
        learning_starts=work.LEARNING_STARTS,
        batch_size=work.BATCH,
        train_freq=max(work.TRAIN_EVERY // envs, 1),  # it counts joint steps
        gradient_steps=max(envs // work.TRAIN_EVERY, 1),
        target_update_interval=work.SYNC_EVERY,
        exploration_initial_eps=work.EPSILON,
        exploration_final_eps=work.EPSILON,
        device="cpu",
    )
    model.learn(work.WARM_STEPS)
    updates = model._n_updates  # noqa: SLF001 (it has no public count)
    started = time.perf_counter()
    model.learn(work.TIMED_STEPS, reset_num_timesteps=False)
    assert model._n_updates - updates == work.TIMED_STEPS // work.TRAIN_EVERY  # noqa: SLF001
    return work.TIMED_STEPS / (time.perf_counter() - started)


def cartpole() -> None:
    """Train Stable-Baselines3's DQN on CartPole. The caller times the whole process."""
    from stable_baselines3 import DQN

    DQN("MlpPolicy", "CartPole-v1", seed=0, device="cpu", **work.CARTPOLE).learn(work.CARTPOLE_STEPS)


def cartpole_in_jax() -> None:
    """Train SBX's DQN on CartPole. The caller times the whole process."""
    from sbx import DQN

    settings = {**work.CARTPOLE, "policy_kwargs": {"net_arch": [256, 256]}}
    DQN("MlpPolicy", "CartPole-v1", seed=0, **settings).learn(work.CARTPOLE_STEPS)
