"""Centred ellipsoids, as stacks of shape matrices.

A *summand* is the pair ``(Q / s, s)``, and ``cover`` gives the ellipsoid that holds their sum.
"""

import numpy as np

from idaes_tnn.bounds import ellipsoids as compiled
from idaes_tnn.maths.rounding import TINY, gamma


def fits(*widths):
    return max(widths) <= compiled.MAX_WIDTH


def diagonal(shapes):
    """A writeable view of the diagonals."""
    return np.einsum("...ii->...i", shapes)


def pad(shapes, terms, squares=None):
    """Add the margin, as a share of ``squares``, which is by default the diagonal."""
    width, shapes = shapes.shape[-1], shapes.copy()
    entries, margin = diagonal(shapes), 2 * width * (2 * gamma(terms) + gamma(width * width))
    entries += margin * (entries if squares is None else squares) + TINY**2
    return shapes


def lengths(vectors):
    return np.linalg.norm(vectors, axis=-1) + TINY


def summand(shapes, amount=1.0):
    extent = np.sqrt(diagonal(shapes).sum(axis=-1)) + TINY
    return shapes * (amount / extent)[..., None, None], amount * extent


def segments(vectors, amounts=1.0):
    """Each of the ``vectors``, times any number of size at most its amount."""
    length = lengths(vectors)
    return (vectors * (amounts / length)[..., None]).mT @ vectors, (amounts * length).sum(axis=-1)


def axes(box):
    return np.where(np.eye(box.shape[-1], dtype=bool), box[..., None], 0.0), box.sum(axis=-1)


def cover(summands, terms):
    matrix, total = map(sum, zip(*summands))
    return pad(matrix * total[..., None, None], terms)


def gram(generators, terms):
    """The image ``u @ generators`` of the unit ball."""
    return pad(generators.mT @ generators, terms)


def transform(shapes, matrix):
    """The image ``e @ matrix``."""
    reach = (np.sqrt(diagonal(shapes))[..., None, :] @ abs(matrix))[..., 0, :]
    return pad(matrix.mT @ (shapes @ matrix), 2 * shapes.shape[-1], reach * reach)


def support(shapes, directions):
    """The largest ``w . e``, for each row ``w`` of ``directions``."""
    return np.sqrt(((directions @ shapes) * directions).sum(axis=-1) + TINY**2)


def joint_support(shapes, directions):
    """Bounds ``w . e``, where ``w`` sums the ``directions``, each times any number in [-1, 1]."""
    first, others = np.split(directions, [compiled.JOINT_TERMS], axis=-2)
    size = (abs(first) * np.sqrt(diagonal(shapes))[..., None, :]).sum(axis=(-2, -1))
    square = abs(first @ shapes @ first.mT).sum(axis=(-2, -1))
    square += gamma(2 * shapes.shape[-1]) * size**2
    return np.sqrt(square + TINY**2) + support(shapes, others).sum(axis=-1)


def overlap(left, right):
    """Bounds ``e . f`` for ``e`` in ``left[i]`` and ``f`` in ``right[j]``, as ``[i, j]``."""
    rows, columns = (x.reshape(*x.shape[:-2], -1) for x in (left + left.mT, right))
    return np.sqrt((rows @ columns.mT + TINY**2) / 2)
