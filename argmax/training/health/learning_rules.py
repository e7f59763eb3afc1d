"""The doctor's rules about the learning itself: the values, the weights and the rewards that it has to go on."""

import math

from argmax.agents.algorithms.c51 import SUPPORT_ENDS
from argmax.training.health import names
from argmax.training.health.findings import Cause, Finding
from argmax.training.health.history import History
from argmax.training.health.value_check import values_are_returns

DIVERGED = 10  # times the largest possible value. Sound runs overestimate by 2 or 3 times for a while
DIVERGED_IF_ALTERED = 100  # the same, where the values are meant to hold more than the rewards
OFTEN_CLIPPED = 0.1  # the share of the targets beyond one end of a head's range
FLAT = 1e-5  # the spread of a dead network's values over the observations, as a share of their size
MOSTLY_DORMANT = 0.9
LARGE_STEP = 0.1  # as a share of the first weights' size. The shipped configs stay under 0.03
SMALL_UPDATE = 3e-5
SHORT_WAY = 0.2  # the sum of all of a run's update sizes, below which it can learn little
NO_WAY = 0.01  # the same, below which it can learn nothing
UNLEARNED = 0.1  # a prediction that is still this small a share of the return has hardly begun to move
LEARNED = 0.5  # a prediction that misses the return by less than this share of it is no accident
USUAL_WEIGHT_SIZE = 0.2  # that of a new MLP, for a log with no vital signs. Larger networks have smaller weights


def no_updates(history: History) -> Finding | None:
    """The run ended before its first update."""
    config = history.config
    if not (history.is_finished and history.position and not history.updates):
        return None
    key = "agent.learning_starts" if config.agent.uses_replay else "agent.rollout.size"
    evidence = f"The run ended at step {history.position:,}, and learning begins at step {config.schedule.first:,}."
    return Finding(Cause.NO_UPDATES, evidence, (f"Raise steps, or lower {key}.",))


def divergence(history: History) -> Finding | None:
    """The values are far beyond any that the rewards allow. One that has passed counts only if the run is failing."""
    config = history.config
    agent = config.agent
    sizes = history.curve(names.LARGEST_VALUE) or {at: abs(q) for at, q in history.curve("q_max").items()}
    if not sizes or agent.only_imitates or config.network.head_kind.has_fixed_support:
        return None
    reward = _largest_reward(history)
    # A new network's values are about 1 in its own units, however small the rewards are.
    unit = max(reward, 1 / agent.reward_scale) if agent.reward_scale != "auto" else reward or 1.0
    horizon = 1 / (1 - agent.gamma) if agent.gamma < 1 else max(history.values("episode_length"), default=math.inf)
    is_plain = values_are_returns(config) and not (agent.cql_weight or agent.margin or agent.has_custom_losses)
    limit = unit * horizon * (DIVERGED if is_plain else DIVERGED_IF_ALTERED)
    beyond = [at for at, size in sizes.items() if size > limit]
    if not beyond or (beyond[-1] != max(sizes) and history.beats_random is not False):
        return None
    evidence = (
        f"They reach {max(sizes.values()):.3g}, where the rewards allow at most {reward * horizon:.3g} at "
        f"γ = {agent.gamma:g}. They were far beyond that by {history.place(beyond[0])}."
    )
    evidence += _value_check(history)
    sync_key = "agent.target_sync_every" if config.steps else "demos.target_sync_updates"
    cures = {
        "Check your agent.target.": agent.target is not None and not is_plain,
        f"Raise {sync_key}, so that the targets move more slowly.": agent.uses_replay,
        "Set network.layer_norm to true.": not (config.network.layer_norm or config.network.whole),
        "Set agent.double to true.": agent.uses_replay and not (agent.double or agent.target),
        "Lower optimizer.lr or agent.gamma.": True,
    }
    return Finding(Cause.DIVERGENCE, evidence, tuple(cure for cure, applies in cures.items() if applies))


def error(history: History) -> Finding | None:
    """The run's latest start ended in an error, such as a loss that is not finite or an environment's exception."""
    if (failure := history.failure) is None:
        return None
    cures: tuple[str, ...] = ("Mend what the error names, and resume the run.",)
    if failure.is_overflow:
        cures = (
            "Lower optimizer.lr, or set optimizer.max_grad_norm.",
            "Scale the task with network.normalize and agent.reward_scale.",
            "Check any code of your own for a logarithm of 0, or a division by 0.",
        )
    return Finding(Cause.ERROR, f"It was: {failure.error}", cures)


def narrow_range(history: History) -> Finding | None:
    """Many of the latest targets lie beyond `network.v_min` or `network.v_max`, and are clipped there."""
    network = history.config.network
    shares = {key: history.latest(name) or 0 for name, key in SUPPORT_ENDS.items()}
    key = max(shares, key=shares.__getitem__)
    if shares[key] < OFTEN_CLIPPED:
        return None
    evidence = f"{shares[key]:.0%} of the latest targets lie beyond network.{key}, which is {getattr(network, key):g}."
    cures = {
        f"{'Raise' if key == 'v_max' else 'Lower'} network.{key}, so that the range holds the returns.": True,
        "Set agent.value_rescale to true.": not history.config.agent.value_rescale,
        "Set network.head to quantile, which has no range.": True,
    }
    evidence += _value_check(history)
    return Finding(Cause.NARROW_RANGE, evidence, tuple(cure for cure, applies in cures.items() if applies))


def dead_network(history: History) -> Finding | None:
    """The network's output does not depend on its input, or nearly all its units are dormant and it is failing."""
    spread = history.latest(names.VALUE_SPREAD)
    dormant = history.latest(names.DORMANT_SHARE)
    is_flat = spread is not None and spread <= FLAT and not narrow_range(history)  # clipped values are flat too
    is_failing = history.is_half_done and history.beats_random is False
    is_dormant = spread is not None and (dormant or 0) >= MOSTLY_DORMANT  # one observation wakes few units anywhere
    if not (is_flat or (is_dormant and is_failing)) or _rewards_are_alike(history):
        return None
    config = history.config
    evidence = ["It gives the same Q-values for every observation."] if is_flat else []
    evidence += [f"{dormant:.0%} of its units are dormant."] if dormant else []
    cures = {
        "Lower optimizer.l2.": config.optimizer.l2 > 0,
        "Lower optimizer.weight_decay.": config.optimizer.decay > 0,
        "Check what your agent.hooks do to the weights.": bool(config.agent.hooks),
        "Lower optimizer.lr.": True,
        "Set network.layer_norm and network.normalize to true.": not config.network.layer_norm,
    }
    return Finding(Cause.DEAD_NETWORK, " ".join(evidence), tuple(cure for cure, applies in cures.items() if applies))


def rate_too_high(history: History, has_symptoms: bool) -> Finding | None:
    """An update is large beside the first weights. Unless it is as large as they are, the run must show some harm."""
    settings = history.config.optimizer
    growth = history.latest(names.WEIGHT_GROWTH)
    step = _largest_step(history)
    if not history.updates or step < (LARGE_STEP if has_symptoms else 1):
        return None
    evidence = (
        f"At optimizer.lr = {settings.lr:g}, one update can move the weights by {step:,.0%} of their first size. "
        "About 1% or less is usual."
    )
    evidence += f" They have grown {growth:.3g}-fold." if growth and growth >= 2 else ""
    cure = f"Lower optimizer.lr to about {settings.lr * 0.005 / step:.1g}{_with_lr_end(history)}."
    return Finding(Cause.RATE_TOO_HIGH, evidence, (cure,))


def rate_too_low(history: History) -> Finding | None:
    """All of the run's updates together can hardly move the weights. That is no fault if they were good already."""
    config = history.config
    settings = config.optimizer
    is_measured = history.curve(names.WEIGHT_SIZE) or (settings.name != "sgd" and config.network.torso == "mlp")
    is_warming_up = (settings.lr_end or 0) > settings.lr
    predicted = history.latest(names.PREDICTED_VALUE)
    lags = predicted is not None and abs(predicted) < UNLEARNED * abs(history.latest(names.DISCOUNTED_RETURN) or 0)
    is_failing = history.is_half_done and (history.beats_random is False or lags)  # luck alone may beat random play
    # SGD's updates fade with the gradients, as those do once a task is solved, or if it has no rewards.
    may_have_faded = settings.name == "sgd" and not (is_failing and _largest_reward(history))
    if not (history.updates and is_measured) or (is_warming_up and not history.is_finished) or may_have_faded:
        return None
    if not is_failing and (config.init_from or _has_learned_its_values(history)):
        return None
    size = _largest_step(history)
    planned = history.updates if history.is_finished else config.schedule.updates_by(config.steps)
    if size > SMALL_UPDATE or size * planned > (SHORT_WAY if is_failing else NO_WAY):
        return None
    evidence = (
        f"At optimizer.lr = {settings.lr:g}, an update moves the weights by at most {size:.1g} of their size, where "
        f"0.001 is usual. All {planned:,} updates together can move them by {size * planned:.2%} at most."
    )
    rate = f" to about {min(settings.lr * 1e-3 / size, 1e-3):.1g}" if size and settings.name != "sgd" else ""
    return Finding(Cause.RATE_TOO_LOW, evidence, (f"Raise optimizer.lr{rate}{_with_lr_end(history)}.",))


def no_reward(history: History) -> Finding | None:
    """Every step has had the same reward and every episode the same return, so no action has looked better."""
    config = history.config
    if not (history.is_half_done and _rewards_are_alike(history)) or config.agent.only_imitates or history.beats_random:
        return None
    returns = history.values("return")
    reward = history.latest(names.HIGHEST_REWARD)
    # A policy that was good from the start may earn a reward for survival until the time limit, in every episode.
    if (config.init_from or config.demos) and config.steps and (reward or 0) > 0 and history.beats_random is None:
        return None
    evidence = [] if reward is None else [f"Every reward so far is {reward:g}."]
    evidence += [f"Every episode up to {history.place(history.position)} has returned {returns[0]:g}."] * bool(returns)
    if not config.steps:
        return Finding(Cause.NO_REWARD, " ".join(evidence), ("Check the rewards in demos.path.",))
    cures = (
        "Check that the environment gives its rewards, and that its time limit leaves room to reach them.",
        "If they are only hard to find, raise exploration.decay_steps, set agent.bonus to rnd, or give demos.path.",
    )
    return Finding(Cause.NO_REWARD, " ".join(evidence), cures)


def _value_check(history: History) -> str:
    """A sentence, with a leading space, on the latest predicted value and the return that followed. It may be empty."""
    predicted = history.latest(names.PREDICTED_VALUE)
    followed = history.latest(names.DISCOUNTED_RETURN)
    if predicted is None or followed is None:
        return ""
    return f" In the latest evaluation it predicted {predicted:.3g}, and {followed:.3g} followed."


def _has_learned_its_values(history: History) -> bool:
    """Whether the policy beats random play and predicts about what follows, as one with pretrained weights does."""
    predicted = history.latest(names.PREDICTED_VALUE)
    followed = history.latest(names.DISCOUNTED_RETURN)
    if predicted is None or followed is None:
        return False
    return bool(history.beats_random) and abs(predicted - followed) < LEARNED * abs(followed)


def _rewards_are_alike(history: History) -> bool:
    returns = set(history.values("return"))
    lowest = history.latest(names.LOWEST_REWARD)
    if lowest is None:
        return returns == {0} and not history.is_game
    # A constant reward that is not 0 teaches something as soon as the episodes differ in length.
    return lowest == history.latest(names.HIGHEST_REWARD) and (not lowest or len(returns) == 1)


def _largest_reward(history: History) -> float:
    """The size of the largest reward that was learned from. For a log without that, it is the largest return's."""
    found = history.values(names.LOWEST_REWARD) + history.values(names.HIGHEST_REWARD)
    found = found or history.values("return") + history.values("eval_mean_return")
    return max(map(abs, found), default=0.0)


def _largest_step(history: History) -> float:
    """The largest update's size, beside the size that the weights began with.

    Adam and RMSprop begin with steps of about the rate. The measured ones are smaller if those have swollen the weights
    by then, or have solved the task.
    """
    settings = history.config.optimizer
    growths = history.curve(names.WEIGHT_GROWTH)
    growth = history.latest(names.WEIGHT_GROWTH)
    size = history.latest(names.WEIGHT_SIZE)
    first_size = size / growth if size and growth else USUAL_WEIGHT_SIZE
    measured = [update * growths.get(at, 1) for at, update in history.curve(names.UPDATE_SIZE).items()]
    return max([0 if settings.name == "sgd" else settings.lr / first_size, *measured])


def _with_lr_end(history: History) -> str:
    return "" if history.config.optimizer.lr_end is None else ", and keep optimizer.lr_end below it"
