"""The `network` section of a config."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, JsonValue, field_validator, model_validator

from argmax.errors import did_you_mean
from argmax.settings import Integer, NonNegative, PositiveCount, Real, Settings

BUILT_IN = ("auto", "mlp", "nature", "impala", "minatar")
ATOMS = {"scalar": 1, "categorical": 51, "quantile": 200, "implicit": 32}


class NetworkSettings(Settings):
    torso: str = "auto"
    """`mlp`, `nature`, `impala`, `minatar` or `my_module:MyChain`. `auto` goes by the observations' shape."""
    kwargs: dict[str, JsonValue] = {}
    """Arguments for your own link's class."""
    whole: bool = False
    """Your own link gives the Q-values itself, so no layer is added to it."""
    hidden: Annotated[list[PositiveCount], Field(max_length=100)] | None = None
    """Fully connected layers after the torso. By default [128, 128], [512], [256] and [128] for the four built in."""
    layer_norm: bool = False
    """Layer normalization in each hidden layer."""
    dueling: bool = False
    """The output is a state's value plus each action's advantage."""
    noisy: bool = False
    """The fully connected layers have learned, factorized noise."""
    noise_scale: NonNegative = 0.5
    """The noise's size at the start: σ₀."""
    head: Literal["scalar", "categorical", "quantile", "implicit"] = "scalar"
    """What is learned for each action: its value, or its distribution of returns in one of three forms."""
    atoms: Annotated[Integer, Field(ge=1, le=4096)] | None = None
    """Numbers in that distribution: by default 51 for `categorical`, 200 for `quantile` and 32 for `implicit`."""
    v_min: Real = -10.0
    """The lowest return that a `categorical` head can express."""
    v_max: Real = 10.0
    """The highest."""

    @field_validator("torso")
    @classmethod
    def _known_torso(cls, torso: str) -> str:
        if torso not in BUILT_IN and ":" not in torso:
            raise ValueError(
                f"'{torso}' is none of {', '.join(BUILT_IN)}, nor my_module:MyChain.{did_you_mean(torso, BUILT_IN)}"
            )
        return torso

    @field_validator("hidden", mode="before")
    @classmethod
    def _one_layer(cls, hidden: Any) -> Any:
        return [hidden] if isinstance(hidden, int) else hidden

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.head == "categorical" and (self.v_min >= self.v_max or self.atoms == 1):
            raise ValueError("a categorical head needs v_min below v_max, and at least 2 atoms.")
        if (self.whole or self.kwargs) and ":" not in self.torso:
            raise ValueError("whole and kwargs are for a link of your own, named in torso as my_module:MyChain.")
        if self.whole and (self.adds_layers or self.hidden):
            raise ValueError("a whole link takes no hidden, layer_norm, dueling, noisy or head. Set whole to false.")
        return self

    @property
    def adds_layers(self) -> bool:
        return self.layer_norm or self.dueling or self.noisy or self.head != "scalar"

    @property
    def outputs_per_action(self) -> int:
        return 1 if self.head == "scalar" else self.atoms or ATOMS[self.head]
