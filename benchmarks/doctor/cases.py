"""The runs on which the doctor is tried. Those marked `HELD_OUT` had no part in choosing its thresholds."""

from typing import NamedTuple

TUNING = "tuning"
HELD_OUT = "held out"
FAULTS = "benchmarks.doctor.faults"
GRID = "benchmarks.cheap_tasks:GridWorld"

QUICK_ACROBOT = {  # learns within the 30,000 steps, so that a run which does not is failing from its fault alone
    "network.hidden": [128, 128],
    "agent.gamma": 0.98,
    "agent.n_step": 2,
    "agent.batch_size": 64,
    "agent.target_sync_every": 250,
    "optimizer.lr": 1e-3,
    "exploration.end": 0.05,
    "steps": 30_000,
}
TASKS = {
    "cartpole": ("cartpole.yaml", {"steps": 30_000, "eval": {"every": 3000, "episodes": 10, "num_envs": 10}}),
    "acrobot": ("acrobot.yaml", QUICK_ACROBOT | {"eval": {"every": 5000, "episodes": 4, "num_envs": 4}}),
    "grid": ("vectors.yaml", {"env.id": GRID, "steps": 20_000, "eval.every": 2000, "exploration.decay_steps": 5000}),
}


class Case(NamedTuple):
    """One run. `cause` is the finding that should come first, or None for a sound run."""

    name: str
    config: str
    keys: dict
    cause: str | None
    part: str


def broken(task, cause, part, keys):
    config, shortened = TASKS[task]
    return Case(f"{task}-{cause}", config, shortened | keys, cause, part)


def sound(config, seed, part, env=None):
    name = config.removesuffix(".yaml") + (f"-{env.rpartition(':')[2]}" if env else "")
    return Case(f"{name}-{seed}", config, {"seed": seed} | ({"env.id": env} if env else {}), None, part)


def rate(lr):
    return {"optimizer.lr": lr, "optimizer.lr_end": lr}


def wrapped(name, in_evaluation=True, **kwargs):
    keys = {"env.wrappers": [{"name": f"{FAULTS}:{name}", "kwargs": kwargs}]}
    return keys if in_evaluation else keys | {"eval.env.wrappers": []}


def hook(name, every):
    return {"agent.hooks": {"fault": {"name": f"{FAULTS}:{name}", "every_updates": every}}}


NO_LAG = {"agent.name": "dqn", "agent.target_sync_every": 1, "agent.n_step": 1, "agent.train_every": 1}
GROWING = {"agent.target": f"{FAULTS}:growing_target", "agent.target_sync_every": 20, "network.layer_norm": False}

BROKEN = [
    broken("cartpole", "divergence", TUNING, NO_LAG | {"agent.loss": "huber", "steps": 12_000} | rate(3e-3)),
    broken("acrobot", "divergence", HELD_OUT, GROWING),
    broken("grid", "divergence", TUNING, GROWING),
    broken("cartpole", "rate_too_high", TUNING, rate(1.0)),
    broken("acrobot", "rate_too_high", TUNING, rate(0.1)),
    broken("grid", "rate_too_high", HELD_OUT, rate(0.5)),
    broken("cartpole", "rate_too_low", HELD_OUT, rate(1e-7)),
    broken("acrobot", "rate_too_low", TUNING, rate(1e-6)),
    broken("grid", "rate_too_low", TUNING, rate(1e-8)),
    broken("cartpole", "dead_network", TUNING, hook("silence_last_layer", 200)),
    broken("acrobot", "dead_network", HELD_OUT, hook("silence_first_layer", 500)),
    broken("grid", "dead_network", TUNING, {"optimizer.l2": 10}),
    broken("cartpole", "no_reward", TUNING, wrapped("NoRewards")),
    broken("acrobot", "no_reward", TUNING, {"env.kwargs.max_episode_steps": 20}),
    broken("grid", "no_reward", HELD_OUT, {"env.id": f"{FAULTS}:FarGoal"}),
    broken("cartpole", "one_action", HELD_OUT, wrapped("StuckSensor")),
    broken("acrobot", "one_action", TUNING, wrapped("PaidForOneAction", in_evaluation=False)),
    broken("cartpole", "no_better_than_random", TUNING, wrapped("NoiseForObservations")),
    broken("acrobot", "no_better_than_random", TUNING, wrapped("IgnoredActions")),
    broken("grid", "no_better_than_random", HELD_OUT, wrapped("IgnoredActions")),
    broken("cartpole", "collapse", TUNING, wrapped("RewardsTurn", in_evaluation=False, after=4000)),
    broken("grid", "collapse", HELD_OUT, wrapped("RewardsTurn", in_evaluation=False, after=3000)),
    broken("cartpole", "still_improving", TUNING, {"steps": 5000, "eval.every": 1000, "log.every": 250}),
    broken("acrobot", "still_improving", TUNING, {"steps": 14_000, "eval.every": 2000}),
]

SOUND = [
    sound("cartpole.yaml", 7101, TUNING),
    sound("cartpole.yaml", 7102, TUNING),
    sound("cartpole.yaml", 7103, HELD_OUT),
    sound("dqn.yaml", 7104, TUNING),
    sound("dqn.yaml", 7105, HELD_OUT),
    sound("double_dqn.yaml", 7106, TUNING),
    sound("double_dqn.yaml", 7107, HELD_OUT),
    sound("munchausen.yaml", 7108, TUNING),
    sound("c51.yaml", 7109, TUNING),
    sound("qr_dqn.yaml", 7110, HELD_OUT),
    sound("bootstrapped.yaml", 7111, TUNING),
    sound("pqn.yaml", 7112, TUNING),
    sound("mountaincar.yaml", 7113, TUNING),
    sound("mountaincar.yaml", 7114, HELD_OUT),
    sound("acrobot.yaml", 7115, TUNING),
    sound("munchausen.yaml", 7116, HELD_OUT),
    sound("vectors.yaml", 7117, TUNING, GRID),
    sound("vectors.yaml", 7118, HELD_OUT, "benchmarks.cheap_tasks:Shop"),
    sound("control.yaml", 7119, TUNING, "Pendulum-v1"),
    sound("dqn.yaml", 7120, TUNING),
]
