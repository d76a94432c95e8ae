"""Reads a factored model as a system of polynomials."""

from __future__ import annotations

from collections.abc import Sequence
from fractions import Fraction

from idaes_tnn.maths.functions import Univariate
from idaes_tnn.maths.powers import Power
from idaes_tnn.search import factoring
from idaes_tnn.search.factoring import Factoring, Form
from idaes_tnn.search.presolve.polynomials import (
    ONE,
    UNIT,
    Polynomial,
    bits,
    collect,
    is_linear,
    join,
    lone,
    single,
    times,
    total,
    variables,
)
from idaes_tnn.search.presolve.system import Entry, Kind, System, constant, exact
from idaes_tnn.search.problem import NetworkConstraint

_MOST_TERMS, _HIGHEST_POWER = 200, 8
_POWERS: dict[Univariate, int] = {Power(float(k)): k for k in range(-2, _HIGHEST_POWER)}


def expand(
    model: Factoring, objective: int, networks: Sequence[NetworkConstraint], width: int
) -> System:
    """The model's own variables keep their columns' numbers, and new ones start at ``width``."""
    expander = _Expander(model, width)
    system = expander.system
    system.networks = dict(enumerate(networks))
    system.add(Entry(Kind.OBJECTIVE, expander.columns[objective]))
    for form, lower, upper in model.constraints:
        body = expander.form(form)
        if lower is not None and lower == upper:
            system.require(Kind.ZERO, body, constant(-lower))
            continue
        for sign, end in (ONE, upper), (-ONE, lower):
            if end is not None:
                system.require(Kind.AT_MOST_ZERO, times(body, UNIT, sign), constant(-sign * end))
    return system


class _Expander:
    def __init__(self, model: Factoring, width: int) -> None:
        self.system = system = System(width)
        self.columns: list[Polynomial] = []
        self._sums: dict[int, Polynomial] = {}
        self._pairs = {frozenset((x, y)) for _, x, y in model.products}
        products = {z: (x, y) for z, x, y in model.products}
        terms = {z: (f, x) for f, pairs in model.terms.items() for z, x in pairs}
        for column, (lower, upper, integer, auxiliary) in enumerate(model.columns):
            found: Polynomial = {single(column): ONE}
            if column in model.sums:
                found = self.form(model.sums[column])
            elif column in products:
                found = self._product(*products[column])
            elif column in terms:
                function, x = terms[column]
                if (k := _POWERS.get(function)) is not None:
                    ((monomial, c),) = self._term(x).items()
                    found = {join(UNIT, monomial, k): c**k}
                else:
                    found = {single(system.apply(function, self.columns[x])): ONE}
            elif not auxiliary:
                system.stated[column] = system.proved[column] = exact(lower, upper)
                system.integers |= {column} if integer else set()
            self.columns.append(found)

    def form(self, form: Form) -> Polynomial:
        parts = (
            constant(c) if column == factoring.ONE else times(self.columns[column], UNIT, c)
            for column, c in form.items()
        )
        found, residues = collect(term for part in parts for term in part.items())
        doubtful = {m: found.pop(m) for m in residues}
        return found | self.system.share_of(doubtful) if doubtful else found

    def _product(self, x: int, y: int) -> Polynomial:
        """A sum is multiplied out where that may uncover a product which the model defines."""
        for one, other in sorted([(x, y), (y, x)], key=lambda p: not is_linear(self.columns[p[0]])):
            factor, terms = self.columns[one], self.columns[other]
            read = variables(terms)
            known = len(read) == 1 or all(frozenset((one, v)) in self._pairs for v in read)
            simple = len(factor) == 1 or (is_linear(factor) and len(variables(factor)) > 1)
            if simple and 1 < len(terms) <= _MOST_TERMS and (known or not is_linear(terms)):
                return times(terms, *next(iter(self._term(one).items())))
        return times(self._term(x), *next(iter(self._term(y).items())))

    def _term(self, column: int) -> Polynomial:
        """The column as one term, of a low degree. A sum gets a variable of its own."""
        found = self.columns[column]
        if len(found) == 1:
            ((monomial, c),) = found.items()
            small = sum(abs(k) for _, k in monomial) <= _HIGHEST_POWER and bits(c) < 1000
            if monomial and (small or (lone(monomial) is not None and c == 1)):
                return found
        if column not in self._sums:
            self._sums[column] = own = {single(self.system.variable(equals=found)): ONE}
            self.system.add(Entry(Kind.ZERO, total(found, times(own, UNIT, Fraction(-1)))))
        return self._sums[column]
