"""Eliminates the stable ReLUs over one box, and bounds every value by back-substitution.

What is left is affine in variables that lie in [-1, 1]: the free columns, and the results of the
unstable units. Variable 0 is the constant 1.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from idaes_tnn.bounds.compiled import summing
from idaes_tnn.graph import Array
from idaes_tnn.maths.rounding import TINY, UP

EMPTY, TOO_LARGE = -1, -2
_LARGEST = 1e100
_NOISY = 1e-8  # An error above this share becomes a variable, or it would grow with each layer.


class Sums(NamedTuple):
    """Sum ``d`` gives value ``targets[d]`` from the entries ``starts[d] <= e < starts[d + 1]``."""

    targets: Array
    rectified: Array  # whether the sum is a unit's argument
    starts: Array
    sources: Array
    weights: Array
    magnitudes: Array
    # Times a magnitude, this covers its weight's error, and a sum over all entries and variables.
    rounding: float


class Forms(NamedTuple):
    """Sum ``d`` is within ``errors[d]`` of ``terms[d, :lengths[d]] @ variables``."""

    terms: Array
    blames: Array  # what each variable adds to the width of the sum's range: a guide to branching
    lengths: Array
    errors: Array
    sizes: Array  # the magnitudes of the terms and the error
    limits: Array  # (2, sums): the box's ends that the relaxation does not imply, or infinity
    # For each variable: the value that is `centres + radii * variable`, or -1 for an error.
    values: Array
    centres: Array
    radii: Array
    units: Array  # the sum that is its argument, or -1
    floors: Array  # and that argument's lower bound

    @staticmethod
    def blank(sums: int, variables: int) -> Forms:
        terms, blames = np.empty((2, sums, variables))
        values, units = np.empty((2, variables), dtype=np.int64)
        centres, radii, floors = np.empty((3, variables))
        each = np.empty(sums, dtype=np.int64), np.empty(sums), np.empty(sums), np.empty((2, sums))
        return Forms(terms, blames, *each, values, centres, radii, units, floors)


@summing
def substitute(sums: Sums, box: Array, forms: Forms) -> int:
    """Fill the forms and shrink the box. Gives the number of variables, or why there are none."""
    terms, lengths, rounding, count = forms.terms, forms.lengths, sums.rounding, 1
    # A value that is read is the form of sum `dense`, or else `centre + radius * variable[slot]`.
    # Its doubt is its error and the rounding of its size, and is negative until then.
    values = box.shape[1]
    dense, slot = np.full(values, -1), np.full(values, 0)
    centre, radius, doubt = np.zeros(values), np.zeros(values), np.zeros(values)
    doubt.fill(-1.0)
    sources, weights, magnitudes = sums.sources, sums.weights, sums.magnitudes
    work = np.zeros((2, terms.shape[1]))
    for q in range(values):
        if box[0, q] > box[1, q]:
            return EMPTY
    for d in range(len(sums.targets)):
        q, rectified, form = sums.targets[d], sums.rectified[d], terms[d]
        lower, upper, error, length = box[0, q], box[1, q], 0.0, 1
        forms.limits[0, d], forms.limits[1, d], lengths[d] = -np.inf, np.inf, 0
        if rectified and upper < 0:
            doubt[q] = 0.0
            continue
        for k in range(count):
            form[k] = 0.0
        constant = 0.0
        for e in range(sums.starts[d], sums.starts[d + 1]):
            p, weight = sources[e], weights[e]
            if doubt[p] < 0:
                centre[p], radius[p] = (box[0, p] + box[1, p]) / 2, (box[1, p] - box[0, p]) / 2
                doubt[p] = rounding * (abs(box[0, p]) + abs(box[1, p])) + TINY
                if radius[p] > 0:
                    _add(forms, count, p, centre[p], radius[p], -1)
                    slot[p], form[count], count = count, 0.0, count + 1
            error += magnitudes[e] * doubt[p]
            j, v = dense[p], slot[p]
            if j >= 0:
                length = max(length, lengths[j])
                for k in range(np.uint64(lengths[j])):
                    form[k] += weight * terms[j, k]
            else:
                constant += weight * centre[p]
                if v > 0:
                    form[v] += weight * radius[p]
                    length = max(length, v + 1)
        form[0] += constant
        error = size = error * UP + TINY
        for k in range(length):
            size += abs(form[k])
            forms.blames[d, k] = 0.0
        if not size < _LARGEST:
            return TOO_LARGE
        lengths[d], forms.errors[d], forms.sizes[d] = length, error, size
        if not (rectified and lower > 0):
            depth, most = _range(forms, d, rounding, work)
            least = -depth
            if not abs(least) + abs(most) < _LARGEST:
                return TOO_LARGE
            if least > upper or most < lower:
                return EMPTY
            if least < lower and (lower == 0 or not rectified):
                forms.limits[0, d] = lower
            if most > upper and (upper == 0 or not rectified):
                forms.limits[1, d] = upper
            box[0, q], box[1, q] = lower, upper = max(lower, least), min(upper, most)
        if rectified and upper <= 0:
            doubt[q] = 0.0
        elif rectified and lower < 0:
            centre[q] = radius[q] = max(upper, TINY) / 2
            _add(forms, count, q, centre[q], radius[q], d)
            forms.floors[count] = lower
            slot[q], doubt[q], count = count, 2 * rounding * radius[q], count + 1
        else:
            if rectified and error > _NOISY * size:
                for k in range(length, count):
                    form[k] = forms.blames[d, k] = 0.0
                _add(forms, count, -1, 0.0, 0.0, -1)
                form[count], forms.blames[d, count], count = error, 0.0, count + 1
                lengths[d], forms.errors[d] = count, 0.0
            dense[q], doubt[q] = d, forms.errors[d] + rounding * size
    return count


@summing
def _add(forms: Forms, k: int, value: int, centre: float, radius: float, unit: int) -> None:
    forms.values[k], forms.centres[k], forms.radii[k], forms.units[k] = value, centre, radius, unit


@summing
def _range(forms: Forms, d: int, rounding: float, work: Array) -> tuple[float, float]:
    """Upper bounds on minus and plus sum ``d``. Each unit, last first, gives way to a line.

    For ``l <= z <= u``, ``relu(z)`` is below its chord, and above both 0 and ``z``. Every number
    that is added up or rounded on the way counts in ``size``.
    """
    terms, blames, lengths, errors = forms.terms, forms.blames, forms.lengths, forms.errors
    sizes, units, radii, floors = forms.sizes, forms.units, forms.radii, forms.floors
    down, up, size = errors[d], errors[d], sizes[d]
    for k in range(lengths[d]):
        work[0, k], work[1, k] = -terms[d, k], terms[d, k]
    for k in range(lengths[d] - 1, 0, -1):
        a, b, j = work[0, k], work[1, k], units[k]
        if j < 0:
            down, up, blames[d, k] = down + abs(a), up + abs(b), abs(a) + abs(b)
            continue
        # The variable is `relu(z) / radius - 1`, and u is twice the radius.
        floor = floors[k]
        chord, line = 2 / (2 * radii[k] - floor), 1 / radii[k] if 2 * radii[k] > -floor else 0.0
        p, q = a * (chord if a > 0 else line), b * (chord if b > 0 else line)
        down += abs(p) * errors[j] - a - max(p, 0.0) * floor
        up += abs(q) * errors[j] - b - max(q, 0.0) * floor
        size += (abs(p) + abs(q)) * (sizes[j] - floor)
        blames[d, k] = -(abs(a) + abs(b)) * chord * floor
        if p != 0 or q != 0:
            for i in range(np.uint64(lengths[j])):
                term = terms[j, i]
                work[0, i] += p * term
                work[1, i] += q * term
    slack = 4 * rounding * size + TINY
    return down + work[0, 0] + slack, up + work[1, 0] + slack
