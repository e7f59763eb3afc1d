"""The table of slots: every config key that can hold a user's code or object, and what Argmax asks of it.

Validation, the search for code that needs trust, the checks of signatures and the copying of agents all read `SLOTS`.
So a new kind of plug (a part that a user's code may replace) takes a row here, a field in the config, and one call of
`PlugResolver.make`.
"""

import enum
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from pydantic import AfterValidator

from argmax.errors import did_you_mean
from argmax.plugs.settings import PlugSettings, plug_name
from argmax.settings.fields import locate

Signatures = Mapping[str, tuple[str, ...]]
"""The names of each method's arguments, by the method's name."""


class Stage(enum.Enum):
    """The part of a run in which the code that a config key names does its work."""

    NETWORK = enum.auto()  # needed even to load a policy and act greedily
    EXPLORATION = enum.auto()
    UPDATE = enum.auto()  # compiled into the update
    BETWEEN_UPDATES = enum.auto()
    ENVIRONMENT = enum.auto()
    EVALUATION_ENVIRONMENT = enum.auto()
    OPPONENT = enum.auto()
    DATA = enum.auto()
    LOGGING = enum.auto()


class Form(enum.Enum):
    """The form in which a config key names code: a bare name, a name with arguments, or a list or table of those."""

    NAME = enum.auto()  # only a name, with any arguments in a sibling key
    PLUG = enum.auto()  # a name, or a dictionary with `name` and `kwargs`
    LIST = enum.auto()  # a list of plugs, whose dotted keys end in their positions
    TABLE = enum.auto()  # a dictionary of plugs, under names of the user's choice


def is_custom(name: str) -> bool:
    """Whether a name in a config refers to a user's code, as `my_module:Name` does, and not to a built-in."""
    return ":" in name


@dataclass(frozen=True, eq=False)
class Slot:
    """A config key that takes a plug: a user's class, function or object, or the name of a built-in one.

    Attributes:
        built_ins: The built-in names that the key takes besides `my_module:Name`.
        arguments: What the plug is called with, if it is called itself.
        methods: The methods that the plug must have.
        optional_methods: The methods that are called if the plug has them.
        runs_code: Tells from a plug's name whether making it would run code that a file must be trusted for.
        how_to_pass: How `load` takes the object itself, as the end of a sentence.
    """

    key: str
    stage: Stage
    form: Form = Form.PLUG
    built_ins: tuple[str, ...] = ()
    arguments: tuple[str, ...] | None = None
    methods: Signatures = field(default_factory=dict)
    optional_methods: Signatures = field(default_factory=dict)
    runs_code: Callable[[str], bool] = is_custom
    how_to_pass: str = ""

    def entry(self, name: str | int) -> str:
        """The dotted key of one entry in this config key's list or table, such as `agent.hooks.shrink`."""
        return f"{self.key}.{name}"

    @property
    def validator(self) -> AfterValidator:
        """A pydantic validator for this config key. It refuses a name that is neither built in nor `module:Name`."""
        return AfterValidator(self._checked)

    def _checked(self, plug: str | PlugSettings | None) -> str | PlugSettings | None:
        name = None if plug is None else plug_name(plug)
        if name is None or is_custom(name) or name in self.built_ins:
            return plug
        if not self.built_ins:
            raise ValueError("should name your own code, as my_module:Name")
        known = ", ".join(self.built_ins)
        raise ValueError(f"'{name}' is none of {known}, nor my_module:Name.{did_you_mean(name, self.built_ins)}")


def pool_task(env_id: str) -> str | None:
    """The name of the EnvPool task that an id such as `envpool:CartPole-v1` stands for, or None for any other id.

    A task's name has a hyphen, so `envpool:make` is still a function of that package.
    """
    module, _, name = env_id.rpartition(":")
    return name if module == "envpool" and "-" in name else None


def is_stock_game(env_id: str) -> bool:
    """Whether an id names one of the games that come with PettingZoo or MPE2, which a file needs no trust to name."""
    return bool(re.fullmatch(r"(pettingzoo\.(classic|butterfly|sisl)|mpe2)\.\w+_v\d+:(raw_|parallel_)?env", env_id))


def _env_runs_code(name: str) -> bool:
    return is_custom(name.removeprefix("gym:")) and not (pool_task(name) or is_stock_game(name))


def _opponent_runs_code(name: str) -> bool:
    """Whether an opponent's name is `my_module:my_player`, and not that of a policy, whose path may have a colon."""
    return is_custom(name) and not re.search(r"^pretrained:|[/\\]|\.(npz|zip)$", name)


def _wrapper_runs_code(name: str) -> bool:
    return is_custom(name) or name == "RecordVideo"  # RecordVideo writes files wherever its kwargs say


TORSO = Slot(
    "network.torso",
    Stage.NETWORK,
    Form.NAME,
    built_ins=("auto", "mlp", "nature", "impala", "minatar", "board"),
    how_to_pass="pass the link itself to load as network=",
)
HEAD = Slot(
    "network.head",
    Stage.NETWORK,
    built_ins=("scalar", "categorical", "hl_gauss", "quantile", "implicit", "constrained", "ensemble"),
    how_to_pass="pass it to load as network={'head': ...}",
)
MEMORY = Slot(
    "network.memory",
    Stage.NETWORK,
    built_ins=("lstm", "gru"),
    how_to_pass="pass it to load as network={'memory': ...}",
)
EXPLORER = Slot(
    "exploration",
    Stage.EXPLORATION,
    built_ins=("epsilon_greedy", "boltzmann", "top_k"),
    methods={"choose": ("q", "masks", "step", "rng")},
    optional_methods={"end_episode": ("row",), "metrics": ("step",)},
)
TARGET = Slot("agent.target", Stage.UPDATE, built_ins=("dqn", "double_dqn"), arguments=("nets", "batch"))
TD_LOSS = Slot("agent.loss", Stage.UPDATE, Form.NAME, built_ins=("huber", "mse"), arguments=("q", "actions", "targets"))
LOSSES = Slot("agent.losses", Stage.UPDATE, Form.TABLE, arguments=("nets", "batch"))
BONUS = Slot("agent.bonus", Stage.UPDATE, built_ins=("rnd",), arguments=("nets", "batch"))
AUGMENT = Slot("agent.augment", Stage.UPDATE, arguments=("nets", "observations"))
PRIORITY = Slot("replay.priority", Stage.UPDATE, arguments=("nets", "batch", "errors"))
HOOKS = Slot("agent.hooks", Stage.BETWEEN_UPDATES, Form.TABLE, arguments=("nets",))
ENV = Slot(
    "env.id", Stage.ENVIRONMENT, Form.NAME, runs_code=_env_runs_code, how_to_pass="pass the environment itself as env="
)
WRAPPERS = Slot(
    "env.wrappers",
    Stage.ENVIRONMENT,
    Form.LIST,
    runs_code=_wrapper_runs_code,
    how_to_pass="pass the wrapped environment to evaluate as env=",
)
EVAL_ENV = Slot("eval.env.id", Stage.EVALUATION_ENVIRONMENT, Form.NAME, runs_code=_env_runs_code)
EVAL_WRAPPERS = Slot("eval.env.wrappers", Stage.EVALUATION_ENVIRONMENT, Form.LIST, runs_code=_wrapper_runs_code)
OPPONENT = Slot(
    "eval.opponent",
    Stage.OPPONENT,
    Form.NAME,
    runs_code=_opponent_runs_code,
    how_to_pass="pass it to evaluate as opponent=",
)
DATASET = Slot("demos.path", Stage.DATA, Form.NAME, runs_code=lambda path: False)
INIT_FROM = Slot("init_from", Stage.DATA, Form.NAME, runs_code=lambda path: False)
CALLBACKS = Slot("callbacks", Stage.LOGGING, Form.LIST, arguments=("agent", "metrics"))
TRACKERS = Slot(
    "log.trackers",
    Stage.LOGGING,
    Form.LIST,
    built_ins=("wandb", "mlflow"),
    methods={"start": ("folder", "config", "run_id"), "log": ("step", "values"), "finish": ("status",)},
)

SLOTS = (
    TORSO,
    HEAD,
    MEMORY,
    EXPLORER,
    TARGET,
    TD_LOSS,
    LOSSES,
    BONUS,
    AUGMENT,
    PRIORITY,
    HOOKS,
    ENV,
    WRAPPERS,
    EVAL_ENV,
    EVAL_WRAPPERS,
    OPPONENT,
    DATASET,
    INIT_FROM,
    CALLBACKS,
    TRACKERS,
)


def slot_of(key: str) -> Slot:
    """The `Slot` that describes the code at a config's dotted key: `HOOKS` for `agent.hooks.shrink`."""
    return next(slot for slot in SLOTS if f"{key}.".startswith(f"{slot.key}."))


class FilledSlot(NamedTuple):
    """One place in a config's dictionary that names code or holds a user's object, such as one hook.

    `key` is its dotted path, such as `agent.hooks.shrink`, and `slot` says what that config key accepts. `holder` is
    the dictionary or list that it lies in, so `holder[position]` reads or replaces it.
    """

    key: str
    slot: Slot
    holder: Any
    position: str | int

    @property
    def long_form(self) -> dict[str, Any]:
        """The config entry as a dictionary with a `name`, even if it was written bare. The name may be an object."""
        value = self.holder[self.position]
        return value if isinstance(value, dict) else {"name": value}


def filled_slots(data: dict[str, Any], slots: Iterable[Slot] = SLOTS) -> Iterator[FilledSlot]:
    """Find each entry that is set under the keys that take code, in a config's dictionary that may not be valid yet."""
    for slot in slots:
        section, name = locate(data, slot.key)
        value = section.get(name)
        if value is None:
            continue
        if slot.form in (Form.NAME, Form.PLUG):
            yield FilledSlot(slot.key, slot, section, name)
        elif isinstance(value, dict if slot.form is Form.TABLE else list):
            for position in value if isinstance(value, dict) else range(len(value)):
                yield FilledSlot(slot.entry(position), slot, value, position)


def code_named_in(data: dict[str, Any], *stages: Stage) -> dict[str, str]:
    """Each name in a config's dictionary that would run a user's code, by its dotted key.

    With `stages`, only the code for those parts of a run counts. A torso that the config holds as a graph is data.
    """
    network, _ = locate(data, TORSO.key)
    slots = [slot for slot in SLOTS if slot.stage in stages or not stages]
    slots = [slot for slot in slots if not (slot is TORSO and network.get("graph"))]
    named = [(filled, filled.long_form.get("name")) for filled in filled_slots(data, slots)]
    return {filled.key: name for filled, name in named if isinstance(name, str) and filled.slot.runs_code(name)}
