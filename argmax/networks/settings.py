"""The `network` section of a config."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from argmax.settings.arguments import Arguments
from argmax.settings.base import (
    Fraction,
    FractionBelowOne,
    Integer,
    NonNegative,
    Plug,
    PositiveCount,
    Real,
    Settings,
    known_plug,
    plug_name,
)

BUILT_IN = ("auto", "mlp", "nature", "impala", "minatar")
ATOMS = {"scalar": 1, "categorical": 51, "quantile": 200, "implicit": 32, "constrained": 2}
HEADS = (*ATOMS, "ensemble")
SINGLE_VALUE_HEADS = ("scalar", "constrained", "ensemble")  # those that learn by a Huber or a squared TD error


class NetworkSettings(Settings):
    torso: str = "auto"
    """`mlp`, `nature`, `impala`, `minatar` or `my_module:MyChain`. `auto` goes by the observations' shape."""
    kwargs: Arguments = {}
    """Arguments for your own link's class."""
    whole: bool = False
    """Your own link gives the Q-values itself, so no layer is added to it."""
    parts: bool | None = None
    """Take a Dict or a Tuple part by part. By default, true if it has an image and the torso is built in."""
    normalize: bool = False
    """Bring the observations to mean 0 and deviation 1, with running statistics that the policy keeps."""
    freeze: list[str] = []
    """Layers that do not learn, by the start of their weights' names, such as `torso` or `hidden/0`."""
    hidden: Annotated[list[PositiveCount], Field(max_length=100)] | None = None
    """The widths of the fully connected layers after the torso. By default [128, 128] for `mlp`, [512] for `nature`,
    [256] for `impala` and [128] for `minatar`."""
    layer_norm: bool = False
    """Layer normalization in each hidden layer."""
    channel_norm: bool = False
    """Layer normalization over the channels, after each convolution of the `nature` and `minatar` torsos."""
    width: Annotated[PositiveCount, Field(le=32)] = 1
    """Multiplies the channels of a built-in torso's convolutions."""
    padded: bool = False
    """The convolutions of `nature` and `minatar` pad their inputs, as Dopamine's do: 11×11 on Atari, and not 7×7."""
    spectral_norm: bool = False
    """Spectral normalization of a built-in torso's convolutions. In `impala`, it is of the residual blocks' alone."""
    pool: Annotated[PositiveCount, Field(le=64)] | None = None
    """Adaptive max pooling of the torso's output, to this many rows and columns."""
    min_max: bool = False
    """Scale the torso's output for each observation so that it spans 0 to 1."""
    init: Literal["usual", "orthogonal", "glorot"] = "usual"
    """How the built-in linear layers and convolutions are initialized. `usual` is He initialization with a small last
    layer, `orthogonal` is CleanRL's, and `glorot` is Dopamine's. Noisy layers have their own way."""
    memory: Plug | None = None
    """A recurrent layer after the first hidden one: `lstm`, `gru`, or your own as `my_module:MyCell`."""
    memory_size: Annotated[PositiveCount, Field(le=16_384)] = 64
    """The units in an `lstm` or a `gru`."""
    dueling: bool = False
    """The output is a state's value plus each action's advantage."""
    separate_streams: bool = False
    """The value and the advantages each have a last hidden layer of their own, and do not share one."""
    noisy: bool = False
    """The fully connected layers have learned, factorized noise."""
    noise_scale: NonNegative = 0.5
    """The noise's size at the start: σ₀."""
    head: Plug = "scalar"
    """`scalar` learns each action's value; `categorical`, `quantile` and `implicit` its distribution; `constrained`
    is BCQ's; `ensemble` learns several values of each action. Or your own."""
    atoms: Annotated[Integer, Field(ge=1, le=4096)] | None = None
    """Numbers in that distribution: by default 51 for `categorical`, 200 for `quantile` and 32 for `implicit`."""
    v_min: Real = -10.0
    """The lowest return that a `categorical` head can express."""
    v_max: Real = 10.0
    """The highest return that a `categorical` head can express."""
    threshold: FractionBelowOne = 0.3
    """A `constrained` head rules out an action whose probability is below `threshold` × that of the likeliest one."""
    members: Annotated[Integer, Field(ge=1, le=4096)] = 10
    """The networks in an `ensemble`. They share the torso, and each has hidden layers of its own."""
    prior_scale: NonNegative = 3.0
    """Each member adds a fixed random network, its prior, scaled by this factor. 0 leaves the priors out."""
    member_share: Annotated[Fraction, Field(gt=0)] = 0.5
    """The chance that a member learns from a stored step."""

    @field_validator("torso")
    @classmethod
    def _known_torso(cls, torso: str) -> str:
        return known_plug(torso, BUILT_IN)

    @field_validator("head")
    @classmethod
    def _known_head(cls, head: Plug) -> Plug:
        return known_plug(head, HEADS)

    @field_validator("memory")
    @classmethod
    def _known_memory(cls, memory: Plug | None) -> Plug | None:
        return known_plug(memory, ("lstm", "gru"))

    @field_validator("hidden", mode="before")
    @classmethod
    def _one_layer(cls, hidden: Any) -> Any:
        return [hidden] if isinstance(hidden, int) else hidden

    @field_validator("freeze", mode="before")
    @classmethod
    def _one_name(cls, names: Any) -> Any:
        return [names] if isinstance(names, str) else names or []

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.head == "categorical" and (self.v_min >= self.v_max or self.atoms == 1):
            raise ValueError("a categorical head needs v_min below v_max, and at least 2 atoms.")
        if (self.whole or self.kwargs) and ":" not in self.torso:
            raise ValueError("whole and kwargs are for a link of your own, named in torso as my_module:MyChain.")
        if self.whole and (self.adds_layers or self.hidden):
            raise ValueError(
                "a whole link takes no hidden, layer_norm, dueling, noisy, memory, pool, min_max or head. Set whole to "
                "false, or turn those off, also where a config that you extend sets them."
            )
        if self.head == "ensemble" and self.noisy:
            raise ValueError("an ensemble explores with its members, and has no noisy layers. Set noisy to false.")
        if self.has_custom_head and self.atoms:
            raise ValueError("a head of your own says by itself how many atoms it has. Leave atoms out.")
        return self

    @property
    def has_custom_head(self) -> bool:
        return plug_name(self.head) not in HEADS

    @property
    def is_distributional(self) -> bool:
        return self.head in ("categorical", "quantile", "implicit")

    @property
    def adds_layers(self) -> bool:
        switches = (self.layer_norm, self.dueling, self.noisy, self.memory, self.pool, self.min_max)
        return any(switches) or self.head != "scalar"

    @property
    def outputs_per_action(self) -> int:
        """For a built-in head."""
        if self.head == "ensemble":
            return self.members
        return (self.is_distributional and self.atoms) or ATOMS[plug_name(self.head)]
