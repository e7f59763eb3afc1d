"""A team's stored steps, targets and losses, against naive versions that read the games' own records."""

import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

import argmax
from argmax import chainer
from argmax.agents import Agent
from argmax.agents.learning.nets import without_learning
from argmax.engine.frontend.links import get_weights
from argmax.envs.games.game import spaces_of
from argmax.networks.mixer import QMixer
from tests.game_toys import Move, ScriptedRounds, mask_at

PLAYERS = 3
GAMMA = 0.5
SELDOM = st.lists(st.sampled_from([False] * 4 + [True]), min_size=PLAYERS, max_size=PLAYERS)
MOVES = st.builds(Move, st.just(0), st.lists(st.integers(-3, 3), min_size=PLAYERS, max_size=PLAYERS), SELDOM, SELDOM)
SCRIPTS = st.lists(st.lists(MOVES, min_size=1, max_size=6), min_size=2, max_size=2)
MEMORY = {"network": {"hidden": [6], "memory": "gru", "memory_size": 3}, "sequence_length": 3, "burn_in": 1}
MEMORY |= {"replay": {"capacity": 300}}  # so that no episode loses its start, from which the naive version unrolls


class Recorded(ScriptedRounds):
    """Observations and states tell which step they are from. Those who have left still get a reward of 1."""

    seen = spaces.Dict(observation=spaces.Box(0, 100, (4,), np.float32), action_mask=spaces.Box(0, 1, (3,), np.int8))

    def __init__(self, number, script):
        super().__init__(PLAYERS, script)
        self.number = number

    def observe(self, agent):
        return seen_at(self.number, len(self.games) - 1, self.time, agent)

    def state(self):
        return state_at(self.number, len(self.games) - 1, self.time)

    def step(self, actions):
        observations, rewards, *rest = super().step(actions)
        return observations, dict.fromkeys(self.possible_agents, 1) | rewards, *rest


def seen_at(env, game, time, player):
    return {"observation": np.float32([env, game, time, player]), "action_mask": mask_at(time)}


def state_at(env, game, time):
    return np.float32([time * time, -env, game, 1 - time])  # of a size that the players do not divide


def naive_mixer(mixer, utilities, state):
    weights = get_weights(mixer)
    features = np.maximum(weights["hidden/W"] @ np.clip(state, -10, 10) + weights["hidden/b"], 0)
    *first, second = abs(weights["weights/W"] @ features + weights["weights/b"]).reshape(PLAYERS + 1, -1)
    biases = weights["biases/W"] @ features + weights["biases/b"]
    units = sum(utility * row for utility, row in zip(utilities, first, strict=True)) / PLAYERS + biases[:-1]
    return np.mean(np.maximum(units, 0.2 * units) * second) + biases[-1]


class NaiveTeam:
    """The values in one recorded game."""

    def __init__(self, agent, env, game):
        self.core = agent.core
        self.settings = agent.config.agent
        self.place = (env.number, game)
        self.steps = env.games[game]

    def encoded(self, time, player):
        return self.core.policy.observations.encode([seen_at(*self.place, time, player) | {"acting_player": player}])

    def q(self, network, time, player):
        policy = self.core.policy
        if not policy.state_size:
            return network(chainer.Variable(self.encoded(time, player))).array[0]
        outputs = {"states": np.zeros((1, policy.state_size), np.float32)}
        for earlier in range(time + 1):
            outputs = policy.run(self.encoded(earlier, player), outputs["states"])
        return outputs["q"][0]

    def value(self, which, time, actions):
        """The value of the `actions` of those who are there, by the online (0) or the target (1) networks."""
        network = self.core.networks.both[which]
        utilities = [self.q(network, time, one)[actions[one]] if one in actions else 0.0 for one in range(PLAYERS)]
        if self.settings.mixer == "vdn":
            return sum(utilities) / PLAYERS
        state = np.append(state_at(*self.place, time), [0, 0])
        if not self.settings.state_size:
            state = np.concatenate([self.encoded(time, one)[0] * (one in actions) for one in range(PLAYERS)])
        state = np.append(state, [one in actions for one in range(PLAYERS)])
        return naive_mixer(self.core.networks.mixers[which], utilities, state)

    def target(self, time):
        window = self.steps[time : time + self.settings.n_step]
        rewards = [sum(got.values()) + PLAYERS - len(got) for _, _, got, _, _ in window]
        total = sum(GAMMA**ahead * reward / PLAYERS for ahead, reward in enumerate(rewards))
        _, actions, _, terminated, truncated = window[-1]
        alive = [one for one in actions if not terminated[one]]
        if not alive:
            return total
        later = time + len(window)
        chooser = self.core.networks.both[0 if self.settings.double else 1]
        best = {
            one: np.where(mask_at(later), self.q(chooser, later, one), -np.inf).argmax()
            for one in [one for one in alive if not truncated[one]] or alive
        }
        return total + GAMMA ** len(window) * self.value(1, later, best)


def make_targets_differ(networks):
    random = np.random.default_rng(0)
    for link in [*networks.mixers[1:], *([] if networks.online.memory else [networks.target])]:
        for parameter in link.params():
            parameter.array += random.normal(0, 0.2, parameter.shape).astype(np.float32)


@pytest.mark.parametrize(
    "keys",
    [
        {"mixer": "vdn", "n_step": 1, "name": "dqn", "replay": {"capacity": 20}},
        {"mixer": "qmix", "n_step": 3, "state_size": 4, "replay": {"capacity": 31, "prioritized": True}},
        pytest.param({"mixer": "qmix", "n_step": 2, "state_size": 0, **MEMORY}, marks=pytest.mark.slow),
    ],
    ids=["vdn", "qmix with a state", "qmix with a memory"],
)
@settings(max_examples=8, phases=[Phase.generate])  # each example makes an agent, so shrinking takes minutes
@given(scripts=SCRIPTS, moves=st.integers(3, 30))
def test_sampled_joint_steps_have_the_targets_and_losses_of_their_teams(keys, scripts, moves):
    envs = [Recorded(number, script) for number, script in enumerate(scripts)]
    usual = {"network": {"hidden": [6]}, "batch_size": 6, "learning_starts": 10**6, "gamma": GAMMA, "loss": "mse"}
    agent = Agent(*spaces_of(envs[0]), engine="eager", device="cpu", self_play={"rivals": False}, **(usual | keys))
    argmax.Trainer(agent, envs, progress=False).run(2 * moves)
    core = agent.core
    make_targets_differ(core.networks)
    core.learner.replay.prepare()
    core.device.load(core.learner.replay.feed.before)()
    program = core.learner.program
    inputs = {name: chainer.as_variable(array) for name, array in program.inputs.items()}
    with without_learning(), program.nets_and_batch(inputs.pop("count"), inputs) as (nets, batch):
        targets = core.builder.objective.target(nets, batch).array.reshape(-1, PLAYERS, 6)
        result = core.builder.objective.compute_loss(nets, batch)

        errors = np.full((len(targets), 6), np.nan)  # by the step of a sequence, and the sample
        places = batch.observations.array.reshape(*targets.shape, -1)[:, 0, :, :3].astype(int)
        weights = batch.weights.array.reshape(targets.shape)
        for step, sample in np.argwhere(weights.any(axis=1)):
            env, game, time = places[step, sample]
            team = NaiveTeam(agent, envs[env], game)
            actions = team.steps[time][1]
            assert np.flatnonzero(weights[step, :, sample]).tolist() == sorted(actions)
            np.testing.assert_allclose(targets[step, :, sample], team.target(time), rtol=1e-4, atol=1e-4)
            errors[step, sample] = abs(team.value(0, time, actions) - team.target(time))
    np.testing.assert_allclose(result.loss.array, np.nanmean(errors**2), rtol=1e-3, atol=1e-4)
    np.testing.assert_allclose(result.logs["loss/td"].array.mean(), result.loss.array, rtol=1e-4)
    peak = agent.config.replay.peak_share
    priorities = peak * np.nanmax(errors, axis=0) + (1 - peak) * np.nanmean(errors, axis=0)
    np.testing.assert_allclose(result.errors.array, priorities, rtol=1e-3, atol=1e-3)


def test_a_better_utility_never_lowers_the_mixers_value_and_other_units_change_nothing_else():
    random = np.random.default_rng(0)
    mixer = QMixer(PLAYERS, 5)
    for parameter in mixer.params():
        parameter.array[...] = random.normal(0, 0.5, parameter.shape)
    utilities = chainer.Variable(random.normal(0, 5, (200, PLAYERS)).astype(np.float32))
    states = chainer.Variable(random.normal(0, 1, (200, 5)).astype(np.float32))
    with chainer.using_config("train", False):
        values = mixer(utilities, states)
        chainer.functions.sum(values).backward()
        assert (utilities.grad > 0).all()
        mixer.rescale(0.05)
        np.testing.assert_allclose(mixer(utilities * 0.05, states).array, values.array * 0.05, rtol=1e-4, atol=1e-5)
