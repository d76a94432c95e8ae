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

from idaes_tnn.bounds.arrays import BOX, REMAINDER
from idaes_tnn.bounds.compiled import add_into, strict, summing
from idaes_tnn.bounds.lanes import gram, times
from idaes_tnn.graph import Array
from idaes_tnn.maths.rounding import TINY, gamma

# Rows wider than this hold their errors as intervals, since a shape matrix would cost too much.
MAX_WIDTH = 512
# An interval error with a larger share than this is worth the cost of an ellipsoid.
_BOX_SHARE = 0.02
# How many of a polynomial's first terms are weighed against each other. The rest are small.
JOINT_TERMS = 16


@strict
def margin(width: int, terms: int) -> float:
    """What to add to a diagonal, as a share of ``a**2``, where ``|Q[i, j]| <= a[i] * a[j]``.

    By Cauchy-Schwarz, errors of ``g * a[i] * a[j]`` move ``w Q w`` by at most
    ``g * width * sum((w * a)**2)``. So the margin is ``width`` times the sum of these ``g``:

    - ``gamma(terms)`` twice, for an entry's own sum and for the total that multiplies it.
    - ``gamma(width**2)``, for one later use that makes no allowance of its own. ``overlap`` sums
      ``width**2`` products, ``support`` 2 * ``width``, and ``cholesky`` is exact for a matrix that
      is off by ``gamma(width + 1)`` (Higham, theorem 10.3).

    It is then doubled, which covers the products of these errors with each other.
    """
    return 2 * width * (2 * gamma(terms) + gamma(width * width))


@summing
def close(shape: Array, total: float, terms: int) -> None:
    """Finish a sum whose entries, and whose ``total``, each add up at most ``terms`` products."""
    share = margin(len(shape), terms)
    for i in range(len(shape)):
        for j in range(len(shape)):
            shape[i, j] *= total
        shape[i, i] += share * shape[i, i] + TINY**2


@summing
def absorb(into: Array, shape: Array, amount: float) -> float:
    """``shape``, times any number of size at most ``amount``."""
    trace = 0.0
    for i in range(len(shape)):
        trace += shape[i, i]
    extent = np.sqrt(trace) + TINY
    add_into(into, shape, amount / extent)
    return amount * extent


@strict
def add_shapes(out: Array, one: Array, other: Array) -> None:
    """Fill the zero ``out`` with a cover of the sum of two ellipsoids. Either may be absent."""
    close(out, absorb(out, one, 1.0) + absorb(out, other, 1.0), 2)


@summing
def absorb_box(into: Array, box: Array) -> float:
    """A box is a sum of segments along the axes, each with ``Q = box[i]**2`` and ``s = box[i]``."""
    total = 0.0
    for i in range(len(box)):
        into[i, i] += box[i]
        total += box[i]
    return total


@summing
def absorb_segment(into: Array, generators: Array) -> float:
    """The first of the ``generators``, if there is one, times any number in [-1, 1]."""
    if len(generators) == 0:
        return 0.0
    square = 0.0
    for c in range(len(into)):
        square += generators[0, c] * generators[0, c]
    length = np.sqrt(square) + TINY
    for i in range(len(into)):
        factor = generators[0, i] / length
        for j in range(len(into)):
            into[i, j] += factor * generators[0, j]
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
    add_into(into, gram(scaled[:count]), 1.0)
    return total


@summing
def transform(shape: Array, matrix: Array, out: Array) -> None:
    """The image ``e @ matrix``. Its entry ``[i, j]`` sums terms within ``reach[i] * reach[j]``."""
    half, reach = np.empty(matrix.shape), np.zeros(matrix.shape[1])
    times(shape, matrix, half)
    times(matrix.T, half, out)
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
    is less than the square of their summed supports unless they are all parallel. A closed
    shape's margin covers one quadratic form, not a sum of many, so this adds its own rounding: each
    entry is two sums of ``len(shape)`` terms, and all the terms' magnitudes add up to ``size**2``.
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
def box_matters(bounds: Array) -> bool:
    """Whether a row's box is better held in its ellipsoid."""
    box = remainder = 0.0
    for c in range(bounds.shape[1]):
        box += bounds[BOX, c]
        remainder += bounds[REMAINDER, c]
    return bounds.shape[1] > 1 and _BOX_SHARE * remainder < box < np.inf


@strict
def unshared(ellipsoid: Array, bounds: Array, with_box: bool) -> Array:
    """A row's ellipsoid, which may be absent, with or without its box."""
    if len(ellipsoid) and not with_box:
        return ellipsoid
    shape = np.zeros((ellipsoid.shape[1], ellipsoid.shape[1]))
    total = absorb(shape, ellipsoid, 1.0) + (absorb_box(shape, bounds[BOX]) if with_box else 0.0)
    close(shape, total, len(shape) + 1)
    return shape
