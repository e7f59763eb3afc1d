"""Writes a `Map`'s formula as C++, for the kernels of `map.cu`."""

import math
from collections.abc import Callable
from pathlib import Path

from argmax.engine.cuda.cupy_types import CupyArray
from argmax.engine.cuda.kernels import THREADS, CudaKernel, blocks_for, literal, parameters
from argmax.engine.plan.formulas import Call, Constant, Formula
from argmax.engine.plan.operations import STARTING_VALUES, Map
from argmax.engine.plan.views import View

SOURCE = Path(__file__).with_name("map.cu")
TERMS_FOR_A_THREAD = 8  # a longer sum is shared among more threads, up to a block

_TEMPLATES = {
    "add": "{} + {}",
    "subtract": "{} - {}",
    "multiply": "{} * {}",
    "divide": "{} / {}",
    "greater": "{} > {}",
    "greater_equal": "{} >= {}",
    "equal": "{} == {}",
    "power": "pow({}, {})",
    "where": "{} != 0 ? {} : {}",
    "absolute": "fabs({})",
}


def map_kernel(operation: Map, array_of: Callable[[View], CupyArray]) -> CudaKernel:
    """Generate the CUDA kernel of an elementwise operation or a reduction. `array_of` gives each view's array."""
    operation = operation.simplified()
    views = list(dict.fromkeys([*operation.writes(), *operation.reads()]))
    arrays = [array_of(view) for view in views]
    shape = operation.shape
    first_summed = len(shape) - views[0].strides.count(0)
    kept = math.prod(shape[:first_summed])
    summed = math.prod(shape[first_summed:])
    positions = _positions("kept", shape[:first_summed]) + _positions("term", shape[first_summed:])

    def element(view: View) -> str:
        offsets = [f"{at} * {literal(stride)}" for at, stride in zip(positions, view.strides, strict=True) if stride]
        return f"a{views.index(view)}[{' + '.join(offsets) or 0}]"

    body = _Body(element)
    results = [body.name_of(formula) for _, formula in operation.assignments]
    largest = max(kept * summed, *(view.buffer.size for view in views))
    members = f"  typedef {'double' if operation.is_double else 'float'} Real;\n"
    members += f"  typedef {'int' if largest < 2**30 else 'long long'} Index;\n"

    def method(signature: str, lines: list[str]) -> str:
        return f"  static __device__ {signature}, {parameters(arrays)}) {{\n    " + "\n    ".join(lines) + "\n  }\n"

    if not operation.reduces:
        stores = [f"{element(view)} = {result};" for view, result in zip(operation.writes(), results, strict=True)]
        members += method("void assign(Index kept", body.lines + stores)
        return CudaKernel(SOURCE, "elementwise", {"KEPT": kept}, arrays, blocks_for(kept), members)
    members += method("Real value(Index kept, Index term", [*body.lines, f"return {results[0]};"])
    members += method("void store(Index kept, Real total", [f"{element(views[0])} = total;"])
    members += f"  static __device__ Real start() {{ return {literal(STARTING_VALUES[operation.reduction])}; }}\n"
    team_size = min(1 << (math.ceil(summed / TERMS_FOR_A_THREAD) - 1).bit_length(), THREADS)
    constants = {
        "KEPT": kept,
        "SUMMED": summed,
        "TEAM_SIZE": team_size,
        "IS_MAXIMUM": operation.reduction == "maximum",
    }
    return CudaKernel(SOURCE, "reduce_axes", constants, arrays, blocks_for(kept * team_size), members)


def _positions(index: str, sizes: tuple[int, ...]) -> list[str]:
    """C++ expressions for the position along each axis, given the name of a flat index in C order."""
    return [f"({index} / {literal(math.prod(sizes[axis + 1 :]))} % {literal(size)})" for axis, size in enumerate(sizes)]


class _Body:
    """Collects the C++ lines that compute some formulas, with one variable for each distinct subformula."""

    def __init__(self, element: Callable[[View], str]) -> None:
        self.lines: list[str] = []
        self._element = element
        self._names: dict[Formula, str] = {}

    def name_of(self, formula: Formula) -> str:
        """The name of the C++ variable that holds a formula's value. Lines that compute it are added if it is new."""
        if formula not in self._names:
            expression = self._expression(formula)
            name = f"v{len(self._names)}"
            self._names[formula] = name
            self.lines.append(f"const Real {name} = {expression};")
        return self._names[formula]

    def _expression(self, formula: Formula) -> str:
        if isinstance(formula, Constant):
            return literal(formula.value)
        if isinstance(formula, View):
            return self._element(formula)
        assert isinstance(formula, Call)
        names = [self.name_of(argument) for argument in formula.arguments]
        template = _TEMPLATES.get(formula.function)
        return template.format(*names) if template else f"{formula.function}({', '.join(names)})"
