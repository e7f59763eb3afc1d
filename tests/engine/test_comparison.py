"""The native comparison of guarded objects gives the answers of the plain one, whatever is done to them."""

import collections
import contextlib
import gc
import random
import sys
import sysconfig
import types

import pytest

from argmax.engine.guards import comparison, layouts
from argmax.engine.guards.comparison import PlainComparison
from argmax.engine.guards.guard import Guard
from argmax.engine.guards.plan_watch import PlanWatch
from argmax.engine.guards.reads import Reads
from argmax.engine.guards.snapshots import Snapshot

needs_known_layouts = pytest.mark.skipif(
    sys.version_info[:2] > layouts.NEWEST_KNOWN or bool(sysconfig.get_config_var("Py_GIL_DISABLED")),
    reason="this interpreter uses only the plain comparison",
)
NAMES = [f"name{number}" for number in range(40)]  # more than the instances of a class can share
SOURCE = """
def make():
    kept = 0
    def plug(scale=1):
        return name0, name1, kept
    return plug
def set_attribute(thing, value):
    thing.name0 = value
def set_global(value):
    global name0
    name0 = value
"""


@pytest.fixture(autouse=True)
def native_at_once(monkeypatch):
    monkeypatch.setattr(comparison, "CALLS_BEFORE_NATIVE", 1)


class Slotted:
    __slots__ = ("name0", "name1")


class Settings(dict):
    pass


class World:
    """One object of each kind that a snapshot tracks, and random changes to them."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.module = {"__name__": "users_module", "name0": 0, "name1": 1}
        exec(SOURCE, self.module)
        self.function = self.module["make"]()
        self.kind = type("Plug", (), {"name0": 0})
        self.instances = [self.kind(), self.kind(), types.SimpleNamespace(), Slotted()]
        for instance in self.instances:
            instance.name0 = 0
            instance.name1 = 1
        self.dicts = [{}, {1: 2}, collections.OrderedDict(), collections.defaultdict(int), Settings()]
        self.lists = [[], [1, 2], [3], collections.deque([1])]
        self.members = {1, 2}
        self.roots = [self.function, *self.instances, *self.dicts, *self.lists, self.members]
        for _ in range(200):  # so that the interpreter specializes these, which then write to memory directly
            self.module["set_attribute"](self.instances[0], 0)
            self.module["set_global"](0)

    def change(self):
        pick = self.random.choice
        value = pick([0, 1, None, "text", self.random.random()])
        name = pick(NAMES[: pick([2, 4, 40])])
        key = pick([name, name, self.random.randrange(20)])
        thing = pick([*self.instances, self.kind, self.function])
        entries = pick([*self.dicts, self.module, *map(vars, self.instances[:3])])
        own = pick(self.dicts)
        items = pick(self.lists)
        changes = [
            lambda: setattr(thing, name, value),
            lambda: delattr(thing, name),
            lambda: self.module["set_attribute"](self.instances[0], value),
            lambda: self.module["set_global"](value),
            lambda: entries.update({name: value}),
            lambda: entries.update(dict.fromkeys(NAMES[2:], value)),
            lambda: entries.update({pick(NAMES): entries.pop(name)}),
            lambda: entries.pop(name),
            lambda: vars(self.instances[1]).clear(),
            lambda: own.update({key: value}),
            lambda: own.update({key: own.pop(key)}),
            lambda: self.dicts[2].move_to_end(next(iter(self.dicts[2]), None)),
            lambda: own.update({key: own.popitem()[1]}),
            own.popitem,
            own.clear,
            lambda: items.append(value),
            lambda: items.extend([value] * 50),
            lambda: items.__setitem__(-1, value),
            lambda: items.insert(0, pick(self.lists).pop()),
            items.reverse,
            items.clear,
            lambda: self.members.add(key),
            lambda: self.members.symmetric_difference_update({key, self.members.pop()}),
            lambda: self.members.update(range(30)),
            self.members.clear,
            lambda: setattr(self.function.__closure__[0], "cell_contents", value),
            lambda: delattr(self.function.__closure__[0], "cell_contents"),
            lambda: setattr(self.function, "__defaults__", (value,)),
            lambda: setattr(self.function, "__code__", self.function.__code__.replace()),
            lambda: gc.collect(0),
        ]
        with contextlib.suppress(LookupError, AttributeError, ValueError):
            pick(changes)()


def has_other_entries(container):
    try:
        now = container.read()
    except ValueError:
        return True
    if now.keys() != container.saved.keys() or container.is_reordered():
        return True
    return any(now[key] is not container.saved[key] for key in now)


@needs_known_layouts
@pytest.mark.parametrize("seed", range(6))
def test_no_random_change_gets_past_the_native_comparison(seed):
    world = World(seed)
    answers = collections.Counter()
    for _ in range(60):
        snapshot = Snapshot(world.roots)
        plain = PlainComparison(snapshot.containers)
        while snapshot.is_current():
            assert not any(map(has_other_entries, snapshot.containers))
            answers["same"] += 1
            world.change()
        assert not plain.holds()
    assert answers["same"] > 65  # each snapshot is the same once, and some changes change nothing


@needs_known_layouts
def test_the_usual_objects_are_compared_with_no_python(monkeypatch):
    world = World(0)
    snapshot = Snapshot([world.function, *world.instances, *world.dicts[:4], *world.lists[:3], world.members])
    assert snapshot.is_current()
    monkeypatch.setattr(PlainComparison, "holds", lambda self: False)
    world.module["unread"] = 1
    assert snapshot.is_current()


def test_an_interpreter_with_other_layouts_gets_the_plain_comparison(monkeypatch):
    monkeypatch.setattr(layouts, "VALUES_HEADER", 1 - layouts.VALUES_HEADER)
    monkeypatch.setattr(layouts, "is_known", layouts.is_known.__wrapped__)
    assert not layouts.is_known()
    entries = {"gamma": 0.9}
    snapshot = Snapshot([entries])
    assert snapshot.is_current()
    entries["gamma"] = 0.5
    assert not snapshot.is_current()


def test_an_item_that_moves_to_the_next_list_is_a_change():
    for source, target in ((0, 1), (1, 0)):
        lists = [[0], [0]]
        snapshot = Snapshot(lists)
        lists[target].append(lists[source].pop())
        assert not snapshot.is_current()


@pytest.mark.parametrize(
    "change",
    [
        lambda entries: entries.update(first=entries.pop("first")),
        lambda entries: entries.update(third=entries.popitem()[1]),
        lambda entries: entries.move_to_end("first") if hasattr(entries, "move_to_end") else entries.clear(),
    ],
    ids=["put back at the end", "renamed in its place", "moved"],
)
@pytest.mark.parametrize("kind", [dict, collections.OrderedDict])
def test_other_keys_or_another_order_in_a_dictionary_make_plans_outdated(kind, change):
    entries = kind(first=1, second=1)
    guard = Guard(lambda: [entries])
    guard.check()
    change(entries)
    guard.check()
    assert guard.version == 1


@pytest.mark.parametrize("what", ["entry", "read", "version", "snapshot"])
def test_a_plan_watch_holds_until_something_that_the_plans_depend_on_changes(what):
    entries = {"gamma": 0.9}
    unfollowed = [True]
    guard = Guard(lambda: [entries])
    other = Guard(list)
    reads = Reads()
    reads.assume("flag", lambda: unfollowed[0])
    watch = PlanWatch([guard, other], [reads])
    assert all(watch.holds() for _ in range(3))
    changes = {
        "entry": lambda: entries.update(gamma=0.5),
        "read": unfollowed.clear,
        "version": lambda: setattr(other, "version", 1),
        "snapshot": guard.refresh,
    }
    watch = PlanWatch([guard, other], [reads], previous=watch)
    changes[what]()
    assert not watch.holds()
    guard.check()
    assert PlanWatch([guard, other], [], previous=watch).holds()
