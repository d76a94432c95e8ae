"""Builds a problem from sums, products and functions, in exact rational arithmetic."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import replace
from fractions import Fraction
from itertools import repeat

import numpy as np
from scipy.sparse import csr_array

from idaes_tnn.graph import GraphBuilder, inline
from idaes_tnn.maths.functions import Univariate
from idaes_tnn.maths.powers import Power
from idaes_tnn.search.problem import NetworkConstraint, Problem, Terms

# A linear form: the nonzero coefficient of each column, and of ONE for the constant.
Form = dict[int, Fraction]
ONE = -1
Sums = list[tuple[float, ...]]  # the weights of each

_MOST_COMBINATIONS = 64
_LARGEST_EXPONENT, _MOST_BITS = 200, 2**17
_RESIDUE = Fraction(1, 2**50)
_SMALLEST = Fraction(1, 2**1022)  # Below this a float loses digits, and soon is 0.


def constant(number: float | Fraction) -> Form:
    return {ONE: Fraction(number)} if number else {}


def as_constant(form: Form) -> Fraction | None:
    """The form's value, if it reads no column."""
    return form.get(ONE, Fraction(0)) if len(form) == (ONE in form) else None


def scaled(form: Form, factor: float | Fraction) -> Form:
    return {column: c * Fraction(factor) for column, c in form.items()} if factor else {}


def total(*forms: Form) -> Form:
    result: Form = {}
    for form in forms:
        for column, c in form.items():
            result[column] = result[column] + c if column in result else c
    return {column: c for column, c in result.items() if c}


class Factoring:
    """A problem under construction. Equal subexpressions share one column."""

    def __init__(self) -> None:
        self.columns: list[tuple[float, float, bool, bool]] = []
        self._rows: list[tuple[dict[int, float], float, float]] = []
        self.products: list[tuple[int, int, int]] = []
        self.terms: dict[Univariate, list[tuple[int, int]]] = defaultdict(list)
        # The rows that were asked for, exactly, and the form that each column of a sum equals.
        self.constraints: list[tuple[Form, Fraction | None, Fraction | None]] = []
        self.sums: dict[int, Form] = {}
        self._known: dict[Hashable, int] = {}

    def variable(self, lower: float, upper: float, integer: bool) -> int:
        self.columns.append((lower, upper, integer, False))
        return len(self.columns) - 1

    def row(self, form: Form, lower: Fraction | None, upper: Fraction | None) -> None:
        """Require ``lower <= form <= upper``."""
        offset = form.get(ONE, Fraction(0))
        # As in ``sum``, a limit that the constant all but cancels may be meant to cancel.
        if lower is not None and 0 < lower - offset <= _RESIDUE * abs(offset):
            lower = offset
        if upper is not None and 0 < offset - upper <= _RESIDUE * abs(offset):
            upper = offset
        self.constraints.append((form, lower, upper))
        self._round(form, lower, upper)

    def _round(self, form: Form, lower: Fraction | None, upper: Fraction | None) -> None:
        offset = form.get(ONE, Fraction(0))
        self._rows.append(
            (
                dict(self._entry(column, c) for column, c in form.items() if column != ONE),
                -math.inf if lower is None else float(lower - offset),
                math.inf if upper is None else float(upper - offset),
            )
        )

    def sum(self, forms: Sequence[Form]) -> Form:
        """The total. A residue of cancellation may take any share of its exact value, 0 included.

        In exact arithmetic ``(0.1 + 0.2 + 0.7) * x == x`` forces x to 0, which no user means.
        """
        result = total(*forms)
        if as_constant(result) is not None or sum(map(len, forms)) == len(result):
            return result
        sizes = total(*({column: abs(c) for column, c in form.items()} for form in forms))
        residue = {k: c for k, c in result.items() if abs(c) <= _RESIDUE * sizes[k]}
        if not residue:
            return result
        share = {self.variable(0.0, 1.0, False): Fraction(1)}
        return total(result, scaled(residue, -1), self.product(share, residue))

    def column(self, form: Form) -> int:
        """A column that equals the form."""
        if ONE not in form and list(form.values()) == [1]:
            return next(iter(form))
        key = frozenset(form.items())
        if key not in self._known:
            self._known[key] = column = self._auxiliary()
            self.sums[column] = form
            self._round({**form, column: Fraction(-1)}, Fraction(0), Fraction(0))
        return self._known[key]

    def product(self, a: Form, b: Form) -> Form:
        for form, other in (a, b), (b, a):
            if (factor := as_constant(other)) is not None:
                return scaled(form, factor)
        (p, x), (q, y) = self._multiple(a), self._multiple(b)
        if x == y:
            return scaled(self.power({x: Fraction(1)}, 2.0), p * q)
        key = (min(x, y), max(x, y))
        if key not in self._known:
            self._known[key] = self._auxiliary()
            self.products.append((self._known[key], x, y))
        return {self._known[key]: p * q}

    def power(self, base: Form, exponent: float) -> Form:
        if exponent in (0, 1):
            return base if exponent else constant(1)
        if exponent % 1 or abs(exponent) > 16:
            return self.apply(Power(exponent), base)
        if (number := as_constant(base)) is not None:
            return constant(number ** int(exponent))
        factor, column = self._multiple(base)
        if not _SMALLEST <= abs(factor := factor ** int(exponent)) <= 1 / _SMALLEST:
            return self.apply(Power(exponent), base)
        return scaled(self.apply(Power(exponent), {column: Fraction(1)}), factor)

    def apply(self, function: Univariate, argument: Form) -> Form:
        key = (function, self.column(argument))
        if key not in self._known:
            self._known[key] = self._auxiliary()
            self.terms[function].append((self._known[key], key[1]))
        return {self._known[key]: Fraction(1)}

    def build(
        self, objective: int, networks: Iterable[NetworkConstraint], sums: Sequence[Sums] = ()
    ) -> Problem:
        """``sums`` has, for each network, further sums of its outputs to bound."""
        networks = tuple(map(self._with_combinations, networks, sums or repeat([])))
        lower, upper, integer, auxiliary = map(np.array, zip(*self.columns))
        entries = [row[0] for row in self._rows]
        matrix = csr_array(
            (
                np.array([c for row in entries for c in row.values()], dtype=float),
                np.array([column for row in entries for column in row], dtype=int),
                np.cumsum([0, *map(len, entries)]),
            ),
            shape=(len(entries), len(lower)),
        )
        matrix.eliminate_zeros()
        return Problem(
            lower.astype(float),
            upper.astype(float),
            integer,
            auxiliary,
            matrix,
            np.array([row[1] for row in self._rows]),
            np.array([row[2] for row in self._rows]),
            np.array(self.products, dtype=int).reshape(-1, 3).T,
            tuple(Terms(f, *np.array(pairs).T) for f, pairs in self.terms.items()),
            networks,
            objective,
        )

    def _auxiliary(self) -> int:
        self.columns.append((-math.inf, math.inf, False, True))
        return len(self.columns) - 1

    def _entry(self, column: int, c: Fraction) -> tuple[int, float]:
        """A row's term, within one rounding. No ``c`` is negligible: a column may be as large."""
        while 0 < abs(c) < _SMALLEST:
            column, c = self.column({column: _SMALLEST}), c / _SMALLEST
        return column, float(c)

    def _multiple(self, form: Form) -> tuple[Fraction, int]:
        """``(factor, column)`` whose product is the form."""
        factor = form[max(form)]
        # Nested products square their factors, which would soon overflow, or take for ever.
        above, below = factor.numerator.bit_length(), factor.denominator.bit_length()
        if abs(above - below) > _LARGEST_EXPONENT or above + below > _MOST_BITS:
            factor = Fraction(1)
        return factor, self.column(scaled(form, 1 / factor))

    def _with_combinations(self, network: NetworkConstraint, more: Sums) -> NetworkConstraint:
        """Make each sum of outputs that a row holds an output too, because errors cancel in it."""
        outputs = network.outputs.tolist()
        members = set(outputs)
        shared = (row for row, _, _ in self._rows if len(members.intersection(row)) > 1)
        sums = dict.fromkeys(tuple(row.get(column, 0.0) for column in outputs) for row in shared)
        weights = list(dict.fromkeys([*more, *sums]))[:_MOST_COMBINATIONS]
        if not weights:
            return network
        columns = [self._auxiliary() for _ in weights]
        for column, row in zip(columns, weights):
            self._rows.append(({**dict(zip(outputs, row)), column: -1.0}, 0.0, 0.0))
        builder = GraphBuilder(network.graph.n_inputs)
        values = inline(builder, network.graph, builder.input)
        graph = builder.build(builder.affine(values, np.vstack([np.eye(len(outputs)), weights])))
        return replace(network, graph=graph, outputs=np.array(outputs + columns))
