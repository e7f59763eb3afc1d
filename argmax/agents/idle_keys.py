"""Warns of each key that a user has set and that cannot take effect.

`RULES` is the one place that knows which keys depend on which. A test changes every key of the schema, and requires
that the run either differs or warns.
"""

import logging
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from argmax.agents.cycles import Cycles
from argmax.agents.settings.config import BUILT_IN_LOSSES, AgentConfig
from argmax.agents.settings.presets import PRESETS
from argmax.engine.optimizers.settings import OWN_KEYS
from argmax.envs.registry import atari_game
from argmax.envs.settings import PROTOCOLS
from argmax.networks.layers.torsos import TAKE_NORMS
from argmax.networks.settings import SINGLE_VALUE_HEADS
from argmax.replay.settings import PARQUET_SUFFIXES
from argmax.settings.base import Settings, plug_name

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class RunFacts:
    """What a config does not say of its run. With the defaults, no key is idle on their account."""

    is_on_cpu: bool = False
    has_other_count: bool = False  # of environments than `env.num_envs`
    has_small_frames: bool = False
    has_no_image: bool = False
    has_one_part: bool = False  # in its observations


@dataclass(frozen=True)
class Rule:
    keys: str  # separated by spaces
    applies: Callable[[Any, RunFacts], object]  # asked only if one of the keys is set
    reason: str


def _is_atari(config: Any) -> bool:
    return atari_game(config.env.id) is not None


def _overrules_protocol(config: Any, _: RunFacts) -> bool:
    atari = config.env.atari
    return all(getattr(atari, key) != value for key, value in PROTOCOLS[atari.protocol].items())


def _ignores_error_clip(config: Any, _: RunFacts) -> bool:
    if config.network.head in ("quantile", "implicit"):  # whose own loss also sets the priorities
        return config.agent.loss != "huber" and not config.replay.prioritized
    return bool(config.network.head not in SINGLE_VALUE_HEADS or config.agent.loss != "huber")


def _takes_norms(config: Any) -> bool:
    """`auto` is left only where the observations are not yet known, or have images among their parts."""
    return config.network.torso in (*TAKE_NORMS, "auto")


def _has_no_env(config: Any) -> bool:
    """Of a run. An agent by itself may be given an environment later."""
    return config.env is None and hasattr(config, "steps") and config.demos is not None


def _pretrains(config: Any) -> bool:
    return bool(config.demos and config.demos.pretrain_updates)


def _evaluates(config: Any) -> bool:
    return bool(config.eval.episodes or (config.demos and config.demos.holdout))


def _has_own_explorer(config: Any) -> bool:
    return ":" in config.exploration.name


def _never_explores(config: Any, _: RunFacts) -> bool:
    return not (config.exploration.start or config.exploration.end or getattr(config, "distributed", None))


def _never_starts(exploration: Any) -> bool:
    return not (exploration.decay_steps or exploration.hold_steps)


def _can_read_future(config: Any) -> bool:
    agent = config.agent
    has_own_loss = any(loss.name for loss in agent.losses.values())
    return bool(agent.spr_weight or has_own_loss or agent.target or config.replay.priority)


def _is_target_always_online(config: Any) -> bool:
    return bool(config.agent.syncs_in_update and config.agent.target_tau == 1 and not config.network.noisy)


def _anneals_nothing(config: Any) -> bool:
    return config.agent.anneal.n_step is None and config.agent.anneal.gamma is None


def _optimizer_rule(key: str) -> Rule:
    names = [name for name, keys in OWN_KEYS.items() if key in keys]
    return Rule(f"optimizer.{key}", lambda c, _: c.optimizer.name not in names, f"it is for {' and '.join(names)}")


_DECAY = "exploration.decay_steps exploration.hold_steps exploration.curve"
_SCHEDULE = f"exploration.start exploration.end {_DECAY}"
_WEIGHTS = "replay.beta replay.beta_end replay.beta_steps"
_ENSEMBLE = "network.members network.prior_scale network.member_share"
_MARGIN = "agent.margin.kind agent.margin.size agent.margin.temperature"
_BY_STEPS = (
    "agent.learning_starts optimizer.lr_end optimizer.decay_steps optimizer.curve replay.capacity "
    f"replay.beta_end demos.share eval.every log.every log.info_keys exploration.name {_SCHEDULE}"
)
_OF_SEQUENCES = "agent.sequence_length agent.burn_in replay.sequence_stride replay.stored_states replay.peak_share"
OF_A_REPLAY = (
    "agent.double agent.n_step agent.one_step_weight agent.munchausen agent.batch_size agent.burn_in "
    "agent.learning_starts agent.train_every agent.updates_per_train agent.target_sync_every agent.target_tau "
    "agent.anneal.n_step agent.act_with_target "
    "replay.capacity replay.frames_per_step replay.prioritized replay.priority replay.alpha replay.bonus "
    f"{_WEIGHTS} replay.sequence_stride replay.stored_states replay.peak_share"
)
_OF_EPISODES = "eval.episodes eval.epsilon eval.max_steps eval.num_envs eval.stop_at"

RULES = [
    Rule(_BY_STEPS, lambda c, _: _has_no_env(c), "the run has no environment, and so takes no steps"),
    Rule(
        "agent.target_sync_every",
        lambda c, _: _has_no_env(c) and not c.agent.syncs_in_update,
        "the run has no environment, and so takes no steps",
    ),
    Rule(_OF_EPISODES, lambda c, _: _has_no_env(c) and c.eval.episodes, "the run has no environment to play in"),
    Rule(OF_A_REPLAY, lambda c, _: c.agent.rollout, "agent.rollout takes the place of a replay and a target network"),
    Rule("init_layers", lambda c, _: not c.init_from, "init_from is not set"),
    Rule("tf32", lambda c, run: run.is_on_cpu, "the run is on the CPU"),
    Rule("precision", lambda c, _: c.precision == "bf16" and c.engine == "eager", "engine is eager"),
    Rule("replay.device", lambda c, run: run.is_on_cpu and c.replay.device == "gpu", "the run is on the CPU"),
    Rule(
        "replay.frames_per_step", lambda c, run: run.has_small_frames, "the replay has room for all its frames anyway"
    ),
    Rule("env.num_envs", lambda c, run: run.has_other_count, "the factory makes a vector environment of another size"),
    Rule("env.atari", lambda c, _: not _is_atari(c), "the environment is not an Atari game"),
    Rule("env.atari.protocol", _overrules_protocol, "each of the keys that it would set is set itself"),
    Rule("env.subprocess", lambda c, _: _is_atari(c), "Atari games run in threads of their own"),
    Rule("env.action_mask", lambda c, _: _is_atari(c) and not c.env.wrappers, "Atari games have no masks"),
    Rule("network.parts", lambda c, run: run.has_one_part and not c.network.parts, "the observation is one array"),
    Rule("network.layer_norm", lambda c, _: not c.network.hidden, "network.hidden has no layers"),
    Rule("network.channel_norm", lambda c, _: not _takes_norms(c), "the torso is neither nature nor minatar"),
    Rule("network.init", lambda c, _: c.network.whole, "the link is whole, and keeps its own weights"),
    Rule("network.padded", lambda c, _: not _takes_norms(c), "the torso is neither nature nor minatar"),
    Rule(
        "network.width network.spectral_norm",
        lambda c, _: not (_takes_norms(c) or c.network.torso == "impala"),
        "the torso has no built-in convolutions",
    ),
    Rule("network.separate_streams", lambda c, _: not c.network.dueling, "network.dueling is off"),
    Rule(
        "agent.random_shift agent.random_intensity", lambda c, run: run.has_no_image, "the observations have no image"
    ),
    Rule(
        "agent.future_steps",
        lambda c, _: not _can_read_future(c),
        "neither the SPR loss nor a plug is there to read them",
    ),
    Rule("agent.act_with_target", lambda c, _: _is_target_always_online(c), "each update makes the target a copy"),
    Rule("agent.anneal.n_step", lambda c, _: c.agent.anneal.n_step == c.agent.n_step, "it equals agent.n_step"),
    Rule("agent.anneal.gamma", lambda c, _: c.agent.anneal.gamma == c.agent.gamma, "it equals agent.gamma"),
    Rule("agent.anneal", lambda c, _: _anneals_nothing(c), "it gives no n_step and no gamma to start from"),
    Rule(
        "agent.resets",
        lambda c, _: not Cycles.of(c).last_reset,
        "the run is too short: a reset needs agent.resets.every_updates updates before it, and as many after it",
    ),
    Rule("agent.resets.layers", lambda c, _: not c.agent.resets.keep, "agent.resets.keep is 0"),
    Rule(f"network.memory_size {_OF_SEQUENCES}", lambda c, _: not c.network.memory, "network.memory is not set"),
    Rule("network.memory_size", lambda c, _: ":" in plug_name(c.network.memory), "the memory is your own"),
    Rule("replay.peak_share", lambda c, _: not c.replay.prioritized, "replay.prioritized is off"),
    Rule("eval.fqe_updates", lambda c, _: c.network.memory, "fitted Q evaluation is for policies with no memory"),
    Rule("network.noise_scale", lambda c, _: not c.network.noisy, "network.noisy is off"),
    Rule("network.atoms", lambda c, _: c.network.head == "scalar", "the head is scalar"),
    Rule("network.atoms", lambda c, _: c.network.head == "constrained", "the head is constrained"),
    Rule("network.atoms", lambda c, _: c.network.head == "ensemble", "an ensemble's size is network.members"),
    Rule(_ENSEMBLE, lambda c, _: c.network.head != "ensemble", "the head is not an ensemble"),
    Rule("network.threshold", lambda c, _: c.network.head != "constrained", "the head is not constrained"),
    Rule("network.v_min network.v_max", lambda c, _: c.network.head != "categorical", "the head is not categorical"),
    Rule("agent.double agent.munchausen", lambda c, _: c.agent.target, "agent.target names the target"),
    Rule("agent.munchausen.floor", lambda c, _: not c.agent.munchausen.alpha, "agent.munchausen.alpha is 0"),
    Rule("agent.error_clip", _ignores_error_clip, "the TD loss is not a Huber loss"),
    Rule("agent.margin", lambda c, _: not c.demos, "there are no demonstrations, which demos.path gives"),
    Rule(_MARGIN, lambda c, _: not (c.agent.margin.weight or c.agent.margin.weight_end), "its weight is 0"),
    Rule("agent.margin.temperature", lambda c, _: c.agent.margin.kind != "soft", "agent.margin.kind is not soft"),
    Rule("agent.margin.decay_steps", lambda c, _: c.agent.margin.weight_end is None, "no weight_end is set"),
    Rule(" ".join(f"agent.losses.{name}.kwargs" for name in BUILT_IN_LOSSES), lambda c, _: True, "it is built in"),
    Rule(
        "optimizer.decay_steps optimizer.curve", lambda c, _: c.optimizer.lr_end is None, "optimizer.lr_end is not set"
    ),
    *map(_optimizer_rule, ("eps", "beta1", "beta2", "smoothing", "momentum")),
    Rule(_SCHEDULE, lambda c, _: _has_own_explorer(c), "the explorer is your own, and takes exploration.kwargs"),
    Rule(_SCHEDULE, lambda c, _: getattr(c, "distributed", None), "each actor's ε follows from distributed.epsilon"),
    Rule(
        "exploration.start",
        lambda c, _: _never_starts(c.exploration) and c.exploration.start != c.exploration.end,
        "exploration.decay_steps is 0",
    ),
    Rule("exploration.curve", lambda c, _: not c.exploration.decay_steps, "exploration.decay_steps is 0"),
    Rule(_DECAY, lambda c, _: c.exploration.start == c.exploration.end, "start and end are equal"),
    Rule("exploration.k", lambda c, _: c.exploration.name != "top_k", "exploration.name is not top_k"),
    Rule(
        "exploration.name exploration.k",
        lambda c, run: not _has_own_explorer(c) and _never_explores(c, run),
        "exploration.start and exploration.end are 0",
    ),
    Rule("exploration.no_op_action", lambda c, _: c.exploration.no_op_max is None, "exploration.no_op_max is not set"),
    Rule(
        f"replay.alpha replay.bonus {_WEIGHTS} demos.bonus",
        lambda c, _: not c.replay.prioritized,
        "replay.prioritized is off",
    ),
    Rule(f"replay.priority replay.bonus {_WEIGHTS} demos.bonus", lambda c, _: not c.replay.alpha, "replay.alpha is 0"),
    Rule("replay.beta_steps", lambda c, _: c.replay.beta == c.replay.beta_end, "beta and beta_end are equal"),
    Rule("demos.target_sync_updates", lambda c, _: not c.demos.pretrain_updates, "demos.pretrain_updates is 0"),
    Rule("demos.target_sync_updates", lambda c, _: c.agent.syncs_in_update, "the target is synced in every update"),
    Rule("demos.columns demos.decimal", lambda c, _: not c.demos.is_table, "demos.path is not a table"),
    Rule("demos.decimal", lambda c, _: c.demos.path.lower().endswith(PARQUET_SUFFIXES), "the table is not text"),
    Rule("demos.actions", lambda c, _: c.env and not c.demos.is_table, "the environment says what the actions are"),
    Rule("eval.every", lambda c, _: c.eval.every and not _evaluates(c), "eval.episodes is 0"),
    Rule("eval.every_updates", lambda c, _: not _pretrains(c), "there are no updates on demonstrations alone"),
    Rule("eval.every_updates", lambda c, _: c.env and not _evaluates(c), "eval.episodes is 0"),
    Rule("eval.fqe_updates", lambda c, _: not (c.demos and c.demos.holdout), "demos.holdout keeps no episodes back"),
    Rule(
        "eval.stop_at",
        lambda c, _: not (c.eval.episodes and (c.eval.every or c.eval.every_updates)),
        "there is no evaluation during the run",
    ),
    Rule(
        "distributed.epsilon distributed.epsilon_spread", lambda c, _: _has_own_explorer(c), "the explorer is your own"
    ),
    Rule("distributed.epsilon_spread", lambda c, _: c.distributed.actors == 1, "there is only one actor"),
]


def idle_keys(config: AgentConfig, run: RunFacts = RunFacts()) -> dict[str, str]:
    """The reason why each is idle. A section that is idle as a whole stands for its keys."""
    found: dict[str, str] = {}
    for rule in RULES:
        keys = [key for key in rule.keys.split() if is_set(config, key) and not is_within(key, found)]
        if keys and rule.applies(config, run):
            found |= dict.fromkeys(keys, rule.reason)
    return found


def warn_of_idle_keys(config: AgentConfig, run: RunFacts, earlier: AgentConfig | None = None) -> None:
    """A run that goes on from the config `earlier` has had its warnings, other than for what has changed."""
    by_reason: dict[str, list[str]] = {}
    known = idle_keys(earlier.model_copy(update={"steps": getattr(config, "steps", 0)}), run) if earlier else {}
    for key, reason in idle_keys(config, run).items():
        if key not in known:
            by_reason.setdefault(reason, []).append(key)
    for reason, keys in by_reason.items():
        subject = f"{', '.join(keys[:-1])} and {keys[-1]} have" if len(keys) > 1 else f"{keys[0]} has"
        logger.warning("%s no effect, because %s.", subject, reason)


def is_within(key: str, sections: Iterable[str]) -> bool:
    """Whether it is one of those dotted keys, or a key of one of them."""
    return any(f"{key}.".startswith(f"{section}.") for section in sections)


def is_set(config: AgentConfig, dotted: str) -> bool:
    """Whether the key has a value that Argmax would not have given it."""
    *path, name = dotted.split(".")
    section: Any = config
    for part in path:
        section = section.get(part) if isinstance(section, dict) else getattr(section, part, None)
    if not hasattr(section, name):  # an agent by itself has none of a run's keys
        return False
    return all(getattr(section, name) != usual for usual in _usual(config, section, dotted))


def _usual(config: AgentConfig, section: Settings, dotted: str) -> Iterator[Any]:
    name, preset = dotted.rpartition(".")[2], PRESETS[config.agent.name]
    usual = (preset.usual | preset.defining).get(dotted, type(section).model_fields[name].default)
    value = getattr(section, name)
    yield type(value)(**usual) if isinstance(usual, dict) and isinstance(value, Settings) else usual
    yield None
    if dotted.startswith("network.") and name in preset.on_screens:
        yield preset.on_screens[name]
    if dotted == "replay.beta_steps":  # a run's config has it filled in
        yield max(getattr(config, "steps", 0), 1)
