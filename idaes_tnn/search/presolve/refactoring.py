"""Writes a system of polynomials as a factored problem again."""

from __future__ import annotations

from collections import Counter, defaultdict
from dataclasses import replace
from fractions import Fraction

import numpy as np

from idaes_tnn.search import factoring
from idaes_tnn.search.factoring import Factoring, Form
from idaes_tnn.search.presolve.polynomials import (
    UNIT,
    Monomial,
    Polynomial,
    is_linear,
    join,
    lone,
    variables,
)
from idaes_tnn.search.presolve.system import FREE, Kind, Range, System, rounded
from idaes_tnn.search.problem import NetworkConstraint

_GROUP = 3  # So many terms with a factor in common make one product.


class Refactoring:
    """``columns`` has the column of each variable that is still read."""

    def __init__(self, system: System, ranges: dict[int, Range]) -> None:
        self._system, self._ranges = system, ranges
        self.model, self.columns = Factoring(), dict[int, int]()
        rows = (entry.polynomial for entry in system.entries.values() if entry.is_row)
        self._balances = Counter(v for row in rows if is_linear(row) for v in variables(row))
        self._powers = {v for m in system.monomials for v, k in m if k != 1} | {*system.results}
        self._pairs = system.pairs()

        zero = Fraction(0)
        for number in sorted(system.entries):
            entry = system.entries[number]
            if entry.kind is Kind.OBJECTIVE:
                self.objective = self.model.column(self._form(entry.polynomial))
            elif entry.is_row:
                self.model.row(
                    self._form(entry.polynomial), zero if entry.kind is Kind.ZERO else None, zero
                )
            else:
                self._column(entry.result)
        self.networks = [self._network(network) for network in system.networks.values()]

    def _network(self, network: NetworkConstraint) -> NetworkConstraint:
        inputs, outputs = (
            np.array([self._column(v) for v in side.tolist()], dtype=int)
            for side in (network.inputs, network.outputs)
        )
        return replace(network, inputs=inputs, outputs=outputs)

    def _column(self, variable: int) -> int:
        if variable not in self.columns:
            system, model = self._system, self.model
            if variable in system.results:
                entry = system.entries[system.results[variable]]
                assert entry.function is not None
                column = model.column(model.apply(entry.function, self._form(entry.polynomial)))
                low, high = (None if x in FREE else Fraction(x) for x in self._ranges[variable])
                if (low, high) != (None, None):
                    model.row({column: Fraction(1)}, low, high)
            else:
                column = model.variable(
                    *rounded(self._ranges[variable]), variable in system.integers
                )
            self.columns[variable] = column
        return self.columns[variable]

    def _form(self, polynomial: Polynomial) -> Form:
        """Terms are grouped by what multiplies their carriers.

        An enthalpy flow is one product for each power of its temperature, the same in every row.
        """
        groups: defaultdict[Monomial, list[Form]] = defaultdict(list)
        for monomial, c in polynomial.items():
            carrier = self._carrier(monomial)
            groups[join(monomial, carrier, -1)].append(factoring.scaled(self._monomial(carrier), c))
        parts = []
        for common, forms in groups.items():
            together = [factoring.total(*forms)] if len(forms) >= _GROUP else forms
            parts += [self.model.product(self._monomial(common), form) for form in together]
        return factoring.total(*parts)

    def _carrier(self, monomial: Monomial) -> Monomial:
        """The part that is most like a flow: a product that a balance has, or else a variable."""
        plain = [item for item in monomial if item[1] == 1]
        pairs = [(a, b) for a in plain for b in plain if a < b and (a, b) in self._pairs]
        choices: list[Monomial] = [*pairs] or [(item,) for item in plain]
        return max(
            choices,
            key=lambda m: (
                all(v not in self._powers for v, _ in m),
                sum(self._balances[v] for v, _ in m),
            ),
            default=UNIT,
        )

    def _monomial(self, monomial: Monomial) -> Form:
        if (variable := lone(monomial)) is not None:
            return {self._column(variable): Fraction(1)}
        found = factoring.constant(1)
        for variable, k in monomial:
            found = self.model.product(
                found, self.model.power({self._column(variable): Fraction(1)}, k)
            )
        return found
