"""Steps that uncover linear balances among products. Each says whether it did anything."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable
from fractions import Fraction

from idaes_tnn.maths.functions import INTRINSICS
from idaes_tnn.search.presolve.linear import LONG, bound_ratio, has_powers
from idaes_tnn.search.presolve.polynomials import (
    ONE,
    UNIT,
    Monomial,
    Polynomial,
    collect,
    degree,
    is_linear,
    join,
    lone,
    single,
    substituted,
    times,
    total,
    variables,
)
from idaes_tnn.search.presolve.system import Entry, Kind, System, constant, range_of

_NEAR = 3  # How many rows away a proof that fractions sum to 1 may reach.
_MOST_ROWS = 200


def name_products(system: System) -> bool:
    """Where a row says ``v == c * x * y``, write v for that product in every other entry."""
    changed = False
    for number in system.numbers(Kind.ZERO):
        if number not in system.entries or len(row := system.entries[number].polynomial) != 2:
            continue
        (name, a), (product, b) = sorted(row.items(), key=lambda term: degree(term[0]))
        v, pair = lone(name), [x for x, k in product if k == 1]
        if v is None or v in system.results or v in pair or not len(pair) == len(product) == 2:
            continue
        for other in sorted(system.uses[pair[0]] & system.uses[pair[1]] - {number}):
            terms = system.entries[other].polynomial.items()
            named = [
                (join(join(m, product, -1), name), -c * a / b) if {*product} <= {*m} else (m, c)
                for m, c in terms
            ]
            if named != list(terms):
                system.rewrite(other, *collect(named))
                changed = True
    return changed


def _partners(monomials: Iterable[Monomial]) -> defaultdict[int, set[int]]:
    """For each variable, those that it multiplies in a term of their own."""
    found: defaultdict[int, set[int]] = defaultdict(set)
    for monomial in monomials:
        if len(monomial) == 2 == degree(monomial):
            (x, _), (y, _) = monomial
            found[x].add(y)
            found[y].add(x)
    return found


def _common(partners: defaultdict[int, set[int]], read: Iterable[int]) -> list[int]:
    return sorted(set.intersection(*(partners[v] for v in read)))


def multiply_equations(system: System, done: set[tuple[int, int]]) -> bool:
    """Multiply a linear equation by a variable, where that makes no new product.

    This is Liberti and Pantelides's reduced RLT. ``done`` has the pairs that were tried before.
    """
    partners, before = _partners(system.pairs()), len(done)
    for number in system.numbers(Kind.ZERO):
        row = system.entries[number].polynomial
        if len(row) <= LONG and is_linear(row) and len(read := variables(row)) > 1:
            for factor in _common(partners, read):
                if (number, factor) not in done:
                    done.add((number, factor))
                    system.add(Entry(Kind.ZERO, times(row, single(factor))))
    return len(done) > before


def close_fractions(system: System) -> bool:
    """From ``sum(x) == sum(y)``, prove that both are 1.

    That is so if the equations imply ``F * sum(x) + G * sum(y) == F + G``, and F + G is not 0.
    """
    changed, partners = False, _partners(system.pairs())
    for number in system.numbers(Kind.ZERO):
        row = system.entries[number].polynomial
        if not 2 <= len(row) <= LONG or UNIT in row or not is_linear(row):
            continue
        row = times(row, UNIT, 1 / abs(next(iter(row.values()))))
        sides = [{m: abs(c) for m, c in row.items() if (c > 0) == up} for up in (True, False)]
        ranges = (range_of(side, system.proved) for side in sides)
        if not all(sides) or not all(low <= 1 <= high for low, high in ranges):
            continue
        left, right = (_common(partners, variables(side)) for side in sides)
        less = [total(side, constant(-1)) for side in sides]
        for f, g in ((single(f), single(g)) for f in left for g in right if f != g):
            if _sum_is_nonzero(system, f, g) and _implied(
                system, total(times(less[0], f), times(less[1], g))
            ):
                system.rewrite(number, less[0])
                system.add(Entry(Kind.ZERO, less[1]))
                changed = True
                break
    return changed


def _sum_is_nonzero(system: System, f: Monomial, g: Monomial) -> bool:
    forms = [both := {f: ONE, g: ONE}]
    for number in system.uses[f[0][0]] & system.uses[g[0][0]]:
        entry = system.entries[number]
        if entry.kind is Kind.ZERO and f in entry.polynomial:
            forms.append(total(both, times(entry.polynomial, UNIT, -1 / entry.polynomial[f])))
    return any(map(system.sign, forms))


def _implied(system: System, goal: Polynomial) -> bool:
    """Whether it is a sum of multiples of the nearby equations, by Gaussian elimination."""
    rows: dict[int, Polynomial] = {}
    read = variables(goal)
    for _ in range(_NEAR):
        for number in sorted(set().union(*(system.uses[v] for v in read))):
            entry = system.entries[number]
            fits = len(entry.polynomial) <= LONG and len(rows) < _MOST_ROWS
            if entry.kind is Kind.ZERO and entry.degree <= 2 and fits:
                rows[number] = entry.polynomial
        read = read.union(*map(variables, rows.values()))
    pivots: dict[Monomial, Polynomial] = {}

    def reduced(row: Polynomial) -> Polynomial | None:
        while row and (lead := max(row)) in pivots:
            system.spend(len(row))
            less = times(pivots[lead], UNIT, -row[lead] / pivots[lead][lead])
            row, residues = collect([*row.items(), *less.items()])
            if residues:  # From rows that agree but for rounding, anything would follow.
                return None
        return row

    for row in rows.values():
        if pivot := reduced(row):
            pivots[max(pivot)] = pivot
    return reduced(goal) == {}


def lift_fractions(system: System) -> bool:
    """Change variables from each y to ``n = F * y``, where that leaves fewer products.

    F is proved nonzero, so y is n / F, and a row may be multiplied by F.
    """
    changed, held, partners = False, system.held(), _partners(system.monomials)
    for flow in sorted(partners, key=lambda v: (-len(partners[v]), v)):
        if flow not in system.stated or not (sign := system.sign({single(flow): ONE})):
            continue
        fractions = {
            y
            for y in partners[flow] - held - _arguments(system, flow)
            if join(single(flow), single(y)) in system.monomials and not has_powers(system, y)
        }
        for group in _linked(system, fractions):
            if _saving(system, flow, group, sign) <= 0:
                continue
            numbers = sorted(set().union(*(system.uses[y] for y in group)))
            values, bottom = {}, {single(flow): ONE}
            for y in group:
                n = single(system.variable(equals={join(single(flow), single(y)): ONE}))
                bound_ratio(system, {n: ONE}, bottom, system.stated[y], sign)
                values[y] = {join(n, single(flow), -1): ONE}
            system.eliminate(values)
            for number in filter(system.entries.__contains__, numbers):
                entry = system.entries[number]
                system.rewrite(number, _cleared(entry, entry.polynomial, flow, sign))
            changed = True
    return changed


def _arguments(system: System, variable: int) -> set[int]:
    """All that a function's result is computed from, none of which may be written in it."""
    found, waiting = set[int](), [variable]
    while waiting:
        if (number := system.results.get(waiting.pop())) is not None:
            waiting += (more := variables(system.entries[number].polynomial) - found)
            found |= more
    return found


def _linked(system: System, fractions: set[int]) -> list[list[int]]:
    """Those that share an entry go together, and then each alone."""
    groups, left = [], set(fractions)
    while left:
        group = [min(left)]
        left.remove(group[0])
        for y in group:
            more = sorted(v for v in left if system.uses[v] & system.uses[y])
            left.difference_update(more)
            group += more
        groups.append(group)
    return groups


def _cost(monomial: Monomial) -> int:
    """The products and powers that it takes."""
    return max(len(monomial) - 1, 0) + sum(k != 1 for _, k in monomial)


def _cleared(entry: Entry, polynomial: Polynomial, flow: int, sign: int) -> Polynomial:
    """The polynomial; or, in a row, that times ``abs(flow)`` if it is then simpler."""
    choices = [polynomial] + [times(polynomial, single(flow), Fraction(sign))] * entry.is_row
    return min(choices, key=lambda choice: sum(map(_cost, choice)))


def _saving(system: System, flow: int, group: list[int], sign: int) -> int:
    """How many fewer products and powers there would be. Each n is numbered below 0 here."""
    values = {y: {join(single(-1 - y), single(flow), -1): ONE} for y in group}
    change: Counter[Monomial] = Counter()
    for number in set().union(*(system.uses[y] for y in group)):
        entry = system.entries[number]
        if entry.function != INTRINSICS["log"] or len(entry.polynomial) > 1:  # That one splits.
            system.spend(len(entry.polynomial))
            change.subtract(entry.polynomial.keys())
            after = substituted(entry.polynomial, values)[0]
            change.update(_cleared(entry, after, flow, sign).keys())
    known = system.monomials
    return sum(_cost(m) * ((known[m] > 0) - (known[m] + k > 0)) for m, k in change.items())
