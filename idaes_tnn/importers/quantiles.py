"""Quantiles of a forecast: which levels a model has, and those of a distribution head."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
from scipy import stats
from torch import nn

from idaes_tnn._compat.transformers import parameter_layers
from idaes_tnn.graph import Array, Operand
from idaes_tnn.importers.layers import LayerBuilder, array

_DEGREES = range(1, 25)
_ACCURACY = 1e-11


def own_positions(levels: Sequence[float], own: Sequence[float]) -> list[int]:
    """Where each level is among those that a quantile head was trained on."""
    if levels and not own:
        raise ValueError(
            "The model forecasts one value and no distribution, so leave out quantiles. "
            "with_intervals gives it an interval from data."
        )
    rounded = [round(level, 7) for level in own]
    if missing := [level for level in levels if level not in rounded]:
        raise ValueError(f"The model has the quantiles {rounded}, and not {missing}.")
    return [rounded.index(level) for level in levels]


def check_distribution(levels: Sequence[float], distribution: str | None) -> None:
    """Raise ``ValueError`` unless a head's quantiles are smooth in its parameters."""
    if distribution is None:
        own_positions(levels, [])
    elif levels and distribution not in ("normal", "student_t"):
        raise ValueError(
            f"The quantiles of a {distribution} distribution are whole numbers, which jump, so "
            "leave out quantiles. with_intervals gives an interval from data."
        )
    for level in levels:
        standard_quantile(level, distribution == "student_t")


@cache
def standard_quantile(level: float, student: bool) -> list[float]:
    """Coefficients, the highest first, of the quantile as a polynomial in ``4 / df - 1``.

    Student's quantile has no closed form, but is smooth in ``1 / df``, and a head's df exceeds 2.
    """
    if not student or level == 0.5:
        return [float(stats.norm.ppf(level))]

    def exact(w: Array) -> Array:
        return stats.t.ppf(level, 4 / (w + 1))

    grid = np.linspace(-1 + 1e-6, 1, 401)
    for degree in _DEGREES:
        series = np.polynomial.Chebyshev.interpolate(exact, degree)
        coefficients: Array = np.polynomial.chebyshev.cheb2poly(series.coef)[::-1]
        if np.allclose(np.polyval(coefficients, grid), exact(grid), rtol=_ACCURACY, atol=0):
            return coefficients.tolist()
    raise ValueError(
        f"The quantile {level} of Student's t cannot be written accurately. "
        "Choose a level from 0.0001 to 0.9999."
    )


def head_quantile(
    builder: LayerBuilder, level: float, parent: nn.Module, name: str, x: Operand
) -> Operand:
    """A quantile from a normal or Student ``ParameterProjection``, before the scaler is undone."""
    head = parent.get_submodule(name)
    with builder.scope(name):
        raw = {key: builder.linear(head, layer, x) for key, layer in parameter_layers(head).items()}
        first, *rest = standard_quantile(level, "df" in raw)
        z: Operand = np.asarray(first)
        if rest:
            df = builder.add(builder.squareplus(raw["df"]), 2.0)
            w = builder.scale(builder.elementwise("reciprocal", df), 4.0, -1.0)
            for coefficient in rest:
                z = builder.add(builder.multiply(z, w), coefficient)
        return builder.add(raw["loc"], builder.multiply(builder.squareplus(raw["scale"]), z))


def statistics(distribution: Any, levels: Sequence[float]) -> list[Array]:
    """The mean of a distribution that a stock model returns, and then its quantiles by SciPy."""
    found = [array(distribution.mean)]
    for level in levels:
        base = distribution.base_dist
        base = getattr(base, "base_dist", base)
        z = stats.t.ppf(level, array(base.df)) if hasattr(base, "df") else stats.norm.ppf(level)
        found.append(found[0] + z * array(base.scale * distribution.scale))
    return found
