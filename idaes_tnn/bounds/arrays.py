"""The arrays of a Taylor model, as the compiled rules see them."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from idaes_tnn.bounds.compiled import strict
from idaes_tnn.graph import Array

# The bounds on each entry. A rule may set the first four, and ``TaylorModel.completed`` the rest.
BOX = 0  # the radius of the remainder's interval part
REMAINDER = 1  # bounds the whole of |value - poly(t)|
LOWER, UPPER = 2, 3  # bound the value
SIZE = 4  # the magnitudes of all terms and of the remainder's parts: what rounding is a share of
DEVIATION = 5  # bounds the polynomial less its constant term

NO_NOISE = -1


class Arrays(NamedTuple):
    """Each row of a tensor equals ``poly(t) + u @ generators + e + f``, in exact arithmetic.

    ``u`` is the vector of noise symbols numbered ``noise[row]``. As in affine arithmetic, it is the
    same in every row of every tensor that names it, so these errors cancel as they do in the
    network. ``u[0]`` lies in [-1, 1], and ``u[1:]`` in the unit ball. Missing generators are zero,
    as are those of a row with ``NO_NOISE``. ``e`` lies in ``ellipsoid`` and ``|f| <= bounds[BOX]``;
    these two are shared with nothing.
    """

    poly: Array  # (boxes, rows, terms, width)
    generators: Array  # (boxes, rows, symbols, width)
    noise: Array  # (rows,)
    ellipsoid: Array  # (boxes, rows, width or 0, width)
    bounds: Array  # (boxes, rows, 6, width)


@strict
def blank(boxes: int, noise: Array, terms: int, symbols: int, width: int, shaped: bool) -> Arrays:
    """No error and no known bounds. The polynomial is left for the caller to fill."""
    rows = len(noise)
    bounds = np.zeros((boxes, rows, 6, width))
    for b in range(boxes):
        for r in range(rows):
            for c in range(width):
                bounds[b, r, REMAINDER, c] = bounds[b, r, UPPER, c] = np.inf
                bounds[b, r, LOWER, c] = -np.inf
    poly = np.empty((boxes, rows, terms, width))
    generators = np.zeros((boxes, rows, symbols, width))
    return Arrays(poly, generators, noise, np.zeros((boxes, rows, width * shaped, width)), bounds)
