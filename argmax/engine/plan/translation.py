"""Translates a plain Python function over arrays into a routine: scalar statements that each device makes a kernel of.

The function may use assignments, `if`, `for`, `while`, arithmetic, comparisons, elements of arrays, the functions in
`BUILT_IN`, and other functions or methods like itself, whose only `return` is their last statement. All that does not
depend on an array's contents is worked out during translation: a branch on a setting leaves no trace, and a loop over a
list is unrolled.

The routine does what Python would, with two limits: `//` and `%` are for numbers that are not negative, and both sides
of `and`, `or` and `x if c else y` are computed.
"""

import ast
import functools
import inspect
import math
import operator
import textwrap
from collections.abc import Callable
from typing import Any

from argmax.engine.arrays import Array, is_array
from argmax.engine.plan.routines import (
    Applied,
    Assignment,
    Branch,
    Element,
    Expression,
    ForLoop,
    Local,
    Number,
    Routine,
    Statement,
    Statements,
    WhileLoop,
    in_blocks,
    in_parallel,
    single,
)
from argmax.engine.plan.views import View

OPERATORS: dict[type, str] = {
    ast.Add: "add",
    ast.Sub: "sub",
    ast.Mult: "mul",
    ast.Div: "truediv",
    ast.Pow: "pow",
    ast.FloorDiv: "floordiv",
    ast.Mod: "mod",
    ast.And: "and_",
    ast.Or: "or_",
    ast.Lt: "lt",
    ast.LtE: "le",
    ast.Gt: "gt",
    ast.GtE: "ge",
    ast.Eq: "eq",
    ast.NotEq: "ne",
    ast.Is: "is_",
    ast.IsNot: "is_not",
}
"""For each operator that translated code may use, the name of its function in Python's module `operator`."""
BUILT_IN = (abs, min, max, int, float, single, math.log)
"""The functions that translated code may call on numbers that are known only at run time, besides its own helpers."""
_ON_REALS = {"truediv", "pow", "abs", "single", "float", "log"}  # these functions take their arguments as reals
_GIVE_INTEGERS = {"lt", "le", "gt", "ge", "eq", "ne", "int"}  # these give an integer, even from reals

Scope = dict[str, Any]
"""What each name in a function stands for during translation: a run-time expression, or any Python object."""


def routine(function: Callable[..., None], *arguments: Any) -> Routine:
    """Translate the plain Python call `function(*arguments)` into an operation that a device compiles to a kernel.

    Nothing runs yet. Each run of the operation has the effect that the call would have on the arrays that it reaches.
    """
    translator = _Translator()
    translator.call(function, list(arguments))
    views = {key: view for key, (_, view) in translator.operands.items()}
    written = tuple(view for key, view in views.items() if key in translator.written)
    if translator.blocks and len(translator.statements) > 1:
        raise TypeError("a routine with an `in_blocks` loop can have no statement outside it")
    body = tuple(translator.statements)
    return Routine(body, tuple(translator.locals), tuple(views.values()), written, translator.blocks)


class _Translator:
    """Walks a Python function's syntax tree, and collects the statements, locals and arrays to make a kernel of."""

    def __init__(self) -> None:
        self.statements: list[Statement] = []  # of the block that is being translated
        self.locals: list[Local] = []
        self.operands: dict[int, tuple[int, View]] = {}  # each array's number and view, by the array's id
        self.written: set[int] = set()  # the ids of the arrays that are assigned to
        self.blocks = 0

    def call(self, function: Any, arguments: list[Any]) -> Any:
        """Translate a call of a Python function, by inlining its statements into the kernel code being collected.

        It gives what the function returns: a Python object, or an `Expression` if that is known only at run time.
        """
        if inspect.ismethod(function):
            return self.call(function.__func__, [function.__self__, *arguments])
        definition = _syntax_tree(function)
        scope = dict(function.__builtins__) | function.__globals__
        for parameter, value in zip(definition.args.args, arguments, strict=True):
            scope[parameter.arg] = self._store_in_local(value) if isinstance(value, Expression) else value
        *statements, last = definition.body
        for statement in statements:
            self._statement(statement, scope)
        if isinstance(last, ast.Return) and last.value:
            return self._evaluate(last.value, scope)
        return self._statement(last, scope)

    def _statement(self, node: ast.stmt, scope: Scope) -> None:
        match node:
            case ast.Expr(value):
                self._evaluate(value, scope)
            case ast.Assign([target], value):
                self._assign(target, self._evaluate(value, scope), scope)
            case ast.AugAssign(target, op, value):
                self._assign(target, self._evaluate(ast.BinOp(target, op, value), scope), scope)
            case ast.If(test, then, otherwise):
                condition = self._evaluate(test, scope)
                if isinstance(condition, Expression):
                    self.statements.append(Branch(condition, self._block(then, scope), self._block(otherwise, scope)))
                else:
                    self.statements += self._block(then if condition else otherwise, scope)
            case ast.For(ast.Name(name), ast.Call(ast.Name(kind), [count])) if scope[kind] in (range, in_parallel):
                limit = self._store_in_local(self._evaluate(count, scope))
                counter = self._new_local(is_real=False)
                scope[name] = counter
                self.statements.append(
                    ForLoop(counter, limit, self._block(node.body, scope), scope[kind] is in_parallel)
                )
            case ast.For(ast.Name(name), ast.Call(ast.Name(kind), [count])) if scope[kind] is in_blocks:
                self.blocks = operator.index(self._evaluate(count, scope))
                counter = self._new_local(is_real=False)
                scope[name] = counter
                body = self._block(node.body, scope)
                self.statements.append(ForLoop(counter, _as_expression(self.blocks), body, is_parallel=False))
            case ast.While(test, statements, []):
                self.statements.append(WhileLoop(self._condition(test, scope), self._block(statements, scope)))
            case ast.For(ast.Name(name), values):
                for item in self._evaluate(values, scope):
                    scope[name] = item
                    self.statements += self._block(node.body, scope)
            case _:
                raise TypeError(f"a routine cannot have the statement `{ast.unparse(node)}`")

    def _block(self, nodes: list[ast.stmt], scope: Scope) -> Statements:
        outer = self.statements
        self.statements = []
        for node in nodes:
            self._statement(node, scope)
        block = tuple(self.statements)
        self.statements = outer
        return block

    def _condition(self, test: ast.expr, scope: Scope) -> Expression:
        """The condition of a `while`. It is computed at each turn, so it must take no statements, as a call may."""
        count = len(self.statements)
        condition = _as_expression(self._evaluate(test, scope))
        if len(self.statements) > count:
            raise TypeError(f"in a routine, the condition `{ast.unparse(test)}` should be a plain expression")
        return condition

    def _assign(self, target: ast.expr, value: Any, scope: Scope) -> None:
        if isinstance(target, ast.Name) and target.id not in scope:
            scope[target.id] = self._store_in_local(value) if isinstance(value, Expression | int | float) else value
            return
        place = self._evaluate(target, scope)
        value = _as_expression(value)
        if not isinstance(place, Local | Element) or (value.is_real and not place.is_real):
            raise TypeError(f"in a routine, `{ast.unparse(target)}` is a constant, or an integer that is given a float")
        if isinstance(target, ast.Subscript):
            self.written.add(id(self._evaluate(target.value, scope)))
        self.statements.append(Assignment(place, _as_real(value) if place.is_real else value))

    def _evaluate(self, node: ast.expr, scope: Scope) -> Any:
        """The value of a syntax node: a Python object if it is known during translation, or else an `Expression`."""

        def each(*nodes: ast.expr) -> list[Any]:
            return [self._evaluate(part, scope) for part in nodes]

        match node:
            case ast.Constant(value):
                return value
            case ast.Name(name):
                return scope[name]
            case ast.Attribute(owner, name):
                return getattr(self._evaluate(owner, scope), name)
            case ast.Subscript(owner, index):
                array = self._evaluate(owner, scope)
                indices = each(*index.elts) if isinstance(index, ast.Tuple) else each(index)
                return self._element(array, indices) if _is_operand(array) else array[indices[0]]
            case ast.BinOp(left, op, right):
                return _operate(op, *each(left, right))
            case ast.UnaryOp(ast.USub(), operand):
                return _operate(ast.Mult(), -1, self._evaluate(operand, scope))
            case ast.UnaryOp(ast.Not(), operand):
                value = self._evaluate(operand, scope)
                return _operate(ast.Eq(), value, 0) if isinstance(value, Expression) else not value
            case ast.Compare(left, [comparison], [right]):
                return _operate(comparison, *each(left, right))
            case ast.BoolOp(op, parts):
                return functools.reduce(functools.partial(_operate, op), each(*parts))
            case ast.IfExp(test, then, otherwise):
                condition = self._evaluate(test, scope)
                if not isinstance(condition, Expression):
                    return self._evaluate(then if condition else otherwise, scope)
                choices = _promoted(each(then, otherwise))
                return Applied("where", (condition, *choices), choices[0].is_real)
            case ast.Call(callee, arguments, []):
                function = self._evaluate(callee, scope)
                values = each(*arguments)
                if function in BUILT_IN:
                    return _apply(function, values)
                is_python = inspect.isfunction(function) or inspect.ismethod(function)
                return self.call(function, values) if is_python else function(*values)
        raise TypeError(f"a routine cannot have the expression `{ast.unparse(node)}`")

    def _element(self, array: Array | View, indices: list[Any]) -> Element:
        view = array if isinstance(array, View) else View.of(array)
        number, view = self.operands.setdefault(id(array), (len(self.operands), view))
        steps = [_operate(ast.Mult(), place, stride) for place, stride in zip(indices, view.strides, strict=True)]
        offset = functools.reduce(functools.partial(_operate, ast.Add()), steps)
        return Element(number, view.buffer.dtype.name, _as_expression(offset), view.buffer.dtype.kind == "f")

    def _new_local(self, is_real: bool) -> Local:
        self.locals.append(Local(len(self.locals), is_real))
        return self.locals[-1]

    def _store_in_local(self, value: Any) -> Local:
        expression = _as_expression(value)
        local = self._new_local(expression.is_real)
        self.statements.append(Assignment(local, expression))
        return local


def _is_operand(value: object) -> bool:
    """Whether a routine reads a value's elements at run time: an array, or a view of one of a plan's temporaries."""
    return is_array(value) or isinstance(value, View)


@functools.cache
def _syntax_tree(function: Any) -> Any:
    return ast.parse(textwrap.dedent(inspect.getsource(function))).body[0]


def _operate(op: ast.AST, left: Any, right: Any) -> Any:
    return _apply(getattr(operator, OPERATORS[type(op)]), [left, right])


def _apply(function: Callable[..., Any], values: list[Any]) -> Any:
    """Call `function` if all values are known during translation, and otherwise make the expression of the call."""
    if not any(isinstance(value, Expression) for value in values):
        return function(*values)
    name = function.__name__
    arguments = _promoted(values, as_reals=name in _ON_REALS)
    if name == "float" or (name == "int" and not arguments[0].is_real):
        return arguments[0]
    return Applied(name, arguments, arguments[0].is_real and name not in _GIVE_INTEGERS)


def _promoted(values: list[Any], as_reals: bool = False) -> tuple[Expression, ...]:
    """The values as expressions of one type: reals if any is real or `as_reals` is set, and otherwise integers."""
    expressions = tuple(map(_as_expression, values))
    return tuple(map(_as_real, expressions)) if as_reals or any(e.is_real for e in expressions) else expressions


def _as_real(value: Expression) -> Expression:
    return value if value.is_real else Applied("float", (value,), True)


def _as_expression(value: Any) -> Expression:
    if isinstance(value, Expression):
        return value
    return Number(float(value), True) if isinstance(value, float) else Number(int(operator.index(value)), False)
