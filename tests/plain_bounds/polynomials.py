"""Polynomial products that multiply out every pair of terms."""

import numpy as np

from idaes_tnn.maths.rounding import EPS, gamma
from plain_bounds.ellipsoids import lengths


def _collect(pairs, table):
    """From all ``pairs[i, j, ...]``: the kept terms, those computed beyond them, and the unused."""
    entries = (pairs[table.left, table.right].T * table.weight).T
    terms = np.add.reduceat(entries, table.start[:-1].astype(int))
    unused = table.degree[:, None] + table.degree > table.max_degree
    return terms[: len(pairs)], terms[len(pairs) :], unused


def _truncate(pairs, sizes, table, summed):
    kept, beyond, unused = _collect(pairs, table)
    rounding = gamma(table.depth + summed) * sizes[~unused].sum(axis=0)
    return kept, abs(beyond).sum(axis=0) + sizes[unused].sum(axis=0) + rounding


def product(a, b, table):
    """Elementwise, with the terms on the first axis."""
    pairs = a[:, None] * b
    return _truncate(pairs, abs(pairs), table, 0)


def compose(series, t, limit, table):
    out = series[-1] * t
    error = EPS * abs(out).sum(axis=0)
    for coefficient in series[-2:0:-1]:
        out[0] += coefficient
        error = (error + EPS * abs(out[0])) * limit
        out, dropped = product(out, t, table)
        error += dropped
    out[0] += series[0]
    return out, error + EPS * abs(out[0])


def dot(a, b, table):
    b = np.broadcast_to(b, (*a.shape[:3], *b.shape[3:]))
    pairs = np.einsum("bgipw,bgijqw->pqbgij", a, b)
    sizes = np.einsum("bgip,bgijq->pqbgij", lengths(a), lengths(b))
    kept, error = _truncate(pairs, sizes, table, a.shape[-1])
    return np.moveaxis(kept, 0, 3), error


def mix(a, b, table):
    """The kept terms, those beyond, how often each vector of ``b`` is left out, and rounding."""
    b = np.broadcast_to(b, (*a.shape[:3], *b.shape[3:]))
    kept, beyond, unused = _collect(np.einsum("bgipj,bgijqw->pqbgiw", a, b), table)
    left_out = np.einsum("bgipj,pq->bgijq", abs(a), unused)
    rounding = gamma(table.depth * a.shape[-1]) * np.einsum("bgipj,bgijqw->bgiw", abs(a), abs(b))
    return np.moveaxis(kept, 0, 3), np.moveaxis(beyond, 0, 3), left_out, rounding
