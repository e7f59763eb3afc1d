"""Chooses the engine."""

from typing import Literal

import numpy as np

from argmax.engine.arrays import Link
from argmax.engine.base import Engine
from argmax.engine.compiled import CompiledEngine, refuse_or_warn
from argmax.engine.devices import Device
from argmax.engine.eager import EagerEngine
from argmax.engine.optimizers import OptimizerSettings
from argmax.engine.schedules import Schedule

EngineName = Literal["auto", "compiled", "eager"]


def make_engine(
    name: EngineName, link: Link, device: Device, optimizer: OptimizerSettings, rate: Schedule, seed: int
) -> Engine:
    insist = name == "compiled"
    if name != "eager":
        if all(parameter.dtype == np.float32 for parameter in link.params(False)):
            return CompiledEngine(link, device, optimizer, rate, seed, insist)
        refuse_or_warn("some of its parameters are not float32", insist)
    return EagerEngine(link, device, optimizer, rate, seed)
