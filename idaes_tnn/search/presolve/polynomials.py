"""Polynomials with rational coefficients, whose exponents may be negative."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from fractions import Fraction

Monomial = tuple[tuple[int, int], ...]  # (variable, nonzero exponent), by variable
Polynomial = dict[Monomial, Fraction]  # with no zero coefficient

UNIT: Monomial = ()
ONE = Fraction(1)
RESIDUE = Fraction(1, 2**48)  # A sum this small, beside its terms, is left by their rounding.


def single(variable: int) -> Monomial:
    return ((variable, 1),)


def lone(monomial: Monomial) -> int | None:
    """The variable that the monomial is, if it is one."""
    return monomial[0][0] if len(monomial) == 1 and monomial[0][1] == 1 else None


def degree(monomial: Monomial) -> int:
    """A reciprocal counts as two."""
    return sum(k if k > 0 else 1 - k for _, k in monomial)


def bits(number: Fraction) -> int:
    return number.numerator.bit_length() + number.denominator.bit_length()


def is_linear(polynomial: Polynomial) -> bool:
    return all(degree(monomial) <= 1 for monomial in polynomial)


def variables(polynomial: Polynomial) -> set[int]:
    return {variable for monomial in polynomial for variable, _ in monomial}


def join(a: Monomial, b: Monomial, power: int = 1) -> Monomial:
    """``a * b**power``."""
    found = dict(a)
    for variable, k in b:
        found[variable] = found.get(variable, 0) + k * power
    return tuple(sorted(item for item in found.items() if item[1]))


def times(polynomial: Polynomial, monomial: Monomial = UNIT, factor: Fraction = ONE) -> Polynomial:
    return {join(m, monomial): c * factor for m, c in polynomial.items()} if factor else {}


def collect(terms: Iterable[tuple[Monomial, Fraction]]) -> tuple[Polynomial, list[Monomial]]:
    """The sum, and those of its monomials whose coefficient is a residue of cancellation."""
    found: Polynomial = {}
    sizes: Polynomial = {}
    for monomial, c in terms:
        if monomial in found:
            sizes[monomial] = sizes.get(monomial, abs(found[monomial])) + abs(c)
            c += found[monomial]
        found[monomial] = c
    residues = [m for m, size in sizes.items() if 0 < abs(found[m]) <= RESIDUE * size]
    return {m: c for m, c in found.items() if c}, residues


def total(*parts: Polynomial) -> Polynomial:
    return collect(term for part in parts for term in part.items())[0]


def substituted(
    polynomial: Polynomial, values: Mapping[int, Polynomial]
) -> tuple[Polynomial, list[Monomial]]:
    """As ``collect``. A variable with any exponent but 1 must have a value of one term, or of 0.

    Raises ``ZeroDivisionError`` for a reciprocal of 0.
    """
    found: list[tuple[Monomial, Fraction]] = []
    for monomial, coefficient in polynomial.items():
        terms = [(tuple(item for item in monomial if item[0] not in values), coefficient)]
        for variable, k in monomial:
            if variable in values:
                value = values[variable] or {UNIT: Fraction(0)}
                assert k == 1 or len(value) == 1
                terms = [(join(m, n, k), c * d**k) for m, c in terms for n, d in value.items()]
        found += terms
    return collect(found)
