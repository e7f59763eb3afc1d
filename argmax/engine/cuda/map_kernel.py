"""Writes a `Map`'s formula as C++, for the kernels of `map.cu`."""

import functools
import math
from collections.abc import Callable, Sequence
from pathlib import Path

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


def map_kernel(operation: Map) -> CudaKernel:
    """Generate the CUDA kernel of an elementwise operation or a reduction, which has been simplified."""
    views = list(dict.fromkeys([*operation.writes(), *operation.reads()]))
    kept, summed, positions = _indexing(operation)
    members = _types(operation.is_double, kept * summed, views)
    if not operation.reduces:
        body = _Body(functools.partial(_element, views=views, positions=positions))
        results = [(view, body.name_of(formula)) for view, formula in operation.assignments]
        stores = [f"{_element(view, views, positions)} = {result};" for view, result in results]
        members += _method("void assign(Index kept", views, body.lines + stores)
        return CudaKernel(SOURCE, "elementwise", {"KEPT": kept}, views, blocks_for(kept), members)
    members += _reduction_methods(operation, views)
    members += _method("void store(Index kept, Real total", views, [f"{_element(views[0], views, positions)} = total;"])
    team_size = min(1 << (math.ceil(summed / TERMS_FOR_A_THREAD) - 1).bit_length(), THREADS)
    constants = {
        "KEPT": kept,
        "SUMMED": summed,
        "TEAM_SIZE": team_size,
        "IS_MAXIMUM": operation.reduction == "maximum",
    }
    return CudaKernel(SOURCE, "reduce_axes", constants, views, blocks_for(kept * team_size), members)


def partial_results_kernel(operation: Map, partial: View) -> CudaKernel:
    """Generate the first stage of a simplified reduction. `partial` is dense, with a last axis for a result's parts."""
    views = operation.reads()
    kept, summed, _ = _indexing(operation)
    kept_axes = len(partial.shape) - 1
    largest = max(views, key=lambda view: view.buffer.size, default=None)
    constants = {
        "KEPT": kept,
        "SUMMED": summed,
        "PARTS": partial.shape[-1],
        "RESULTS_ARE_NEIGHBOURS": bool(largest and 1 in largest.strides[:kept_axes]),
        "IS_MAXIMUM": operation.reduction == "maximum",
    }
    members = _types(operation.is_double, kept * summed, views) + _reduction_methods(operation, views)
    return CudaKernel(SOURCE, "reduce_parts", constants, [partial, *views], blocks_for(partial.size), members)


def gather_kernel(out: View, scatters: Sequence[tuple[View, Formula]]) -> CudaKernel:
    """Generate the kernel that sets each element of `out` to the sum of the terms that `(part, term)` pairs add to it.

    `out` is a whole buffer, and each part is a view of it. A thread finds its element's index in a part by dividing its
    offset by the part's strides, from the largest down. It adds the terms in their order.
    """
    views = list(dict.fromkeys([out, *(view for _, term in scatters for view in term.leaves())]))
    lines = ["Real total = 0;"]
    for part, term in scatters:
        positions = [f"p{axis}" if size > 1 else "0" for axis, size in enumerate(part.shape)]
        axes = [axis for axis in part.order if part.shape[axis] > 1]
        lines += [f"if (kept >= {literal(part.offset)}) {{", f"Index rest = kept - {literal(part.offset)};"]
        for axis in axes:
            stride = literal(part.strides[axis])
            lines.append(f"const Index p{axis} = rest / {stride}; rest %= {stride};")
        is_inside = " && ".join(["rest == 0", *(f"p{axis} < {literal(part.shape[axis])}" for axis in axes)])
        body = _Body(functools.partial(_element, views=views, positions=positions))
        result = body.name_of(term)
        lines += [f"if ({is_inside}) {{", *body.lines, f"total += {result};", "}}"]
    members = _types(False, out.size, views) + _method("void assign(Index kept", views, [*lines, "a0[kept] = total;"])
    return CudaKernel(SOURCE, "elementwise", {"KEPT": out.size}, views, blocks_for(out.size), members)


def _indexing(operation: Map) -> tuple[int, int, list[str]]:
    """A simplified map's number of results, the number of terms in each, and C++ for the position along each axis."""
    first_summed = len(operation.shape) - operation.writes()[0].strides.count(0)
    kept = operation.shape[:first_summed]
    summed = operation.shape[first_summed:]
    return math.prod(kept), math.prod(summed), _positions("kept", kept) + _positions("term", summed)


def _element(view: View, views: list[View], positions: Sequence[str]) -> str:
    """The C++ for a view's element at some positions. `views` are the arguments of the method that it stands in."""
    offsets = [f"{at} * {literal(stride)}" for at, stride in zip(positions, view.strides, strict=True) if stride]
    return f"a{views.index(view)}[{' + '.join(offsets) or 0}]"


def _types(is_double: bool, indices: int, views: Sequence[View]) -> str:
    largest = max([indices, *(view.buffer.size for view in views)])
    real = "double" if is_double else "float"
    return f"  typedef {real} Real;\n  typedef {'int' if largest < 2**30 else 'long long'} Index;\n"


def _method(start: str, views: Sequence[View], lines: list[str]) -> str:
    """The C++ of a method. `start` has its signature up to the parameters that stand for the views."""
    signature = f"{start}, {parameters(views)}" if views else start
    return f"  static __device__ {signature}) {{\n    " + "\n    ".join(lines) + "\n  }\n"


def _reduction_methods(operation: Map, views: list[View]) -> str:
    """The C++ of a reduction's methods `value`, which computes one term, and `start`."""
    body = _Body(functools.partial(_element, views=views, positions=_indexing(operation)[2]))
    result = body.name_of(operation.assignments[0][1])
    start = f"  static __device__ Real start() {{ return {literal(STARTING_VALUES[operation.reduction])}; }}\n"
    return _method("Real value(Index kept, Index term", views, [*body.lines, f"return {result};"]) + start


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
