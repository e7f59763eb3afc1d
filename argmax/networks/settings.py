"""The `network` section of a config."""

from typing import Annotated, ClassVar, Literal, Self

from pydantic import Field, model_validator

from argmax.envs.encoding.factored import ActionForm
from argmax.networks.head_kinds import HeadKind, head_kind
from argmax.plugs import slots
from argmax.plugs.settings import Plug, plug_name
from argmax.plugs.slots import is_custom
from argmax.settings.arguments import Arguments
from argmax.settings.base import Settings
from argmax.settings.conditions import NEEDS_MEMORY
from argmax.settings.facts import NOT_THE_EXPERIMENT, FixedByWeights, IdleIf
from argmax.settings.values import (
    ONE_OR_LIST,
    Fraction,
    FractionBelowOne,
    Integer,
    NonNegative,
    Positive,
    PositiveCount,
    Real,
)

_SHAPES_LAYERS = FixedByWeights("layers")
_SHAPES_MEMORY = FixedByWeights("recurrence")
_SHAPES_HEAD = FixedByWeights("head")
# A torso is left at `auto` only where the observations are not yet known, or have images among their parts.
_NEEDS_PLAIN_CONVOLUTIONS = IdleIf(
    lambda at: at.section.torso not in ("nature", "minatar", "auto"), "the torso is neither nature nor minatar"
)
_NEEDS_CONVOLUTIONS = IdleIf(
    lambda at: at.section.torso == "mlp" or at.section.has_custom_torso, "the torso has no built-in convolutions"
)
_NEEDS_SUPPORT = IdleIf(
    lambda at: not at.section.head_kind.has_fixed_support, "the head is not categorical or hl_gauss"
)
_NEEDS_ENSEMBLE = IdleIf(lambda at: not at.section.is_ensemble, "the head is not an ensemble")


class NetworkSettings(Settings):
    """The `network` section: the torso, the layers after it, and the head."""

    shorthand: ClassVar[str | None] = "torso"

    torso: Annotated[str, slots.TORSO.validator, _SHAPES_LAYERS] = "auto"
    """`mlp`, `nature`, `impala`, `minatar`, `board`, or your own link or PyTorch module as `my_module:MyNetwork`.
    `auto` goes by the observations' shape."""
    kwargs: Arguments = {}
    """Arguments for your own link's class."""
    graph: Annotated[str | None, _SHAPES_LAYERS, NOT_THE_EXPERIMENT] = None
    """The [translation](pytorch.md) of a torso that is a PyTorch module, as JSON. Argmax fills it in."""
    whole: Annotated[bool, _SHAPES_LAYERS] = False
    """Your own link gives the Q-values itself, so no layer is added to it."""
    parts: Annotated[
        bool | None,
        _SHAPES_LAYERS,
        IdleIf(lambda at: at.run.observes_one_array and not at.section.parts, "the observation is one array"),
    ] = None
    """Take a Dict or a Tuple part by part. By default, true if it has an image and the torso is built in."""
    normalize: Annotated[bool, _SHAPES_LAYERS] = False
    """Bring the observations to mean 0 and deviation 1, with running statistics that the policy keeps."""
    freeze: Annotated[list[str], ONE_OR_LIST] = []
    """Layers that do not learn, by the start of their weights' names, such as `torso` or `hidden/0`."""
    hidden: Annotated[Annotated[list[PositiveCount], Field(max_length=100)] | None, ONE_OR_LIST, _SHAPES_LAYERS] = None
    """The widths of the fully connected layers after the torso. By default [128, 128] for `mlp`, [512] for `nature`,
    [256] for `impala`, [128] for `minatar` and none for `board`."""
    layer_norm: Annotated[
        bool, _SHAPES_LAYERS, IdleIf(lambda at: not at.section.hidden, "network.hidden has no layers")
    ] = False
    """Layer normalization in each hidden layer."""
    channel_norm: Annotated[bool, _SHAPES_LAYERS, _NEEDS_PLAIN_CONVOLUTIONS] = False
    """Layer normalization over the channels, after each convolution of the `nature` and `minatar` torsos."""
    width: Annotated[Positive, Field(le=32, multiple_of=0.25), _SHAPES_LAYERS, _NEEDS_CONVOLUTIONS] = 1.0
    """Multiplies the channels of a built-in torso's convolutions, in steps of 0.25. At 0.5, `nature` has 16, 32
    and 32."""
    padded: Annotated[bool, _SHAPES_LAYERS, _NEEDS_PLAIN_CONVOLUTIONS] = False
    """The convolutions of `nature` and `minatar` pad their inputs, as Dopamine's do: 11×11 on Atari, and not 7×7."""
    input_scale: Annotated[Positive, _SHAPES_LAYERS, _NEEDS_PLAIN_CONVOLUTIONS] = 1.0
    """The `nature` and `minatar` torsos multiply their input by this. Pixels are already scaled to between 0 and 1."""
    spectral_norm: Annotated[
        bool, _SHAPES_LAYERS, _NEEDS_CONVOLUTIONS, IdleIf(lambda at: at.section.torso == "board", "the torso is board")
    ] = False
    """Spectral normalization of a built-in torso's convolutions. In `impala`, it is of the residual blocks' alone."""
    pool: Annotated[Annotated[PositiveCount, Field(le=64)] | None, _SHAPES_LAYERS] = None
    """Adaptive max pooling of the torso's output, to this many rows and columns."""
    min_max: Annotated[bool, _SHAPES_LAYERS] = False
    """Scale the torso's output for each observation so that it spans 0 to 1."""
    init: Annotated[
        Literal["usual", "orthogonal", "glorot", "uniform", "truncated_normal", "he"],
        IdleIf(lambda at: at.section.whole, "the link is whole, and keeps its own weights"),
    ] = "usual"
    """How the built-in linear layers and convolutions are initialized. `usual` is He initialization with a small last
    layer. `orthogonal` is CleanRL's, `glorot` is Dopamine's and Keras's, `uniform` is DQN Zoo's and PyTorch's,
    `truncated_normal` is Sonnet's, and `he` is purejaxql's. Noisy layers have their own way."""
    memory: Annotated[Plug | None, slots.MEMORY.validator, _SHAPES_MEMORY] = None
    """A recurrent layer after the first hidden one: `lstm`, `gru`, or your own as `my_module:MyCell`."""
    memory_size: Annotated[
        PositiveCount,
        Field(le=16_384),
        _SHAPES_MEMORY,
        NEEDS_MEMORY,
        IdleIf(lambda at: is_custom(plug_name(at.section.memory)), "the memory is your own"),
    ] = 64
    """The units in an `lstm` or a `gru`."""
    dueling: Annotated[bool, _SHAPES_LAYERS] = False
    """The output is a state's value plus each action's advantage."""
    separate_streams: Annotated[
        bool, _SHAPES_LAYERS, IdleIf(lambda at: not at.section.dueling, "network.dueling is off")
    ] = False
    """The value and the advantages each have a last hidden layer of their own, and do not share one."""
    noisy: Annotated[bool, _SHAPES_LAYERS] = False
    """The fully connected layers have learned, factorized noise."""
    noise_scale: Annotated[NonNegative, IdleIf(lambda at: not at.section.noisy, "network.noisy is off")] = 0.5
    """The noise's size at the start: σ₀."""
    head: Annotated[Plug, slots.HEAD.validator, _SHAPES_HEAD] = "scalar"
    """`scalar` learns each action's value; `categorical`, `quantile` and `implicit` its distribution; `hl_gauss`
    learns the value by classification; `constrained` is BCQ's; `ensemble` learns several values. Or your own."""
    actions: Annotated[ActionForm, _SHAPES_HEAD] = "auto"
    """`joint` has an output for each combination of an action's choices, and `factored` one for each choice. `auto` is
    joint for a Discrete and for a MultiDiscrete of up to 4,096 combinations, and otherwise factored."""
    atoms: Annotated[
        Annotated[Integer, Field(ge=1, le=4096)] | None,
        _SHAPES_HEAD,
        IdleIf(lambda at: at.section.is_ensemble, "an ensemble's size is network.members"),
        IdleIf(lambda at: not at.section.head_kind.is_distributional, "the head is not distributional"),
    ] = None
    """Numbers in that distribution: by default 51 for `categorical`, 101 for `hl_gauss`, 200 for `quantile` and 32 for
    `implicit`."""
    v_min: Annotated[Real, _SHAPES_HEAD, _NEEDS_SUPPORT] = -10.0
    """The lowest return that a `categorical` or `hl_gauss` head can express."""
    v_max: Annotated[Real, _SHAPES_HEAD, _NEEDS_SUPPORT] = 10.0
    """The highest return that a `categorical` or `hl_gauss` head can express."""
    threshold: Annotated[
        FractionBelowOne, IdleIf(lambda at: at.section.head != "constrained", "the head is not constrained")
    ] = 0.3
    """A `constrained` head rules out an action whose probability is below `threshold` × that of the likeliest one."""
    members: Annotated[Integer, Field(ge=1, le=4096), _SHAPES_HEAD, _NEEDS_ENSEMBLE] = 10
    """The networks in an `ensemble`. They share the torso, and each has hidden layers of its own."""
    prior_scale: Annotated[NonNegative, _SHAPES_HEAD, _NEEDS_ENSEMBLE] = 3.0
    """Each member adds a fixed random network, its prior, scaled by this factor. 0 leaves the priors out."""
    member_share: Annotated[Fraction, Field(gt=0), _NEEDS_ENSEMBLE] = 0.5
    """The chance that a member learns from a stored step."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        fewest = self.head_kind.fewest_atoms
        if self.head_kind.has_fixed_support and (self.v_min >= self.v_max or self.outputs_per_action < fewest):
            raise ValueError(f"a {plug_name(self.head)} head needs v_min below v_max, and at least {fewest} atoms.")
        if (self.whole or self.kwargs) and not self.has_custom_torso:
            raise ValueError("whole and kwargs are for a link of your own, named in torso as my_module:MyChain.")
        if self.graph is not None and not self.has_custom_torso:
            raise ValueError("graph is the translation of a PyTorch module, and torso names none. Set graph to null.")
        if self.whole and (self.adds_layers or self.hidden):
            raise ValueError(
                "a whole link takes no hidden, layer_norm, dueling, noisy, memory, pool, min_max or head. Set whole to "
                "false, or turn those off, also where a config that you extend sets them."
            )
        if self.is_ensemble and self.noisy:
            raise ValueError("an ensemble explores with its members, and has no noisy layers. Set noisy to false.")
        if self.has_custom_head and self.atoms:
            raise ValueError("a head of your own says by itself how many atoms it has. Leave atoms out.")
        return self

    @property
    def has_custom_torso(self) -> bool:
        """Whether the torso is a user's link."""
        return is_custom(self.torso)

    @property
    def has_custom_head(self) -> bool:
        """Whether the head is a user's class."""
        return is_custom(plug_name(self.head))

    @property
    def head_kind(self) -> HeadKind:
        """What `network.head` implies for the layers and the config, such as how many outputs an action has."""
        return head_kind(plug_name(self.head))

    @property
    def is_ensemble(self) -> bool:
        """Whether the network is several members that share a torso."""
        return self.head == "ensemble"

    @property
    def adds_layers(self) -> bool:
        """Whether any key, `hidden` apart, asks for a layer that Argmax would have to put after a user's link."""
        switches = (self.layer_norm, self.dueling, self.noisy, self.memory, self.pool, self.min_max)
        return any(switches) or self.head_kind.has_atom_axis

    @property
    def outputs_per_action(self) -> int:
        """How many numbers the network gives for each action, if its head is a built-in one."""
        kind = self.head_kind
        return (kind.is_distributional and self.atoms) or kind.atoms or self.members
