"""Steps on rows that are linear, if only in their monomials. Each says if it did anything."""

from __future__ import annotations

import math
from collections import Counter
from fractions import Fraction

from idaes_tnn.search.presolve.polynomials import (
    ONE,
    UNIT,
    Polynomial,
    bits,
    collect,
    degree,
    is_linear,
    join,
    lone,
    single,
    times,
    total,
    variables,
)
from idaes_tnn.search.presolve.system import (
    FREE,
    Contradiction,
    Kind,
    Range,
    System,
    constant,
    range_of,
)

_CROWDED = 50  # A variable in more entries than this is not used to look for a like row.
LONG = 100  # Nor is a row with more terms than this, such as a convex hull's.
_NEGLIGIBLE = Fraction(1, 10**12)
_MOST_BITS = 2000  # Exact numbers grow along a chain of aliases, and double along one of products.


def merge_aliases(system: System) -> bool:
    """Turn a row of one variable into its value or its bound, and one of two into an alias."""
    changed, held, (_, outputs) = False, system.held(), system.ports()
    for number in sorted(system.entries):
        if (entry := system.entries.get(number)) is None or not entry.is_row:
            continue
        row, equal = entry.polynomial, entry.kind is Kind.ZERO
        if len(row) > 3 or not is_linear(row) or len(read := sorted(variables(row))) > 1 + equal:
            continue
        if not read:
            if row and (equal or row[UNIT] > 0):
                raise Contradiction
            system.remove(number)
        elif len(read) == 1:
            end = -row.get(UNIT, Fraction(0)) / (slope := row[single(read[0])])
            ends = (
                end if equal or slope < 0 else -math.inf,
                end if equal or slope > 0 else math.inf,
            )
            system.state(read[0], ends)
            system.remove(number)
        elif not _alias(system, number, read[::-1], held, outputs):
            continue
        changed = True
    values = ((v, Fraction(low)) for v, (low, high) in system.stated.items() if low == high)
    fixed = {v: constant(x) for v, x in values if bits(x) <= _MOST_BITS}
    system.substitute({v: value for v, value in fixed.items() if v in held})
    system.eliminate({v: value for v, value in fixed.items() if v not in held})
    return changed


def _alias(system: System, number: int, pair: list[int], held: set[int], outputs: set[int]) -> bool:
    row = system.entries[number].polynomial
    for old, new in sorted([pair, pair[::-1]], key=lambda p: p[0] in held):
        value = solved(row, old)
        if new in system.results or old in system.results or old in system.integers:
            continue
        # A network must read a variable itself, and an output is no other's.
        if old in held and (old in outputs or value != {single(new): ONE}):
            continue
        if UNIT in value and not _shifts_well(system, old, new):
            continue
        if max(map(bits, value.values())) > _MOST_BITS:
            continue
        system.remove(number)
        back = solved(row, new)
        system.state(new, range_of(back, system.stated))
        if new not in system.integers:  # Its ends would be rounded inward.
            system.prove(new, range_of(back, system.proved))
        if old in held:
            system.merge_input(old, new)
            held.add(new)
        system.eliminate({old: value})
        return True
    return False


def _shifts_well(system: System, old: int, new: int) -> bool:
    """Whether ``old`` is in no product but those that ``new`` is in too, as fractions are."""
    entries = (system.entries[number].polynomial for number in system.uses[old])
    products = {m for p in entries for m in p if old in dict(m) and m != single(old)}
    moved = (join(join(m, single(old), -1), single(new)) for m in products)
    return not has_powers(system, old) and all(m in system.monomials for m in moved)


def solved(row: Polynomial, variable: int) -> Polynomial:
    """The variable's value where the row is 0. It must be in one term, alone."""
    own = single(variable)
    return times({m: c for m, c in row.items() if m != own}, UNIT, -1 / row[own])


def has_powers(system: System, variable: int) -> bool:
    """Whether it occurs with an exponent other than 1."""
    entries = (system.entries[number].polynomial for number in system.uses[variable])
    return any(v == variable and k != 1 for p in entries for m in p for v, k in m)


def shorten_rows(system: System) -> bool:
    """Subtract from a row the multiple of an equation that cancels more terms than it adds.

    This finds two variables that equal the same sum, and equations that repeat.
    """
    changed = False
    for number in system.numbers(Kind.ZERO):
        if (
            number not in system.entries
            or not 0 < len(own := system.entries[number].polynomial) <= LONG
        ):
            continue
        read = sorted(variables(own))
        near = Counter(k for v in read if len(system.uses[v]) <= _CROWDED for k in system.uses[v])
        needed = len(own) // 2 + 1 if system.entries[number].degree <= 2 else len(own)
        for other in sorted(near):
            entry = system.entries[other]
            if other == number or not entry.is_row or 2 * near[other] < len(read):
                continue
            system.spend(len(own))
            ratios = Counter(
                entry.polynomial[m] / c for m, c in own.items() if m in entry.polynomial
            )
            if ratios and (best := ratios.most_common(1)[0])[1] >= max(needed, 2):
                less = times(own, UNIT, -best[0])
                shorter, residues = collect([*entry.polynomial.items(), *less.items()])
                # A long linear row is better left as it is, since it defines a total.
                gains = len(shorter) <= 3 or _products(shorter) < _products(entry.polynomial)
                if gains and not residues:
                    system.rewrite(other, shorter)
                    changed = True
    return changed


def _products(polynomial: Polynomial) -> int:
    return sum(degree(monomial) > 1 for monomial in polynomial)


def drop_implied(system: System) -> bool:
    """Drop a linear inequality that the stated bounds imply, alone or with one equation."""
    changed = False
    for number in system.numbers(Kind.AT_MOST_ZERO):
        if len(row := system.entries[number].polynomial) > LONG or not is_linear(row):
            continue
        forms = [row]
        for variable in sorted(variables(row)):
            for other in sorted(system.uses[variable])[:_CROWDED]:
                entry = system.entries[other]
                if entry.kind is Kind.ZERO and entry.degree == 1 and len(entry.polynomial) <= LONG:
                    equation = entry.polynomial
                    ratio = row[single(variable)] / equation[single(variable)]
                    forms.append(total(row, times(equation, UNIT, -ratio)))
        if any(range_of(form, system.stated)[1] <= 0 for form in forms):
            system.remove(number)
            changed = True
    return changed


def drop_definitions(system: System) -> bool:
    """Drop a function that nothing reads, and a row that only defines a variable.

    The variable's bounds stay, as rows.
    """
    changed, held = False, system.held()
    for variable in sorted(system.stated, reverse=True):
        uses, (low, high) = system.uses[variable], system.stated[variable]
        if variable in system.results and not uses and high - low == math.inf == high == -low:
            entry = system.entries[system.results[variable]]
            assert entry.function is not None
            least, most = range_of(entry.polynomial, system.proved)
            if entry.function.domain[0] <= least and most <= entry.function.domain[1]:
                system.remove(system.results[variable])
                system.forget(variable, entry.polynomial, entry.function)
                changed = True
        elif variable not in held and len(uses) == 1:
            changed |= _drop_definition(system, variable, next(iter(uses)))
    return changed


def _drop_definition(system: System, variable: int, number: int) -> bool:
    entry, (low, high) = system.entries[number], system.stated[variable]
    own = {m: c for m, c in entry.polynomial.items() if variable in dict(m)}
    if entry.kind is not Kind.ZERO or len(own) > 1 or has_powers(system, variable):
        return False
    # factor * variable == rest
    factor = times(own, ((variable, -1),))
    rest = {m: -c for m, c in entry.polynomial.items() if m not in own}
    ((monomial, c),), (least, most) = factor.items(), range_of(factor, system.proved)
    value = times(rest, tuple((v, -k) for v, k in monomial), 1 / c)
    if high - low == math.inf and not system.sign(factor):
        return False  # Where the factor is 0, so must the rest be.
    within = range_of(value, system.stated)
    if not (low <= within[0] and within[1] <= high):
        linear = is_linear(rest) and all(lone(m) is not None for m in factor)
        if not linear or least < 0 < most:
            return False
        bound_ratio(system, rest, factor, (low, high), 1 if least >= 0 else -1)
    system.remove(number)
    system.forget(variable, value)
    return True


def bound_ratio(
    system: System, top: Polynomial, bottom: Polynomial, ends: Range, sign: int
) -> None:
    """Add the rows that keep ``top / bottom`` within ``ends``, where ``sign * bottom >= 0``."""
    for side, end in zip((-1, 1), ends):
        if end not in FREE:
            # A floor such as 1e-20 is relaxed to 0, which makes it a bound.
            limit = Fraction(0 if 0 < -side * end < _NEGLIGIBLE else end)
            way = Fraction(side * sign)
            parts = times(top, UNIT, way), times(bottom, UNIT, -way * limit)
            system.require(Kind.AT_MOST_ZERO, *parts)
