"""A user's code is traced again from time to time, at first without computing its costly nodes."""

import math

import numpy as np
import pytest

from argmax import F, L, chainer
from argmax.engine.guards.guard import Guard
from argmax.engine.not_compilable import NotCompilableError
from argmax.engine.programs import Program
from argmax.engine.verification.plan_check import require_unchanged, trace_program


def traced(function):
    layer = L.Linear(2, 2, initialW=np.eye(2, dtype=np.float32))
    inputs = {"x": np.ones((2, 2), np.float32)}
    program = Program(lambda x: {"y": function(layer(x))}, inputs, [Guard(lambda: [layer, function])])
    return program, trace_program(program).trace


def test_tracing_again_multiplies_no_matrices_and_sees_a_change(monkeypatch):
    monkeypatch.setattr(math, "hidden_scale", 1.0, raising=False)
    program, first = traced(lambda h: h * math.hidden_scale)
    with monkeypatch.context() as patch:
        patch.setattr(chainer.functions.connection.linear.LinearFunction, "forward", None)
        require_unchanged(program, first)
    math.hidden_scale = 2.0
    with pytest.raises(NotCompilableError, match="its steps differ"):
        require_unchanged(program, first)


def test_code_that_fails_on_zeros_is_traced_with_real_numbers():
    require_unchanged(*traced(lambda h: F.inv(h)))
