"""Says in the model's own terms what holds a gap open, and what would close it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property

import numpy as np

from idaes_tnn.common.choices import listing
from idaes_tnn.graph import Array
from idaes_tnn.search.causes import Causes
from idaes_tnn.search.problem import Problem
from idaes_tnn.solvers.presolving import Searched
from idaes_tnn.solvers.reader import Reading
from idaes_tnn.surrogate.provenance import is_twin

_WORTH_NAMING = 0.1  # of the gap
_NAMES = 3
_MOST_TERMS = 2000  # whose variables are looked up, which takes a walk for each
Weights = dict[str, float]


def explain_gap(causes: Causes, searched: Searched, reading: Reading) -> str:
    """Sentences, the largest cause first, each after a space. Empty if nothing is known."""
    names, found = _Names(searched, reading), []
    if unbounded := names.unbounded(causes):
        found.append(f"Bound {listing(unbounded, _NAMES)}, for which no finite range is known.")
    if total := causes.total:
        parts = [*_networks(causes, searched), *_terms(causes, names)]
        if integers := _heaviest(names.variables(causes.integers)):
            fix = "Fix those that you can."
            parts.append((causes.integers.sum(), f"the integers {listing(integers)}. {fix}"))
        found += [
            f"About {weight / total:.0%} of the gap is from {text}"
            for weight, text in sorted(parts, reverse=True)
            if weight >= _WORTH_NAMING * total
        ]
    return "".join(f" {sentence}" for sentence in found)


def _networks(causes: Causes, searched: Searched) -> Iterator[tuple[float, str]]:
    """One cause for each surrogate, however many blocks use it."""
    uses = defaultdict(list)
    for use, network in zip(searched.embedded, searched.problem.networks):
        uses[id(use.surrogate)].append((use, network))
    for group in uses.values():
        blocks: Weights = defaultdict(float)
        labels: Weights = defaultdict(float)
        for use, network in group:
            blocks[use.name] += causes.networks[network.outputs[0]]
            for label, column in zip(use.surrogate.input_labels(), network.inputs):
                labels[label] += causes.inputs[column]
        if not (worst := _ranked(blocks, 0.0)):
            continue
        text, fix = f"the network of {listing(worst, _NAMES)}", "Narrow or fix its inputs"
        if inputs := _heaviest(labels):
            text, fix = (
                f"{text}, mostly through its inputs {listing(inputs)}",
                "Narrow or fix those",
            )
        if is_twin(group[0][0].surrogate):
            fix += ", or distil it on narrower input_bounds"
        else:
            fix += ", train it with certifiable=True, or distil it"
        yield sum(blocks.values()), f"{text}. {fix}."


def _terms(causes: Causes, names: _Names) -> Iterator[tuple[float, str]]:
    variables = _heaviest(names.variables(causes.terms, within=True))
    if variables:
        rows = _heaviest(names.rows(causes.terms))
        where = f", chiefly in {listing(rows)}" if rows else ""
        text = f"nonlinear terms of {listing(variables)}{where}. Narrow those variables' bounds."
        yield causes.terms.sum(), text


def _ranked(weights: Weights, share: float) -> list[str]:
    """The names that weigh more than this share of the heaviest, heaviest first."""
    least = share * max(weights.values(), default=0.0)
    return sorted((name for name in weights if weights[name] > least), key=lambda x: -weights[x])


def _heaviest(weights: Weights) -> list[str]:
    return _ranked(weights, 0.2)[:_NAMES]


class _Definitions:
    """The columns that each product, function and auxiliary column is made from."""

    def __init__(self, problem: Problem) -> None:
        self.arguments = {z: [x, y] for z, x, y in problem.products.T.tolist()}
        for terms in problem.terms:
            pairs = zip(terms.results.tolist(), terms.arguments.tolist())
            self.arguments |= {result: [argument] for result, argument in pairs}
        # The row that defines a sum comes before any other that reads it.
        self.parts, by_column = dict(self.arguments), problem.matrix.tocsc()
        rows = problem.matrix.indices, problem.matrix.indptr
        for column in np.flatnonzero(problem.auxiliary & (np.diff(by_column.indptr) > 0)).tolist():
            row = by_column.indices[by_column.indptr[column]]
            self.parts.setdefault(column, rows[0][rows[1][row] : rows[1][row + 1]].tolist())

    def leaves(self, columns: list[int], ends: Array) -> set[int]:
        """The columns marked in ``ends`` at which the definitions of ``columns`` stop."""
        seen, left = set(columns), list(columns)
        while left:
            if not ends[column := left.pop()]:
                new = set(self.parts.get(column, ())) - seen
                seen |= new
                left += new
        return {column for column in seen if ends[column]}


class _Names:
    """From the searched problem's columns, through the presolve, to Pyomo's names."""

    def __init__(self, searched: Searched, reading: Reading) -> None:
        self._reading, self._sources = reading, searched.sources
        self._searched, self._read = _Definitions(searched.problem), _Definitions(reading.problem)
        self._named = np.isin(np.arange(len(reading.problem.lower)), list(reading.variables))
        self._objective = searched.problem.objective

    def variables(self, weights: Array, within: bool = False) -> Weights:
        """Each weight, shared among the variables under its column, or ``within`` its term."""
        found: Weights = defaultdict(float)
        for column in _main(weights):
            names = self._under(self._searched.arguments.get(column, []) if within else [column])
            for name in names:
                found[name] += weights[column] / len(names)
        return found

    def rows(self, weights: Array) -> Weights:
        """Each term's weight, at the constraint or objective that first wrote it.

        One that the presolve made counts as the model's first term in the same variables.
        """
        found: Weights = defaultdict(float)
        for column in _main(weights):
            source = int(self._sources[column])
            if source not in self._read.arguments:
                names = self._under(self._searched.arguments.get(column, []))
                source = self._terms_by_variables.get(frozenset(names), -1)
            if source >= 0:
                found[next(row.name for end, row in self._reading.makers if source < end)] += (
                    weights[column]
                )
        return found

    @cached_property
    def _terms_by_variables(self) -> dict[frozenset[str], int]:
        terms = sorted(self._read.arguments)[:_MOST_TERMS]
        return {frozenset(self._read_under([term])): term for term in reversed(terms)}

    def unbounded(self, causes: Causes) -> list[str]:
        """The unbounded variables under nonlinear terms, or else all that are unbounded."""
        endless = np.flatnonzero(causes.unbounded)
        sources = self._sources[endless]
        sources = sources[(sources >= 0) & self._named[sources]]
        names = [self._reading.variables[source].name for source in sources]
        arguments = {x for parts in self._searched.arguments.values() for x in parts}
        nonlinear = set(self._under(sorted(arguments.intersection(endless.tolist()))))
        chosen = [name for name in names if name in nonlinear]
        return chosen or (names if causes.unbounded[self._objective] else [])

    def _under(self, columns: list[int]) -> list[str]:
        leaves = self._searched.leaves(columns, self._sources >= 0)
        return self._read_under([int(self._sources[column]) for column in leaves])

    def _read_under(self, columns: list[int]) -> list[str]:
        leaves = sorted(self._read.leaves(columns, self._named))
        return [var.name for x in leaves if not (var := self._reading.variables[x]).fixed]


def _main(weights: Array) -> list[int]:
    """The few dozen columns that weigh most."""
    return [column for column in np.argsort(-weights)[:40].tolist() if weights[column] > 0]
