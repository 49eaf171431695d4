"""Constraints such as `batch_size <= n_steps * n_envs`, read as syntax trees and never run as code."""

import ast
import math
import operator
from collections.abc import Callable, Mapping
from typing import Any

from tunerl.spec.problems import KeyPath, SpecError
from tunerl.spec.values import is_number

_MAX_LENGTH = 500
# For a strict limit that is reached exactly.
_LEAST_EXCESS = 1e-9
_WORDS = {"true": True, "false": False, "null": None}
_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: math.pow,  # overflows at once, where ** would compute 9**9**9
    ast.USub: operator.neg,
    ast.Not: operator.not_,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
}
_STRUCTURE = (ast.BinOp, ast.UnaryOp, ast.BoolOp, ast.Compare, ast.Constant, ast.And, ast.Or)


class Constraint:
    """One parsed constraint. Raises SpecError if the text is not an allowed comparison.

    :param example: What an error shows as a constraint that would do.
    """

    def __init__(self, text: str, path: KeyPath, example: str = "batch_size <= n_steps") -> None:
        self.text = text
        self.path = path
        self.names: set[str] = set()
        if len(text) > _MAX_LENGTH:
            raise self._error(f"is longer than {_MAX_LENGTH} characters. Split it into several.")
        try:
            self._tree = ast.parse(text.replace("\xa0", " ").strip(), mode="eval").body
        except (SyntaxError, ValueError, MemoryError, RecursionError):
            raise self._error(f"can't be read. Write a comparison, such as {example}.") from None
        self._inspect(self._tree)
        negation = isinstance(self._tree, ast.UnaryOp) and isinstance(self._tree.op, ast.Not)
        if not (negation or isinstance(self._tree, ast.Compare | ast.BoolOp)):
            raise self._error(f"compares nothing. Write a comparison, such as {example}.")

    def holds(self, values: Mapping[str, Any]) -> bool:
        """Whether the values satisfy the constraint. Also true if `when` has left a name without a value."""
        if not self.names <= values.keys():
            return True
        try:
            return bool(self._evaluate(self._tree, values))
        except (ArithmeticError, ValueError):
            return False
        except TypeError:
            raise self._error(f"can't be computed for {dict(values)}. Use numbers in arithmetic.") from None

    @property
    def has_only_numbers(self) -> bool:
        constants = [node.value for node in ast.walk(self._tree) if isinstance(node, ast.Constant)]
        words = [node.id for node in ast.walk(self._tree) if isinstance(node, ast.Name) and node.id in _WORDS]
        return all(map(is_number, constants)) and not words

    def excess(self, values: Mapping[str, float]) -> float:
        """How far these numbers are from satisfying it, as a share of its limit. It is 0 or less if they do.

        For `x <= 5`, an `x` of 6 gives 0.2, and one of 4 gives -0.2.
        """
        try:
            distance = self._distance(self._tree, values)
        except (ArithmeticError, ValueError):
            return math.inf
        if self.holds(values):
            return min(distance, 0)
        return max(distance, _LEAST_EXCESS)

    def _distance(self, node: ast.expr, values: Mapping[str, float]) -> float:
        match node:
            case ast.UnaryOp(ast.Not(), operand):
                return -self._distance(operand, values)
            case ast.BoolOp(op, parts):
                distances = (self._distance(part, values) for part in parts)
                if isinstance(op, ast.And):
                    return max(distances)
                return min(distances)
            case ast.Compare(left, ops, rights):
                sides = [left, *rights]
                return max(self._gap(sides[i], op, sides[i + 1], values) for i, op in enumerate(ops))
        return 0

    def _gap(self, left: ast.expr, op: ast.cmpop, right: ast.expr, values: Mapping[str, float]) -> float:
        first = self._evaluate(left, values)
        second = self._evaluate(right, values)
        limit = first if isinstance(left, ast.Constant) else second
        gap = (first - second) / (abs(limit) or 1)
        if isinstance(op, ast.Eq):
            return abs(gap)
        if isinstance(op, ast.NotEq):
            return -abs(gap)
        if isinstance(op, ast.Lt | ast.LtE):
            return gap
        return -gap

    def _error(self, problem: str) -> SpecError:
        return SpecError(self.path, problem, self.text)

    def _inspect(self, node: ast.AST) -> None:
        if isinstance(node, ast.Name | ast.Attribute):
            name = ast.unparse(node)
            if all(part.isidentifier() for part in name.split(".")):
                self.names |= {name} - _WORDS.keys()
                return
        if not isinstance(node, _STRUCTURE) and type(node) not in _OPERATORS:
            raise self._error("may hold only names, values, + - * / // % **, comparisons, and, or and not.")
        for child in ast.iter_child_nodes(node):
            self._inspect(child)

    def _evaluate(self, node: ast.expr, values: Mapping[str, Any]) -> Any:
        match node:
            case ast.Constant(value):
                return value
            case ast.UnaryOp(op, operand):
                return _OPERATORS[type(op)](self._evaluate(operand, values))
            case ast.BinOp(left, op, right):
                operands = self._evaluate(left, values), self._evaluate(right, values)
                if not all(map(is_number, operands)):
                    raise TypeError
                return _OPERATORS[type(op)](*operands)
            case ast.BoolOp(op, parts):
                results = (self._evaluate(part, values) for part in parts)
                if isinstance(op, ast.And):
                    return all(results)
                return any(results)
            case ast.Compare(left, ops, rights):
                terms = [self._evaluate(term, values) for term in (left, *rights)]
                return all(_OPERATORS[type(op)](terms[i], terms[i + 1]) for i, op in enumerate(ops))
        name = ast.unparse(node)
        return _WORDS[name] if name in _WORDS else values[name]
