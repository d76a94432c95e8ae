"""Polynomial products that multiply out every pair of terms, and the ranging of a model."""

import numpy as np

from idaes_tnn.maths.rounding import EPS, TINY, UP


def _truncate(pairs, sizes, table):
    """From all ``pairs[i, j, ...]`` and bounds on them: the terms, and a bound on the unkept."""
    count = len(pairs)
    computed = table.degree[:, None] + table.degree <= table.reach
    entries = (pairs[table.left, table.right].T * table.weight).T
    terms = np.add.reduceat(entries, table.start[:-1].astype(int))
    rest = np.abs(terms[count:]).sum(axis=0) + sizes[~computed].sum(axis=0)
    return terms, rest + (table.depth + 4) * EPS * sizes.sum(axis=(0, 1))


def product(a, b, table):
    pairs = np.einsum("riw,rjw->ijrw", a, b)
    terms, error = _truncate(pairs, np.abs(pairs), table)
    return terms[: len(pairs)].swapaxes(0, 1), error


def compose(series, t, limit, table):
    out, error = np.zeros_like(t), np.zeros(t.shape[1])
    for coefficient in series[:0:-1]:
        out[0] += coefficient
        (out,), (dropped,) = product(out[None], t[None], table)
        error = error * limit + dropped
    out[0] += series[0]
    return out, error + EPS * np.abs(out[0])


def dot(a, b, table):
    b = np.broadcast_to(b, (*a.shape[:2], *b.shape[2:]))
    lengths = (np.linalg.norm(x, axis=-1) for x in (a, b))
    pairs, sizes = np.einsum("nipw,nijqw->pqnij", a, b), np.einsum("nip,nijq->pqnij", *lengths)
    terms, error = _truncate(pairs, sizes, table)
    return np.moveaxis(terms[: len(pairs)], 0, 2), error


def mix(a, b, table):
    b = np.broadcast_to(b, (*a.shape[:2], *b.shape[2:]))
    pairs = np.einsum("nipj,nijqw->pqniw", a, b)
    terms, _ = _truncate(pairs, np.abs(pairs), table)
    beyond = table.degree[:, None] + table.degree > table.reach
    rounding = (
        (table.depth * a.shape[-1] + 4) * EPS * np.einsum("nipj,nijqw->niw", np.abs(a), np.abs(b))
    )
    return np.moveaxis(terms, 0, 2), np.einsum("nipj,pq->nijq", np.abs(a), beyond), rounding


def pick(x, row, column):
    return np.moveaxis(x[:, row, :, column], (0, 1), (1, 3))


def cholesky(shapes):
    return np.linalg.cholesky((shapes + shapes.mT) / 2).mT


def settle(poly, tied, loose, facts):
    box, cap, lower, upper = facts[0] * UP + TINY, *facts[1:4]
    spread = box + np.abs(tied[:, :, :1]).sum(axis=2) + np.linalg.norm(tied[:, :, 1:], axis=2)
    if loose.size:
        spread = spread + np.sqrt(np.einsum("...ii->...i", loose))
    cap, centre, terms = np.fmin(cap * UP + TINY, spread * UP), poly[:, :, 0], poly[:, :, 1:]
    size, swing = np.abs(poly).sum(axis=2) + spread, np.abs(terms).sum(axis=2) * UP
    reach = swing + cap * UP + 2 * EPS * np.abs(centre)
    lower, upper = np.fmax(lower, centre - reach), np.fmin(upper, centre + reach)
    kept = cap <= upper - lower
    poly *= kept[:, :, None]
    tied *= kept[:, :, None]
    if loose.size:
        loose *= kept[:, :, None] & kept[..., None]
    poly[:, :, 0] += np.where(kept, 0, (lower + upper) / 2)
    half = (upper - lower) / 2 * UP + TINY
    box, cap = np.where(kept, box, half), np.where(kept, cap, half)
    facts[:] = box, cap, lower, upper, size, swing * kept
