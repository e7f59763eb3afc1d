"""The doctor's rules about what the policy does and scores."""

from argmax.training.health import names
from argmax.training.health.findings import Cause, Finding
from argmax.training.health.history import History

ALWAYS = 0.99  # the share of the observations at which the commonest action is the greedy one
CLEAR_PEAK = 1.5  # margins of error. The highest of many noisy scores needs more than one
LOST_SHARE = 0.75  # of the peak's lead over random play
LATE_PART = 0.25  # of the run
LATE_GAIN = 0.25  # the share of the whole gain that has come in that part, in a run that is still improving
STILL_EXPLORING = 0.1  # how far ε is above its last value, in a run that ends early


def collapse(history: History) -> Finding | None:
    """The latest score has lost most of what the best one had gained."""
    scores = history.scores
    if len(scores) < 2 or not history.is_half_done:
        return None
    peak = max(scores, key=lambda score: score.mean - score.margin)
    last = scores[-1]
    base = history.floor or min(score for score in scores if score.at <= peak.at)
    if not (peak.is_above(base, CLEAR_PEAK) and peak.is_above(last, CLEAR_PEAK)):
        return None
    if peak.mean - last.mean < LOST_SHARE * (peak.mean - base.mean):
        return None
    config = history.config
    evidence = (
        f"It was {peak.mean:.4g} at {history.place(peak.at)}, and is {last.mean:.4g} at {history.place(last.at)}."
    )
    evidence += " best.npz keeps the best policy." if config.eval.episodes else ""
    cures = {
        "Set optimizer.lr_end, so that the rate falls.": config.optimizer.lr_end is None and config.steps,
        "Lower optimizer.lr.": True,
        "Raise replay.capacity, so that early failures are not forgotten.": config.agent.uses_replay
        and config.replay.capacity < config.steps,
        "Raise agent.target_sync_every.": config.agent.uses_replay and config.steps,
        "Lower demos.pretrain_updates, or raise agent.cql_weight.": not config.steps,
    }
    return Finding(Cause.COLLAPSE, evidence, tuple(cure for cure, applies in cures.items() if applies))


def one_action(history: History) -> Finding | None:
    """The greedy action is the same at nearly every observation. That is a fault only if the run is failing."""
    shares = history.values(names.TOP_ACTION_SHARE)[-2:]
    if not (shares and min(shares) >= ALWAYS and history.is_half_done):
        return None
    evidence = f"It is the greedy action at {shares[-1]:.0%} of a sample of the replay's observations."
    is_blind = not history.curve(names.VALUE_SPREAD)
    evidence += " Those observations are all the same." if is_blind else ""
    if history.beats_random is not False:
        return Finding(Cause.ONE_ACTION, f"{evidence} That may be right for this task.")
    cures = (
        "Check that the environment's observations change from step to step."
        if is_blind
        else "Check that the rewards do not favour that action whatever the state.",
        "Set network.normalize to true, raise agent.gamma, or explore for longer with exploration.decay_steps.",
    )
    return Finding(Cause.ONE_ACTION, evidence, cures)


def no_better_than_random(history: History) -> Finding | None:
    """The latest scores cannot be told from random play's, or are below it."""
    floor = history.floor
    if floor is None or history.beats_random is not False or not history.is_half_done:
        return None
    last = history.scores[-1]
    evidence = (
        f"It scores {last.mean:.4g} ± {last.margin:.3g} at {history.place(last.at)}, and random play "
        f"{floor.mean:.4g} ± {floor.margin:.3g}."
    )
    cures = {
        "Check that the observations show what matters, and that the actions have an effect.": True,
        f"Raise {history.config.length.key}, or agent.n_step if the rewards come late.": True,
        "Set env.history or network.memory if one observation is not enough.": not history.config.network.memory,
        "Raise eval.episodes, for a surer score.": last.mean > floor.mean,
    }
    return Finding(Cause.NO_BETTER_THAN_RANDOM, evidence, tuple(cure for cure, applies in cures.items() if applies))


def still_improving(history: History) -> Finding | None:
    """The run has ended with a score that was still rising fast, or in the middle of its exploration."""
    config = history.config
    is_cut_short = history.position < config.length.amount  # by a callback or by eval.stop_at, and so on purpose
    if not (history.is_finished and history.beats_random) or is_cut_short:
        return None
    evidence = _late_gain(history) or _unfinished_exploration(history)
    if evidence is None:
        return None
    return Finding(Cause.STILL_IMPROVING, evidence, (f"Raise {config.length.key}. The run can be resumed with more.",))


def _late_gain(history: History) -> str | None:
    scores = history.scores
    early = [score for score in scores if score.at <= (1 - LATE_PART) * history.position]
    floor = history.floor
    if len(early) < 2 or floor is None:
        return None
    before = max(early)
    last = scores[-1]
    is_at_a_ceiling = not last.margin or last.mean <= scores[-2].mean
    if is_at_a_ceiling or not last.is_above(before) or last.mean - before.mean < LATE_GAIN * (last.mean - floor.mean):
        return None
    return (
        f"Its last score, {last.mean:.4g}, is well above the best of its first three quarters, {before.mean:.4g}. "
        f"Random play scores {floor.mean:.4g}."
    )


def _unfinished_exploration(history: History) -> str | None:
    epsilon = history.latest("epsilon")
    end = history.config.exploration.end
    training = history.training_scores
    if epsilon is None or epsilon < end + STILL_EXPLORING or history.config.distributed or len(training) < 2:
        return None
    if max(training).is_above(training[-1]) or not history.evaluations or not history.evaluations[-1].margin:
        return None
    return (
        f"Its training return was near its highest, {training[-1].mean:.4g}, and ε had fallen only to {epsilon:.2g} on "
        f"its way to {end:g}."
    )
