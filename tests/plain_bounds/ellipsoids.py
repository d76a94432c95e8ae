"""Centred ellipsoids, as stacks of shape matrices.

The matrix ``Q`` stands for the vectors ``e`` with ``w . e <= sqrt(w Q w)`` for every ``w``. A
linear map takes an ellipsoid to an ellipsoid, so an error held this way does not grow by being
passed through layer after layer, as an interval does. Every function returns a superset of the
exact result, rounding included.
"""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from idaes_tnn.bounds.ellipsoids import JOINT_TERMS
from idaes_tnn.graph import Array
from idaes_tnn.maths.rounding import TINY, gamma

# Rows wider than this hold their errors as intervals, since a shape matrix would cost too much.
MAX_WIDTH = 512


def diagonal(shapes: Array) -> Array:
    """A writeable view of the diagonals."""
    return np.einsum("...ii->...i", shapes)


def pad(shapes: Array, terms: int = 0, squares: Array | None = None) -> Array:
    """Cover, in place, a rounding error of ``gamma(terms) * a[i] * a[j]`` in each entry.

    Such an error is below ``gamma * width * diag(a**2)`` by Cauchy-Schwarz. ``squares`` is
    ``a**2``, by default the diagonal. The margin also covers one later quadratic form, inner
    product of shapes or Cholesky factorisation.
    """
    width, entries = shapes.shape[-1], diagonal(shapes)
    margin = width * gamma(2 * terms + 4 * width * width + 64)
    entries += margin * (entries if squares is None else squares) + TINY**2
    return shapes


def extent(shapes: Array) -> Array:
    """The root of the trace, which is positive."""
    return np.sqrt(np.einsum("...ii->...", shapes)) + TINY


def lengths(vectors: Array) -> Array:
    """Euclidean lengths along the last axis, which are positive."""
    return np.sqrt(np.einsum("...i,...i->...", vectors, vectors)) + TINY


def gram(generators: Array) -> Array:
    """The image ``u @ generators`` of the unit ball."""
    return pad(generators.mT @ generators, generators.shape[-2])


def image(tied: Array) -> Array:
    """Covers a ray, and the image of the unit ball under the other rows."""
    return add([gram(tied[..., :1, :]), gram(tied[..., 1:, :])])


def hull(vectors: Array, amounts: Array | float = 1.0) -> Array:
    """Covers every sum of the ``vectors``, each times a number of size at most its amount."""
    length = lengths(vectors)
    total = (amounts * length).sum(axis=-1, keepdims=True)
    return gram(vectors * np.sqrt(amounts * total / length)[..., None])


def transform(shapes: Array, matrix: Array) -> Array:
    """The image ``e @ matrix``."""
    reach = (np.sqrt(diagonal(shapes))[..., None, :] @ np.abs(matrix))[..., 0, :]
    return pad(matrix.mT @ (shapes @ matrix), 2 * shapes.shape[-1], reach * reach)


def stretch(shapes: Array, factors: Array) -> Array:
    """The image ``e * factors``."""
    result = shapes * factors[..., None, :]
    result *= factors[..., None]
    return pad(result)


def add(parts: Iterable[Array | None], box: Array | None = None) -> Array | None:
    """Covers a sum of one point from each ellipsoid and one from ``[-box, box]``.

    ``sum(Q / p)`` does so for any positive ``p`` that sum to 1, by Cauchy-Schwarz, and ``p``
    in proportion to the extents gives the least trace.
    """
    shapes = [part for part in parts if part is not None]
    if box is None and len(shapes) < 2:
        return shapes[0] if shapes else None
    extents = [extent(part) for part in shapes]
    total = np.asarray(sum(extents) + (0.0 if box is None else box.sum(axis=-1)))
    if shapes:
        result = shapes[0] * (total / extents[0])[..., None, None]
        for part, size in zip(shapes[1:], extents[1:]):
            result += part * (total / size)[..., None, None]
    elif box is not None:
        result = np.zeros((*box.shape, box.shape[-1]))
    if box is not None:
        diagonal(result)[...] += box * total[..., None]
    return pad(result, len(shapes))


def blend(amounts: Array, shapes: Array) -> Array:
    """Covers ``sum_j c[i, j] * e[j]``, for ``|c| <= amounts`` and ``e[j]`` in ``shapes[j]``."""
    size = extent(shapes)[..., None, :]
    weights = amounts * ((amounts * size).sum(axis=-1, keepdims=True) / size)
    flat = weights @ shapes.reshape(*shapes.shape[:-2], -1)
    return pad(flat.reshape(*flat.shape[:-1], *shapes.shape[-2:]), shapes.shape[-3])


def support(shapes: Array, directions: Array) -> Array:
    """The largest ``w . e``, for each row ``w`` of ``directions``."""
    return np.sqrt(np.einsum("...i,...i->...", directions @ shapes, directions) + TINY**2)


def joint_support(shapes: Array, directions: Array) -> Array:
    """Bounds ``w . e``, where ``w`` sums the ``directions``, each times any number in [-1, 1]."""
    first, others = np.split(directions, [JOINT_TERMS], axis=-2)
    size = (np.abs(first) * np.sqrt(diagonal(shapes))[..., None, :]).sum(axis=(-2, -1))
    square = np.abs(first @ shapes @ first.mT).sum(axis=(-2, -1))
    square += gamma(2 * shapes.shape[-1]) * size**2
    return np.sqrt(square) + support(shapes, others).sum(axis=-1)


def overlap(left: Array, right: Array) -> Array:
    """Bounds ``e . f`` for ``e`` in ``left[i]`` and ``f`` in ``right[j]``, as ``[i, j]``.

    The largest value is the top singular value of ``P**0.5 Q**0.5``, which is at most its
    Frobenius norm ``sqrt(trace(P Q))``.
    """
    rows, columns = (x.reshape(*x.shape[:-2], -1) for x in (left + left.mT, right))
    return np.sqrt(rows @ columns.mT / 2 + TINY**2)
