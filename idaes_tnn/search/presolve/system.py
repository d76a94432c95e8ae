"""A model as polynomials in its variables and in the results of its functions.

The invariant: each feasible point of the model gives a feasible point of the system, with the same
objective, and that point is within ``proved``. So dropping a row or a bound is always sound. The
steps drop only what they find implied, or else the gap could not close.
"""

from __future__ import annotations

import math
import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from enum import Enum, auto
from fractions import Fraction
from functools import cached_property

import numpy as np

from idaes_tnn.maths.functions import Univariate
from idaes_tnn.search.presolve.polynomials import (
    ONE,
    UNIT,
    Monomial,
    Polynomial,
    collect,
    degree,
    single,
    substituted,
    times,
    variables,
)
from idaes_tnn.search.problem import NetworkConstraint

End = Fraction | float  # A float only where it is infinite.
Range = tuple[End, End]
Definition = tuple[int, Polynomial, Univariate | None]  # A variable is this, or a function of it.
FREE: Range = (-math.inf, math.inf)
_WHOLE = Fraction(1, 10**6)


class Contradiction(Exception):
    """The system is infeasible, perhaps only by rounding. The search is left to prove that."""


class Exhausted(Exception):
    """A step has taken too long, and has left the system half rewritten."""


class Kind(Enum):
    ZERO = auto()
    AT_MOST_ZERO = auto()
    ARGUMENT = auto()
    OBJECTIVE = auto()


@dataclass(frozen=True)
class Entry:
    """A row, the objective, or the argument in ``result == function(polynomial)``."""

    kind: Kind
    polynomial: Polynomial
    function: Univariate | None = None
    result: int = -1

    @cached_property
    def degree(self) -> int:
        return max(map(degree, self.polynomial), default=0)

    @property
    def is_row(self) -> bool:
        return self.kind in (Kind.ZERO, Kind.AT_MOST_ZERO)


def exact(lower: float, upper: float) -> Range:
    low, high = (Fraction(end) if math.isfinite(end) else float(end) for end in (lower, upper))
    return low, high


def rounded(ends: Range) -> tuple[float, float]:
    """The narrowest range of floats that holds it."""
    low, high = (float(max(-1e300, min(end, 1e300))) for end in ends)
    return (
        -math.inf if low == -1e300 else low if low <= ends[0] else math.nextafter(low, -math.inf),
        math.inf if high == 1e300 else high if high >= ends[1] else math.nextafter(high, math.inf),
    )


def _times(a: End, b: End) -> End:
    if not (a and b):
        return Fraction(0)
    if isinstance(a, float) or isinstance(b, float):  # As a float, a tiny factor would be 0.
        return math.inf if (a > 0) == (b > 0) else -math.inf
    return a * b


def range_of(polynomial: Polynomial, ranges: Mapping[int, Range]) -> Range:
    """By exact interval arithmetic."""
    low: End = Fraction(0)
    high: End = Fraction(0)
    for monomial, c in polynomial.items():
        ends: Iterable[End] = [c]
        for variable, k in monomial:
            factors = _power(ranges[variable], k)
            products = [_times(a, b) for a in ends for b in factors]
            ends = min(products), max(products)
        low, high = low + min(ends), high + max(ends)
    return low, high


def _power(ends: Range, k: int) -> Range:
    low, high = ends
    if k < 0:
        if low <= 0 <= high:
            return FREE
        low, high = (1 / end if isinstance(end, Fraction) else Fraction(0) for end in (high, low))
    values = [low ** abs(k), high ** abs(k)] + [Fraction(0)] * (low < 0 < high)
    return min(values), max(values)


class System:
    """Variables are numbered from the model's columns on. ``stated`` bounds are constraints."""

    def __init__(self, first: int) -> None:
        self.stated: dict[int, Range] = {}
        self.proved: dict[int, Range] = {}
        self.integers: set[int] = set()
        self.networks: dict[int, NetworkConstraint] = {}  # by position in the model
        self.entries: dict[int, Entry] = {}
        self.results: dict[int, int] = {}  # the entry that gives each function's result
        self.uses: defaultdict[int, set[int]] = defaultdict(set)  # the entries that read a variable
        self.monomials: Counter[Monomial] = Counter()
        # Each variable that went, and each that came, in terms of those that there were then.
        self.went: list[Definition] = []
        self.came: list[Definition] = []
        self._next_variable, self._next_entry = first, 0
        self.work, self.most_work, self.deadline = 0, math.inf, math.inf

    def spend(self, terms: int) -> None:
        """Count terms that are read or written. Unlike the clock, that is the same in each run."""
        self.work += terms
        if self.work > self.most_work or time.perf_counter() > self.deadline:
            raise Exhausted

    def variable(self, stated: Range = FREE, equals: Polynomial | None = None) -> int:
        """A new one. The caller adds what makes it equal to ``equals``."""
        self._next_variable = (new := self._next_variable) + 1
        self.stated[new] = self.proved[new] = stated
        if equals is not None:
            self.came.append((new, equals, None))
            self.prove(new, range_of(equals, self.proved))
        return new

    def apply(self, function: Univariate, argument: Polynomial) -> int:
        """A variable for the result."""
        self.add(Entry(Kind.ARGUMENT, argument, function, result := self.variable()))
        self.came.append((result, argument, function))
        return result

    def add(self, entry: Entry, number: int | None = None) -> None:
        if number is None:
            self._next_entry = (number := self._next_entry) + 1
        self.spend(len(entry.polynomial))
        self.entries[number] = entry
        self.monomials.update(entry.polynomial.keys())
        for variable in variables(entry.polynomial):
            self.uses[variable].add(number)
        if entry.function is not None:
            self.results[entry.result] = number

    def remove(self, number: int) -> Entry:
        entry = self.entries.pop(number)
        for monomial in entry.polynomial:
            self.monomials[monomial] -= 1
            if not self.monomials[monomial]:
                del self.monomials[monomial]
        for variable in variables(entry.polynomial):
            self.uses[variable].discard(number)
        self.results.pop(entry.result, None)
        return entry

    def rewrite(
        self, number: int, polynomial: Polynomial, residues: Iterable[Monomial] = ()
    ) -> None:
        """Put an equal polynomial in an entry.

        In a row, the ``residues`` may take any value up to their size, 0 included. In exact
        arithmetic ``x == 0.1 * y`` and ``10 * x == y`` force y to 0, which no user means.
        """
        entry = self.remove(number)
        if entry.is_row and (doubtful := {m: polynomial[m] for m in residues}):
            polynomial = {m: c for m, c in polynomial.items() if m not in doubtful}
            low, high = range_of(doubtful, self.proved)
            if not polynomial:
                return
            if high - low == math.inf:
                polynomial |= self.share_of(doubtful)
            else:
                slack = self.variable((min(low, Fraction(0)), max(high, Fraction(0))))
                self.came.append((slack, {}, None))
                polynomial[single(slack)] = ONE
        self.add(replace(entry, polynomial=polynomial), number)

    def require(self, kind: Kind, *parts: Polynomial) -> None:
        """Add their sum as a row, whose residues are as in ``rewrite``."""
        self.add(Entry(kind, {}))
        self.rewrite(self._next_entry - 1, *collect(x for part in parts for x in part.items()))

    def share_of(self, residue: Polynomial) -> Polynomial:
        """It times a new variable between 0 and 1, for a residue whose size is not known."""
        self.came.append((share := self.variable((Fraction(0), ONE)), {UNIT: ONE}, None))
        return times(residue, single(share))

    def substitute(self, values: Mapping[int, Polynomial]) -> None:
        """Write these variables out of every entry. None may occur in a value."""
        for number in sorted(set().union(*(self.uses[variable] for variable in values))):
            try:
                self.rewrite(number, *substituted(self.entries[number].polynomial, values))
            except ZeroDivisionError:
                raise Contradiction from None

    def eliminate(self, values: Mapping[int, Polynomial]) -> None:
        """Substitute, and forget the variables with their stated bounds."""
        self.substitute(values)
        for variable, value in values.items():
            self.forget(variable, value)

    def forget(self, variable: int, value: Polynomial, function: Univariate | None = None) -> None:
        self.went.append((variable, value, function))
        del self.stated[variable], self.proved[variable]

    def state(self, variable: int, ends: Range) -> None:
        if variable in self.integers:  # 100 + 0.1 * k <= 100.3 is meant to allow k = 3.
            low, high = ends
            ends = (
                low if low in FREE else Fraction(math.ceil(low - _WHOLE)),
                high if high in FREE else Fraction(math.floor(high + _WHOLE)),
            )
        self.stated[variable] = _meet(self.stated[variable], ends)
        self.prove(variable, ends)

    def prove(self, variable: int, ends: Range) -> None:
        self.proved[variable] = _meet(self.proved[variable], exact(*rounded(ends)))

    def sign(self, polynomial: Polynomial) -> int:
        """1 or -1 if it is proved to have that sign, and never to be 0. Otherwise 0."""
        low, high = range_of(polynomial, self.proved)
        return (low > 0) - (high < 0)

    def numbers(self, kind: Kind) -> list[int]:
        return sorted(number for number, entry in self.entries.items() if entry.kind is kind)

    def pairs(self) -> set[Monomial]:
        """The monomials of the rows of degree 2, which are where material balances are."""
        rows = (entry for entry in self.entries.values() if entry.is_row and entry.degree == 2)
        return {monomial for row in rows for monomial in row.polynomial}

    def ports(self) -> tuple[set[int], set[int]]:
        """The networks' inputs, and their outputs."""
        return (
            {v for network in self.networks.values() for v in network.inputs.tolist()},
            {v for network in self.networks.values() for v in network.outputs.tolist()},
        )

    def held(self) -> set[int]:
        """The variables that are more than their rows and bounds say."""
        return self.integers.union(self.results, *self.ports())

    def merge_input(self, old: int, new: int) -> None:
        """Networks that read ``old`` now read ``new``."""
        self.networks = {
            k: replace(n, inputs=np.where(n.inputs == old, new, n.inputs))
            for k, n in self.networks.items()
        }


def _meet(a: Range, b: Range) -> Range:
    if (low := max(a[0], b[0])) > (high := min(a[1], b[1])):
        raise Contradiction
    return low, high


def constant(number: End) -> Polynomial:
    return {UNIT: Fraction(number)} if number else {}
