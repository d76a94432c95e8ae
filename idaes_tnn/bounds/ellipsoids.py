"""Centred ellipsoids, one shape matrix at a time.

The matrix ``Q`` stands for the vectors ``e`` with ``w . e <= sqrt(w Q w)`` for every ``w``. A
linear map takes an ellipsoid to an ellipsoid, so an error held this way does not grow by being
passed through layer after layer, as an interval does. Every result covers the exact one, rounding
included.

A sum of points, one from each of several ellipsoids, lies in ``sum(s) * sum(Q / s)`` for any
positive ``s``, by Cauchy-Schwarz, and ``s = sqrt(trace(Q))`` gives the least trace. So each
``absorb`` adds its ``Q / s`` to a matrix and returns its ``s``; ``close`` multiplies by the total.
"""

from __future__ import annotations

import numpy as np

from idaes_tnn.bounds.compiled import BOX, CAP, add_into, gamma, strict, summing, times
from idaes_tnn.graph import Array
from idaes_tnn.maths.rounding import EPS, TINY

# Rows wider than this hold their errors as intervals, since a shape matrix would cost too much.
MAX_WIDTH = 512
# An interval error with a larger share than this is worth the cost of an ellipsoid.
_BOX_SHARE = 0.02
# How many of a polynomial's first terms are weighed against each other. The rest are small.
JOINT_TERMS = 16


@strict
def margin(width: int, terms: int) -> float:
    """Adding ``margin * a**2`` to the diagonal covers errors of ``gamma(terms) * a[i] * a[j]``.

    Such errors are below ``gamma * width * diag(a**2)`` by Cauchy-Schwarz. The margin also
    covers one later quadratic form, inner product of shapes or Cholesky factorisation.
    """
    return width * (2 * terms + 4 * width * width + 68) * EPS


@summing
def close(shape: Array, total: float, terms: int) -> None:
    """Finish a sum whose entries each add up at most ``terms`` products."""
    for i in range(len(shape)):
        for j in range(len(shape)):
            shape[i, j] *= total
        shape[i, i] += margin(len(shape), terms) * shape[i, i] + TINY**2


@summing
def absorb(into: Array, shape: Array, amount: float) -> float:
    """``shape``, times any number of size at most ``amount``."""
    trace = 0.0
    for i in range(len(shape)):
        trace += shape[i, i]
    extent = np.sqrt(trace) + TINY
    add_into(into, shape, amount / extent)
    return amount * extent


@summing
def absorb_box(into: Array, box: Array) -> float:
    total = 0.0
    for i in range(len(box)):
        into[i, i] += box[i]
        total += box[i]
    return total


@summing
def absorb_ray(into: Array, tied: Array) -> float:
    """The first row of ``tied``, if it has one, times any number in [-1, 1]."""
    if len(tied) == 0:
        return 0.0
    square = 0.0
    for c in range(len(into)):
        square += tied[0, c] * tied[0, c]
    length = np.sqrt(square) + TINY
    for i in range(len(into)):
        factor = tied[0, i] / length
        for j in range(len(into)):
            into[i, j] += factor * tied[0, j]
    return length


@summing
def absorb_vectors(into: Array, vectors: Array, amounts: Array) -> float:
    """Each of the ``vectors``, times any number of size at most its amount."""
    scaled, total, count = np.empty(vectors.shape), 0.0, 0
    for m in range(len(vectors)):
        if amounts[m] != 0:
            square = 0.0
            for c in range(vectors.shape[1]):
                square += vectors[m, c] * vectors[m, c]
            length = np.sqrt(square) + TINY
            total += amounts[m] * length
            factor = np.sqrt(amounts[m] / length)
            for c in range(vectors.shape[1]):
                scaled[count, c] = vectors[m, c] * factor
            count += 1
    add_into(into, outer(scaled[:count]), 1.0)
    return total


@strict
def outer(generators: Array) -> Array:
    """The image ``u @ generators`` of the unit ball, once closed."""
    if len(generators) == 0:
        return np.zeros((generators.shape[1], generators.shape[1]))
    return np.dot(generators.T, generators)


@summing
def transform(shape: Array, matrix: Array, out: Array) -> None:
    """The image ``e @ matrix``."""
    half, reach = np.empty(matrix.shape), np.zeros(matrix.shape[1])
    times(shape, matrix, half)
    np.dot(matrix.T, half, out)
    for i in range(len(shape)):
        root = np.sqrt(shape[i, i])
        for j in range(len(reach)):
            reach[j] += root * abs(matrix[i, j])
    for j in range(len(reach)):
        out[j, j] += margin(len(reach), 2 * len(shape)) * reach[j] * reach[j] + TINY**2


@summing
def support(shape: Array, directions: Array) -> Array:
    """The largest ``w . e``, for each row ``w`` of ``directions``."""
    images, out = np.empty(directions.shape), np.empty(len(directions))
    times(directions, shape, images)
    for m in range(len(directions)):
        square = TINY**2
        for c in range(directions.shape[1]):
            square += images[m, c] * directions[m, c]
        out[m] = np.sqrt(square)
    return out


@summing
def joint_support(shape: Array, directions: Array) -> float:
    """Bounds ``w . e``, where ``w`` sums the ``directions``, each times any number in [-1, 1].

    For the first few, ``w Q w`` is at most the sum of the magnitudes of their Gram matrix, which
    is less than the square of their summed supports unless they are all parallel.
    """
    first = directions[:JOINT_TERMS]
    images, square, size = np.empty(first.shape), TINY**2, 0.0
    times(first, shape, images)
    for m in range(len(first)):
        for k in range(len(first)):
            entry = 0.0
            for c in range(len(shape)):
                entry += images[m, c] * first[k, c]
            square += abs(entry)
    for c in range(len(shape)):
        root = np.sqrt(shape[c, c])
        for m in range(len(first)):
            size += root * abs(first[m, c])
    square += gamma(2 * len(shape)) * size * size
    return np.sqrt(square) + support(shape, directions[JOINT_TERMS:]).sum()


@summing
def overlap(left: Array, right: Array) -> float:
    """Bounds ``e . f`` for ``e`` in ``left`` and ``f`` in ``right``.

    The largest value is the top singular value of ``P**0.5 Q**0.5``, which is at most its
    Frobenius norm ``sqrt(trace(P Q))``.
    """
    total = TINY**2
    for i in range(len(left)):
        for j in range(len(left)):
            total += (left[i, j] + left[j, i]) * right[i, j]
    return np.sqrt(total / 2)


@summing
def cholesky(shape: Array, out: Array) -> bool:
    """Fill the zero ``out`` so that ``out.T @ out`` is the symmetric part, if that can be done."""
    lower = np.zeros(shape.shape)
    for i in range(len(shape)):
        for j in range(i + 1):
            total = 0.0
            for k in range(j):
                total += lower[i, k] * lower[j, k]
            rest = (shape[i, j] + shape[j, i]) / 2 - total
            lower[i, j] = np.sqrt(rest) if i == j else rest / lower[j, j]
        if not 0 < lower[i, i] < np.inf:
            return False
    for i in range(len(shape)):
        for j in range(i + 1):
            out[j, i] = lower[i, j]
    return True


@summing
def box_matters(facts: Array) -> bool:
    """Whether a row's interval error is better held in its ellipsoid."""
    box = cap = 0.0
    for c in range(facts.shape[1]):
        box += facts[BOX, c]
        cap += facts[CAP, c]
    return facts.shape[1] > 1 and _BOX_SHARE * cap < box < np.inf


@strict
def unshared(loose: Array, facts: Array, with_box: bool) -> Array:
    """A row's loose ellipsoid, which may be absent, with or without its interval error."""
    if len(loose) and not with_box:
        return loose
    shape = np.zeros((loose.shape[1], loose.shape[1]))
    total = absorb(shape, loose, 1.0) + (absorb_box(shape, facts[BOX]) if with_box else 0.0)
    close(shape, total, len(shape))
    return shape
