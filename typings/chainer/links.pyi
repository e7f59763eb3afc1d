"""The layers that the built-in networks are made of."""

from typing import Any

from chainer import Link, Parameter, Variable

class Linear(Link):
    W: Parameter
    b: Parameter
    def __init__(
        self, in_size: int | None, out_size: int, nobias: bool = False, initialW: Any = None, initial_bias: Any = None
    ) -> None: ...
    def forward(self, x: Variable) -> Variable: ...

class Convolution2D(Link):
    W: Parameter
    b: Parameter
    def __init__(self, in_channels: int | None, out_channels: int, **options: Any) -> None: ...

class LayerNormalization(Link):
    def __init__(self, size: int | None = None) -> None: ...
    def forward(self, x: Variable) -> Variable: ...

def __getattr__(name: str) -> Any: ...
