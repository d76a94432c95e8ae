"""Steps on functions and networks. Each says whether it did anything."""

from __future__ import annotations

import math
from collections.abc import Hashable
from fractions import Fraction

from idaes_tnn.graph.serialise import encode_graph
from idaes_tnn.maths.functions import INTRINSICS
from idaes_tnn.search.presolve.linear import has_powers
from idaes_tnn.search.presolve.polynomials import ONE, UNIT, Polynomial, join, single, times, total
from idaes_tnn.search.presolve.system import FREE, Entry, Kind, System, constant, range_of
from idaes_tnn.search.problem import NetworkConstraint

_LOG, _ABS, _ROOT = INTRINSICS["log"], INTRINSICS["abs"], INTRINSICS["sqrt"]
_SMOOTHING = 1e-2  # The most that sqrt(c) may be, beside x, for sqrt(x**2 + c) to be a smooth abs.


def merge_functions(system: System) -> bool:
    """One function of one argument has one result."""
    changed, seen = False, dict[Hashable, int]()
    for number in system.numbers(Kind.ARGUMENT):
        entry = system.entries[number]
        first = seen.setdefault((entry.function, frozenset(entry.polynomial.items())), entry.result)
        if first != entry.result:
            system.prove(first, system.proved[entry.result])
            _replace(system, entry, {single(first): ONE})
            changed = True
    return changed


def merge_networks(system: System) -> bool:
    """Of two equal networks on the same inputs, the second becomes equations between outputs."""
    kept, seen, count = (
        dict[int, NetworkConstraint](),
        dict[Hashable, list[int]](),
        len(system.networks),
    )
    for position, network in system.networks.items():
        # A fixed input is known by its value.
        ends = ((v, system.stated[v]) for v in network.inputs.tolist())
        alike = seen.setdefault(tuple(r if r[0] == r[1] else v for v, r in ends), [])
        graphs = ((k, kept[k].graph) for k in alike)
        same = (k for k, g in graphs if encode_graph(g) == encode_graph(network.graph))
        if (twin := next(same, None)) is None:
            alike.append(position)
            kept[position] = network
            continue
        for ours, theirs in zip(network.outputs.tolist(), kept[twin].outputs.tolist()):
            system.add(Entry(Kind.ZERO, total({single(ours): ONE}, {single(theirs): -ONE})))
    system.networks = kept
    return len(kept) < count


def simplify_functions(system: System) -> bool:
    """Split the logarithm of a product, uncover a smoothed ``abs``, and drop one of known sign."""
    changed = False
    for number in system.numbers(Kind.ARGUMENT):
        entry, value = system.entries[number], None
        if has_powers(system, entry.result):
            continue
        if entry.function == _LOG:
            value = _split_logarithm(system, entry.polynomial)
        elif entry.function == _ROOT:
            value = _unsmoothed(system, entry)
        elif entry.function == _ABS:
            low, high = range_of(entry.polynomial, system.proved)
            if low >= 0 or high <= 0:
                value = times(entry.polynomial, UNIT, ONE if low >= 0 else -ONE)
                system.add(Entry(Kind.AT_MOST_ZERO, times(value, UNIT, -ONE)))
        if value is not None:
            _replace(system, entry, value)
            changed = True
    return changed


def _replace(system: System, entry: Entry, value: Polynomial) -> None:
    """The function's result is ``value``, which takes over its stated bounds."""
    system.remove(system.results[entry.result])
    for sign, end in zip((-ONE, ONE), system.stated[entry.result]):
        if end not in FREE:
            system.add(Entry(Kind.AT_MOST_ZERO, times(total(value, constant(-end)), UNIT, sign)))
    system.eliminate({entry.result: value})


def _split_logarithm(system: System, argument: Polynomial) -> Polynomial | None:
    if len(argument) != 1:
        return None
    ((monomial, c),) = argument.items()
    if c <= 0 or not monomial or (c == 1 and len(monomial) == 1 == monomial[0][1]):
        return None
    if any(system.proved[v][0] <= 0 for v, _ in monomial):
        return None
    parts = [({single(v): ONE}, k) for v, k in monomial] + [(constant(c), 1)] * (c != 1)
    return {single(system.apply(_LOG, x)): Fraction(k) for x, k in parts}


def _unsmoothed(system: System, entry: Entry) -> Polynomial | None:
    """``sqrt(x**2 + c)`` is ``abs(x) + d``, where ``d * (d + 2 * abs(x)) == c`` and d >= 0.

    A relaxation of the square and the root loses much, and one of d next to nothing.
    """
    argument = entry.polynomial
    square, c = max(argument, default=UNIT), argument.get(UNIT, Fraction(0))
    if (
        len(argument) != 2
        or c <= 0
        or len(square) != 1
        or (square[0][1], argument[square]) != (2, 1)
    ):
        return None
    x = {single(square[0][0]): ONE}
    root = Fraction(math.sqrt(c)) * (1 + Fraction(1, 2**48))
    low, high = range_of(x, system.proved)
    if root**2 < c or root > _SMOOTHING * max(-low, high):
        return None
    size = single(system.apply(_ABS, x))
    d = single(system.variable((Fraction(0), root), {single(entry.result): ONE, size: -ONE}))
    system.add(Entry(Kind.ZERO, {join(d, d): ONE, join(d, size): Fraction(2), UNIT: -c}))
    return {size: ONE, d: ONE}
