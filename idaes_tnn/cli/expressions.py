"""Arithmetic over a surrogate's labels. The text is parsed here and never run as code."""

from __future__ import annotations

import math
import operator
import re
from collections.abc import Mapping
from itertools import pairwise
from typing import Any

from pyomo.core.expr import exp, log, log10, sqrt

from idaes_tnn.labels import check_known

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
        raise ValueError(f"{text!r} is a comparison. Give that to --limit.")
    return sides[0]


def relations(text: str, variables: Mapping[str, Any]) -> list[Any]:
    """One relation for each comparison in a chain such as ``1 <= x <= 2``."""
    sides, signs = _parse(text, variables)
    if not signs:
        raise ValueError(
            f"The limit {text!r} needs <=, >= or ==. Put it in quotes, or the shell takes < and >."
        )
    if any(isinstance(a, float) and isinstance(b, float) for a, b in pairwise(sides)):
        raise ValueError(f"The limit {text!r} compares two numbers. Mention an input or output.")
    return [_COMPARISONS[sign](a, b) for sign, (a, b) in zip(signs, pairwise(sides))]


def _parse(text: str, variables: Mapping[str, Any]) -> tuple[list[Any], list[str]]:
    parser = _Parser(text, variables)
    try:
        sides, signs = [parser.sum()], []
        while sign := parser.take(*_COMPARISONS):
            signs.append(sign)
            sides.append(parser.sum())
    except RecursionError:
        raise ValueError(f"{text[:40]!r}... is nested too deeply.") from None
    if parser.rest:
        raise parser.fault("an operator")
    return sides, signs


class _Parser:
    """Recursive descent, with Python's precedence. ``rest`` is the text still to be read."""

    def __init__(self, text: str, variables: Mapping[str, Any]) -> None:
        self.text, self.rest, self.variables = text, text.strip(), variables
        # Labels may hold spaces and operators, so the longest that fits is taken.
        longest_first = sorted(variables, key=len, reverse=True)
        self.label = re.compile(f"({'|'.join(map(re.escape, longest_first))})" + r"(?![\w\[])")

    def fault(self, expected: str) -> ValueError:
        where = f"at {self.rest!r}" if self.rest else "at its end"
        hint = " Write decimals with a point." if re.match(r",\d", self.rest) else ""
        return ValueError(f"Cannot read {self.text!r}: expected {expected} {where}.{hint}")

    def skip(self, found: re.Match[str]) -> str:
        self.rest = self.rest[found.end() :].lstrip()
        return found[0]

    def take(self, *symbols: str) -> str | None:
        found = _SYMBOL.match(self.rest.translate(_TYPOGRAPHY))
        return self.skip(found) if found and found[0] in symbols else None

    def apply(self, function: Any, *operands: Any) -> Any:
        try:
            result = function(*operands)
        except (ArithmeticError, ValueError):
            result = math.nan
        if isinstance(result, complex) or (isinstance(result, float) and not math.isfinite(result)):
            raise ValueError(f"Part of {self.text!r} is not a finite, real number.")
        return result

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
        if sign := self.take(*_SUMS):
            return self.power() if sign == "+" else -self.power()
        base = self.atom()
        return self.apply(operator.pow, base, self.power()) if self.take("**", "^") else base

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
            check_known([name], list(self.variables), repr(self.text))
            self.skip(found)
            return self.variables[name]
        raise self.fault("a label, a number or '('")
