"""Arithmetic over a surrogate's labels. The text is parsed here and never run as code."""

from __future__ import annotations

import math
import operator
import re
from collections.abc import Mapping
from itertools import pairwise
from typing import Any

from pyomo.core.expr import exp, log, log10, sqrt

from idaes_tnn.common.choices import check_known

MAX_LENGTH = 100_000  # characters
MAX_DEPTH = 100  # Our parser, and some of Pyomo's walkers, recurse once for each level.
_FUNCTIONS = {"abs": abs, "exp": exp, "log": log, "log10": log10, "sqrt": sqrt}
_SUMS = {"+": operator.add, "-": operator.sub}
_PRODUCTS = {"*": operator.mul, "/": operator.truediv}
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
_TYPOGRAPHY = str.maketrans({"−": "-", "–": "-", "×": "*", "≤": "<", "≥": ">"})


def expression(text: str, variables: Mapping[str, Any]) -> Any:
    """The value of ``text``, in which each label stands for its entry in ``variables``."""
    sides, signs = _parse(text, variables)
    if signs:
        raise ValueError(f"{_brief(text)} is a comparison. Give that to --limit.")
    return sides[0]


def relations(text: str, variables: Mapping[str, Any]) -> list[Any]:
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


def _parse(text: str, variables: Mapping[str, Any]) -> tuple[list[Any], list[str]]:
    if len(text) > MAX_LENGTH:
        raise ValueError(
            f"{_brief(text)} is past the limit of {MAX_LENGTH:,} characters. Shorten it, or write "
            "the problem in Python."
        )
    parser = _Parser(text, variables)
    sides, signs = [parser.sum()], []
    while sign := parser.take(*_COMPARISONS):
        signs.append(sign)
        sides.append(parser.sum())
    if parser.rest:
        raise parser.fault("an operator")
    return sides, signs


def _brief(text: str) -> str:
    return repr(text) if len(text) <= 200 else f"{text[:60]!r}..."


class _Parser:
    """Recursive descent, with Python's precedence. ``rest`` is the text still to be read."""

    def __init__(self, text: str, variables: Mapping[str, Any]) -> None:
        self.text, self.rest, self.variables = text, text.strip(), variables
        self.nesting = 0
        self.depths: dict[int, tuple[int, object]] = {}  # by id, with the node that holds it
        # Labels may hold spaces and operators, so the longest that fits is taken.
        longest_first = sorted(variables, key=len, reverse=True)
        self.label = re.compile(f"({'|'.join(map(re.escape, longest_first))})" + r"(?![\w\[])")

    def fault(self, expected: str) -> ValueError:
        where = f"at {_brief(self.rest)}" if self.rest else "at its end"
        hint = " Write decimals with a point." if re.match(r",\d", self.rest) else ""
        return ValueError(f"Cannot read {_brief(self.text)}: expected {expected} {where}.{hint}")

    def skip(self, found: re.Match[str]) -> str:
        self.rest = self.rest[found.end() :].lstrip()
        return found[0]

    def take(self, *symbols: str) -> str | None:
        found = _SYMBOL.match(self.rest[:200].translate(_TYPOGRAPHY))
        return self.skip(found) if found and found[0] in symbols else None

    def apply(self, function: Any, *operands: Any) -> Any:
        try:
            result = function(*operands)
        except (ArithmeticError, ValueError):
            result = math.nan
        if isinstance(result, complex) or (isinstance(result, float) and not math.isfinite(result)):
            raise ValueError(f"Part of {_brief(self.text)} is not a finite, real number.")
        if not isinstance(result, float) and all(result is not operand for operand in operands):
            depths = [self.depths.get(id(operand), (0, None))[0] for operand in operands]
            if function in _SUMS.values():  # Pyomo extends a sum, so a long one is not deep.
                depths[0] -= 1
            self.depths[id(result)] = self.checked(max(depths) + 1), result
        return result

    def checked(self, depth: int) -> int:
        if depth > MAX_DEPTH:
            raise ValueError(
                f"{_brief(self.text)} is nested too deeply: the limit is {MAX_DEPTH} levels of "
                "brackets, functions, signs, powers and products. Simplify it."
            )
        return depth

    def sum(self) -> Any:
        total = self.product()
        while sign := self.take(*_SUMS):
            total = self.apply(_SUMS[sign], total, self.product())
        return total

    def product(self) -> Any:
        total = self.power()
        while sign := self.take(*_PRODUCTS):
            total = self.apply(_PRODUCTS[sign], total, self.power())
        return total

    def power(self) -> Any:
        self.nesting = self.checked(self.nesting) + 1  # Every recursion passes through here.
        if sign := self.take(*_SUMS):
            result = self.power() if sign == "+" else self.apply(operator.neg, self.power())
        else:
            result = self.atom()
            if self.take("**", "^"):
                result = self.apply(operator.pow, result, self.power())
        self.nesting -= 1
        return result

    def atom(self) -> Any:
        label, number = self.label.match(self.rest), _NUMBER.match(self.rest)
        if number and not (label and label.end() > number.end()):
            return self.apply(float, self.skip(number))
        if label and not (label[0] in _FUNCTIONS and _SYMBOL.match(self.rest)):
            return self.variables[self.skip(label)]
        if name := self.take(*_FUNCTIONS):
            return self.apply(_FUNCTIONS[name], self.atom())
        if self.take("("):
            inner = self.sum()
            if not self.take(")"):
                raise self.fault("')'")
            return inner
        if found := _QUOTED.match(self.rest) or re.match(r"(\w+(\[[^]]*\])?)", self.rest):
            name = found[1] or found[2] or ""
            check_known([name], list(self.variables), _brief(self.text))
            self.skip(found)
            return self.variables[name]
        raise self.fault("a label, a number or '('")
