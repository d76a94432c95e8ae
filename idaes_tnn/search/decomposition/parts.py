"""Splits a problem's columns into parts that few rows couple. No bound depends on the choice."""

from __future__ import annotations

import heapq
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array, vstack
from scipy.sparse.csgraph import connected_components

from idaes_tnn.graph import Array
from idaes_tnn.search.problem import Problem, Terms

MASTER = -1  # the owner of a column that is in no part
_UNREACHED = -2
_FEW = 3  # an equation among no more parts than this is taken for a connection, not for a budget
_LOOSE = 10  # an inequality joins its columns this many times more weakly than an equation


class Part(NamedTuple):
    """Some of a problem's constraints, as a problem whose objective is yet to be chosen."""

    columns: Array  # in the whole problem; the fixed ones may be in several parts
    problem: Problem
    exposed: Array  # which of its own columns the objective and the coupling rows read


def find_owners(problem: Problem) -> Array | None:
    """Each column's part, or ``MASTER``. ``None`` if the problem is best taken whole.

    Each network claims the columns that are nearest to it, through the shortest rows.
    """
    free, rows, atoms = problem.lower < problem.upper, _pattern(problem), _atoms(problem)
    nonlinear = atoms.sum(axis=0) > 0
    equal = problem.row_lower == problem.row_upper
    inner = (rows[:, [problem.objective]].sum(axis=1) == 0) | nonlinear[problem.objective]
    lengths = np.diff(rows.indptr) * np.where(equal, 1, _LOOSE)
    ends = [network.outputs for network in problem.networks if free[network.inputs].any()]
    seeds = np.concatenate([np.empty(0, int), *ends])
    curved = nonlinear.copy()
    for network in problem.networks:  # One with fixed inputs gives constants.
        curved[network.outputs] &= free[network.inputs].any()
    seeds, joined = seeds[free[seeds]], np.zeros(len(equal), dtype=bool)
    while True:
        group = _components(vstack([atoms, rows[np.flatnonzero(joined)]], format="csr"))
        owners = np.full(len(free), MASTER)
        if several := len(np.unique(group[seeds])) > 1:
            owners = _grow(rows[np.flatnonzero(inner)], lengths[inner], group, seeds)
        # The columns that are left make further parts, unless an LP can take them as they are.
        apart = inner & (rows @ (owners != MASTER) == 0)
        rest = _components(vstack([atoms, rows[np.flatnonzero(apart | joined)]], format="csr"))
        hard = curved | (problem.integer & (np.bincount(rest)[rest] > 1))
        taken = (owners == MASTER) & np.isin(rest, rest[hard])
        owners[taken] = len(free) + rest[taken]
        owners[owners != MASTER] = np.unique(owners[owners != MASTER], return_inverse=True)[1]
        coupling = coupling_rows(problem, owners)
        owners[~nonlinear & (rows[coupling].sum(axis=0) == rows.sum(axis=0))] = MASTER
        if owners.max() < 1 or (not several and len(coupling) > 1):
            return None
        connections = _connections(problem, rows, coupling[equal[coupling]], owners)
        if joined[connections].all():
            return owners
        joined[connections] = True


def release_unbounded(problem: Problem, owners: Array, lower: Array, upper: Array) -> Array:
    """Give the master each unbounded linear column that it prices: most prices have no minimum."""
    rows, coupling = _pattern(problem), coupling_rows(problem, owners)
    priced = rows[coupling].sum(axis=0)
    loose = np.isinf(upper - lower) & (priced > 0) & (rows.sum(axis=0) - priced <= 1)
    return np.where(loose & (_atoms(problem).sum(axis=0) == 0) & ~problem.integer, MASTER, owners)


def coupling_rows(problem: Problem, owners: Array) -> Array:
    return np.flatnonzero(_row_owners(_pattern(problem), owners) == MASTER)


def split(problem: Problem, owners: Array) -> list[Part]:
    """Each part has the rows, terms and networks whose free columns are all its own."""
    rows, atoms = _pattern(problem), _atoms(problem)
    of_rows, of_atoms = _row_owners(rows, owners), _row_owners(atoms, owners)
    read = rows[np.flatnonzero(of_rows == MASTER)].sum(axis=0) > 0
    read[problem.objective] = True
    counts = [problem.products.shape[1], *(len(terms.results) for terms in problem.terms)]
    of_products, *of_terms, of_networks = np.split(of_atoms, np.cumsum(counts))
    parts = []
    for k in np.unique(owners[owners != MASTER]):
        own = np.flatnonzero(of_rows == k)
        matrix, products = problem.matrix[own], problem.products[:, of_products == k]
        terms = [
            Terms(x.function, x.results[of == k], x.arguments[of == k])
            for x, of in zip(problem.terms, of_terms)
            if (of == k).any()
        ]
        networks = [problem.networks[j] for j in np.flatnonzero(of_networks == k)]
        used = [np.flatnonzero(owners == k), matrix.indices, products.ravel()]
        used += [end for x in terms for end in (x.results, x.arguments)]
        used += [end for x in networks for end in (x.inputs, x.outputs)]
        columns = np.unique(np.concatenate(used))
        at = columns.searchsorted
        smaller = Problem(
            problem.lower[columns],
            problem.upper[columns],
            problem.integer[columns],
            problem.auxiliary[columns],
            matrix[:, columns],
            problem.row_lower[own],
            problem.row_upper[own],
            at(products),
            tuple(Terms(x.function, at(x.results), at(x.arguments)) for x in terms),
            tuple(replace(x, inputs=at(x.inputs), outputs=at(x.outputs)) for x in networks),
            objective=-1,
        )
        parts.append(Part(columns, smaller, np.flatnonzero((read & (owners == k))[columns])))
    return parts


def _incidence(members: Iterable[Array], free: Array) -> csr_array:
    """A row for each set of columns, with a one at each that is free."""
    kept = [np.unique(columns[free[columns]]) for columns in members]
    columns = np.concatenate([np.empty(0, int), *kept])
    starts = np.cumsum([0, *map(len, kept)])
    return csr_array((np.ones(len(columns)), columns, starts), (len(kept), len(free)))


def _pattern(problem: Problem) -> csr_array:
    pattern = csr_array((problem.matrix != 0).multiply(problem.lower < problem.upper), dtype=float)
    pattern.eliminate_zeros()
    return pattern


def _atoms(problem: Problem) -> csr_array:
    """The columns of each product, then of each function, and then of each network."""
    pairs = (pair for x in problem.terms for pair in np.array([x.results, x.arguments]).T)
    networks = (np.concatenate([x.inputs, x.outputs]) for x in problem.networks)
    return _incidence([*problem.products.T, *pairs, *networks], problem.lower < problem.upper)


def _components(rows: csr_array) -> Array:
    """Columns that the rows connect have the same number."""
    entries, (height, width) = rows.tocoo(), rows.shape
    links = csr_array((entries.data, (entries.col, width + entries.row)), (width + height,) * 2)
    return connected_components(links, directed=False)[1][:width]


def _row_owners(rows: csr_array, owners: Array) -> Array:
    """The owner of all of each row's columns, or else ``MASTER``."""
    entries = rows.tocoo()
    least, most = np.full((2, rows.shape[0]), [[len(owners)], [MASTER]])
    np.minimum.at(least, entries.row, owners[entries.col])
    np.maximum.at(most, entries.row, owners[entries.col])
    return np.where(least == most, most, MASTER)


def _grow(rows: csr_array, lengths: Array, group: Array, seeds: Array) -> Array:
    """Dijkstra's method from every seed's group. A group that two reach at once is the master's."""
    members = [set(group[x].tolist()) for x in np.split(rows.indices, rows.indptr[1:-1])]
    rows_of = defaultdict(list)
    for row, groups in enumerate(members):
        for member in groups:
            rows_of[member].append(row)
    owners, reached = np.full(group.max() + 1, _UNREACHED), set()
    claims = {seed: {seed} for seed in group[seeds].tolist()}
    queue: list[tuple[int, int]] = []
    distance = 0
    while True:
        for member, rivals in claims.items():
            owners[member] = rivals.pop() if len(rivals) == 1 else MASTER
            for row in rows_of[member] if owners[member] != MASTER else ():
                if row not in reached:
                    reached.add(row)
                    heapq.heappush(queue, (distance + lengths[row], row))
        if not queue:
            return np.maximum(owners, MASTER)[group]
        distance, claims = queue[0][0], defaultdict(set)
        while queue and queue[0][0] == distance:
            groups = members[heapq.heappop(queue)[1]]
            if len(present := {owners[x] for x in groups} - {MASTER, _UNREACHED}) == 1:
                for member in (x for x in groups if owners[x] == _UNREACHED):
                    claims[member] |= present


def _connections(problem: Problem, rows: csr_array, equations: Array, owners: Array) -> Array:
    """Those of the coupling equations that tie a few parts together, as a stream ties two units."""
    shared = np.flatnonzero(owners == MASTER)
    # An equation that alone holds one of the master's columns only defines that column.
    while True:
        links = rows[equations][:, shared]
        if not (defining := links @ (links.sum(axis=0) == 1) > 0).any():
            break
        equations = equations[~defining]
    chain, found = _components(csr_array(links.T)), []
    for number in np.unique(chain):
        columns = np.unique(rows[own := equations[chain == number]].indices)
        linear = owners[columns] == MASTER
        if len(own) > linear.sum() and len(np.unique(owners[columns[~linear]])) <= _FEW:
            found += own.tolist()
    if len(found) == 1:  # It is a budget after all, unless it leads from an output to an input.
        columns = rows[found].indices
        inputs = any(np.isin(x.inputs, columns).any() for x in problem.networks)
        if not (inputs and any(np.isin(x.outputs, columns).any() for x in problem.networks)):
            found = []
    return np.array(found, dtype=int)
