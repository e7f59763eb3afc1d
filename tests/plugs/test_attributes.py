"""A plug with no `get_state` gets its attributes back on a resume."""

import collections
import dataclasses
import enum
import itertools
import random

import numpy as np
import yaml

import argmax
from argmax import L
from argmax.plugs.state import MadePlugs, plug_states, set_plug_states
from tests import toys
from tests.toys import assert_same, weights_of

Visit = collections.namedtuple("Visit", "action weight")


class Mood(enum.Enum):
    CALM = 0
    WILD = 1


@dataclasses.dataclass(slots=True)
class Tally:
    total: float = 0.0


class Curious:
    def __init__(self):
        self.counts = collections.defaultdict(lambda: np.zeros(2))
        self.own = np.random.default_rng(1)
        self.legacy = np.random.RandomState(2)
        self.plain = random.Random(3)
        self.recent = collections.deque(maxlen=3)
        self.mood = Mood.CALM
        self.tally = None

    def choose(self, q, masks, step, rng):
        self.tally = self.tally or Tally()
        self.tally.total += self.own.random() + self.legacy.randn() + self.plain.random()
        counts = self.counts[bytes([step % 3]), step % 2]
        action = int(self.tally.total + counts[0] + sum(visit.action for visit in self.recent) + self.mood.value) % 2
        counts[action] += 1
        self.recent.append(Visit(action, np.float32(step)))
        self.mood = Mood(action)
        return np.full(len(q), action)


def fading_hook():
    share = 0.5

    def hook(nets):
        nonlocal share
        share *= 0.9
        nets.online.output.b.array[...] += share

    return hook


class Holder:
    def __init__(self, **attributes):
        vars(self).update(attributes)

    def __call__(self, agent, metrics):
        self.lines += 1


def carried(make, change, new=None):
    """A new plug with the state of one that `change` has edited, and the names of what was lost."""
    old = MadePlugs(plug=make())
    change(old["plug"])
    fresh = MadePlugs(plug=new or make())
    set_plug_states(fresh, plug_states(old))
    return fresh["plug"], fresh.lost.get("plug", [])


def test_an_explorer_and_a_hook_resume_bit_for_bit(caplog):
    def train(out, steps):
        keys = {"exploration": {"name": Curious}, "agent.hooks": {"fade": fading_hook()}, "eval.episodes": 0}
        return weights_of(toys.train(out, steps=steps, **keys).agent)

    train("pieces", 50)
    train("pieces", 70)
    assert_same(train("pieces", 100), train("whole", 100))
    assert "cannot bring back" not in caplog.text


def test_a_callback_gets_its_count_back_and_what_is_lost_is_named(caplog):
    argmax.train(toys.SMALL, {"steps": 100}, "run", callbacks=Holder(lines=0, patience=1, ids=itertools.count()))
    callback = Holder(lines=0, patience=1, ids=itertools.count())
    argmax.resume("run", {"steps": 200}, callbacks=[lambda agent, metrics: None, callback])
    assert (callback.lines, callback.patience) == (2, 1)
    assert "the callback Holder goes on without its earlier ids," in caplog.text


def test_shared_objects_stay_shared_and_constants_stay_as_they_are():
    def make():
        options = [np.zeros(2), np.ones(2)]
        return Holder(options=options, chosen=options[0], table={}, row=None)

    def change(plug):
        plug.chosen = plug.options[1]
        plug.row = plug.table["a"] = [plug]

    plug, lost = carried(make, change)
    assert plug.chosen is plug.options[1]
    assert plug.row is plug.table["a"]
    assert (plug.options[0].tolist(), plug.row, lost) == ([0, 0], [plug], [])


def test_arrays_and_a_held_links_weights_are_restored_in_place():
    def make():
        return Holder(mean=np.zeros(2), model=L.Linear(2, 1))

    def change(plug):
        plug.mean += 3
        plug.model.W.array[...] = 7

    new = make()
    arrays = [new.mean, new.model.W.array]
    assert carried(make, change, new)[1] == []
    assert [array.tolist() for array in arrays] == [[3, 3], [[7, 7]]]


def test_a_plug_that_cannot_be_made_whole_starts_afresh():
    plug, lost = carried(lambda: Holder(ready=False), lambda plug: vars(plug).update(ready=True, model=L.Linear(2, 1)))
    assert (vars(plug), lost) == ({"ready": False}, ["model", "ready"])


def test_another_librarys_object_is_named_and_never_saved():
    plug, lost = carried(
        lambda: Holder(client=yaml.ScalarNode("", "")), lambda plug: setattr(plug.client, "tag", "key")
    )
    assert (plug.client.tag, lost) == ("", ["client"])


def test_many_small_arrays_take_two_in_the_checkpoint_and_a_constant_takes_none():
    plugs = MadePlugs(plug=Holder(table=np.zeros(100_000), seen=[]))
    assert plug_states(plugs) == {}
    plugs["plug"].seen += [np.float32(number) for number in range(100)]
    sizes = [part.nbytes for part in plug_states(plugs)["plug"].values() if isinstance(part, np.ndarray)]
    assert (len(sizes), sum(sizes) < 50_000) == (2, True)
