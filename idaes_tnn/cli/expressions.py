"""Arithmetic over a surrogate's labels. ``ast`` parses it, and it is never run as code."""

from __future__ import annotations

import ast
import math
import operator
import re
from collections.abc import Callable, Mapping
from itertools import pairwise
from typing import TypeAlias

from pyomo.core.base.var import VarData
from pyomo.core.expr import NumericValue, exp, log, log10, sqrt
from pyomo.core.expr.relational_expr import RelationalExpression

from idaes_tnn.common.choices import check_known

Term: TypeAlias = float | NumericValue
MAX_LENGTH = 100_000  # characters
MAX_DEPTH = 100  # Our walk, and some of Pyomo's, recurse once for each level.
_FUNCTIONS = {"abs": abs, "exp": exp, "log": log, "log10": log10, "sqrt": sqrt}
_SIGNS = ("+", "-")
_CHAINED = {name: getattr(operator, name) for name in ("add", "sub", "mul", "truediv")}
# Python nests a + b + c a level for each term, and fails on a long sum. It keeps a chain of `or`
# or of `and` flat, at the same precedence, so a - b * c is written `a or sub or b and mul and c`.
_INFIX = {"+": " or add or ", "-": " or sub or ", "*": " and mul and ", "/": " and truediv and "}
_INFIX |= {"**": "**", "^": "**"}
_COMPARISONS = {
    "<=": operator.le,
    "<": operator.le,
    ">=": operator.ge,
    ">": operator.ge,
    "==": operator.eq,
    "=": operator.eq,
}
_NUMBER = re.compile(r"(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")
_SYMBOL = re.compile(r"\*\*|[<>=]=|[-+*/^()<>=]|(" + "|".join(_FUNCTIONS) + r")(?=\s*\()")
_QUOTED = re.compile(r'"([^"]*)"' + r"|'([^']*)'")
_WORD = re.compile(r"(\w+(\[[^]]*\])?)")
_TYPOGRAPHY = str.maketrans({"−": "-", "–": "-", "×": "*", "≤": "<", "≥": ">"})


def expression(text: str, variables: Mapping[str, VarData]) -> Term:
    """The value of ``text``, in which each label stands for its entry in ``variables``."""
    sides, signs = _parse(text, variables)
    if signs:
        raise ValueError(f"{_brief(text)} is a comparison. Give that to --limit.")
    return sides[0]


def relations(text: str, variables: Mapping[str, VarData]) -> list[RelationalExpression]:
    """One relation for each comparison in a chain such as ``1 <= x <= 2``."""
    sides, signs = _parse(text, variables)
    if not signs:
        raise ValueError(
            f"The limit {_brief(text)} needs <=, >= or ==. "
            "Put it in quotes, or the shell takes < and >."
        )
    if any(isinstance(a, float) and isinstance(b, float) for a, b in pairwise(sides)):
        raise ValueError(
            f"The limit {_brief(text)} compares two numbers. Mention an input or output."
        )
    return [_COMPARISONS[sign](a, b) for sign, (a, b) in zip(signs, pairwise(sides))]


def _parse(text: str, variables: Mapping[str, VarData]) -> tuple[list[Term], list[str]]:
    """The sides of a chain of comparisons, and the signs between them."""
    if len(text) > MAX_LENGTH:
        raise ValueError(
            f"{_brief(text)} is past the limit of {MAX_LENGTH:,} characters. Shorten it, or write "
            "the problem in Python."
        )
    try:
        source, operands, signs = _translate(text, variables)
        tree = ast.parse(source, mode="eval").body
        assert isinstance(tree, ast.List)
        return [_build(side, operands, 0)[0] for side in tree.elts], signs
    except ArithmeticError:
        raise ValueError(f"Part of {_brief(text)} is not a finite, real number.") from None
    except (RecursionError, MemoryError):  # The second is how Python's parser says the first.
        raise ValueError(
            f"{_brief(text)} is nested too deeply: the limit is {MAX_DEPTH} levels of brackets, "
            "functions, signs, powers and products. Simplify it."
        ) from None


def _brief(text: str) -> str:
    return repr(text) if len(text) <= 200 else f"{text[:60]!r}..."


def _translate(text: str, variables: Mapping[str, VarData]) -> tuple[str, list[Term], list[str]]:
    """A Python list of the sides, the operands that its integers stand for, and the signs.

    None of the user's labels or numbers is in that source, so a label may be any text.
    """
    # Labels may hold spaces and operators, so the longest that fits is taken.
    longest_first = sorted(variables, key=len, reverse=True)
    labels = re.compile(f"({'|'.join(map(re.escape, longest_first))})" + r"(?![\w\[])")

    def operand(rest: str, symbol: str) -> tuple[Term, int] | None:
        label, number = labels.match(rest), _NUMBER.match(rest)
        if number and not (label and label.end() > number.end()):
            return _apply(float, (number[0], 0))[0], number.end()
        if label and not (symbol and label[0] in _FUNCTIONS):
            return variables[label[0]], label.end()
        if symbol or not (found := _QUOTED.match(rest) or _WORD.match(rest)):
            return None
        check_known([name := found[1] or found[2] or ""], variables, _brief(text))
        return variables[name], found.end()

    source, signs, brackets = "", [], 0
    operands: list[Term] = []
    rest, after_operand = text.strip(), False
    while rest or brackets or not after_operand:
        match = _SYMBOL.match(rest[:200].translate(_TYPOGRAPHY))
        symbol, end = (match[0], match.end()) if match else ("", 0)
        if not after_operand and symbol not in _SIGNS and (found := operand(rest, symbol)):
            word, end, after_operand = f"({len(operands)})", found[1], True
            operands.append(found[0])
        elif not after_operand and symbol in ("(", *_SIGNS, *_FUNCTIONS):
            word, brackets = symbol, _checked(brackets + (symbol == "("))
        elif after_operand and symbol in _INFIX:
            word, after_operand = _INFIX[symbol], False
        elif after_operand and brackets and symbol == ")":
            word, brackets = symbol, brackets - 1
        elif after_operand and not brackets and symbol in _COMPARISONS:
            word, after_operand = ",", False
            signs.append(symbol)
        else:
            wanted = "')'" if brackets else "an operator"
            wanted = wanted if after_operand else "a label, a number or '('"
            where = f"at {_brief(rest)}" if rest else "at its end"
            hint = " Write decimals with a point." if re.match(r",\d", rest) else ""
            if after_operand and re.match(r"\.(lower|upper)\b", rest):
                hint = " Only an output has ends, once 'idaes-tnn intervals' has added them."
            if after_operand and re.match(r"\.q\d", rest):
                hint = " An output has only the quantiles that it was imported with."
            raise ValueError(f"Cannot read {_brief(text)}: expected {wanted} {where}.{hint}")
        source += word
        rest = rest[end:].lstrip()
    return f"[{source}]", operands, signs


def _build(node: ast.expr, operands: list[Term], nesting: int) -> tuple[Term, int]:
    """A node's value, and the depth of that in Pyomo. ``nesting`` counts signs and powers."""
    match node:
        case ast.Constant(int(position)):
            return operands[position], 0
        case ast.Call(ast.Name(name), [argument]):
            return _apply(_FUNCTIONS[name], _build(argument, operands, nesting))
        case ast.UnaryOp(sign, argument):
            inner = _build(argument, operands, _checked(nesting + 1))
            return _apply(operator.neg, inner) if isinstance(sign, ast.USub) else inner
        case ast.BinOp(left, ast.Pow(), right):
            base = _build(left, operands, nesting)
            return _apply(operator.pow, base, _build(right, operands, _checked(nesting + 1)))
        case ast.BoolOp(_, [first, *others]):
            total = _build(first, operands, nesting)
            for word, other in zip(others[::2], others[1::2]):
                assert isinstance(word, ast.Name)
                total = _apply(_CHAINED[word.id], total, _build(other, operands, nesting))
            return total
    raise AssertionError(f"_translate wrote {ast.dump(node)}")


def _apply(function: Callable[..., Term], *arguments: tuple[Term | str, int]) -> tuple[Term, int]:
    values, depths = map(list, zip(*arguments))
    try:
        result = function(*values)
    except ValueError:
        result = math.nan
    if isinstance(result, float | complex):
        if isinstance(result, complex) or not math.isfinite(result):
            raise ArithmeticError
        return result, 0
    if function in (operator.add, operator.sub):  # Pyomo extends a sum, so a long one is not deep.
        depths[0] -= 1
    unchanged = (argument for argument in arguments if argument[0] is result)  # as by x * 1
    return next(unchanged, None) or (result, _checked(max(depths) + 1))


def _checked(depth: int) -> int:
    if depth > MAX_DEPTH:
        raise RecursionError
    return depth
