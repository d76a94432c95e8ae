"""The elementwise functions, each with its first and second derivative."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit, ndtr

Map = Callable[[NDArray[Any]], NDArray[Any]]


class Function(NamedTuple):
    value: Map
    slope: Map
    curvature: Map


def _bell(x: NDArray[Any]) -> NDArray[Any]:
    """The sigmoid's slope, without cancellation in the tails."""
    return expit(x) * expit(-x)


def _density(x: NDArray[Any]) -> NDArray[Any]:
    return np.exp(-x * x / 2) / math.sqrt(2 * math.pi)


FUNCTIONS: dict[str, Function] = {
    "relu": Function(lambda x: np.maximum(x, 0.0), lambda x: (x > 0) * 1.0, np.zeros_like),
    "gelu": Function(
        lambda x: x * ndtr(x),
        lambda x: ndtr(x) + x * _density(x),
        lambda x: (2 - x * x) * _density(x),
    ),
    "silu": Function(
        lambda x: x * expit(x),
        lambda x: expit(x) + x * _bell(x),
        lambda x: _bell(x) * (2 - x * np.tanh(x / 2)),
    ),
    "tanh": Function(np.tanh, lambda x: 4 * _bell(2 * x), lambda x: -8 * _bell(2 * x) * np.tanh(x)),
    "sigmoid": Function(expit, _bell, lambda x: -_bell(x) * np.tanh(x / 2)),
    "softplus": Function(lambda x: np.logaddexp(0.0, x), expit, _bell),
    "exp": Function(np.exp, np.exp, np.exp),
    "log": Function(np.log, lambda x: 1 / x, lambda x: -1 / (x * x)),
    "sqrt": Function(np.sqrt, lambda x: 0.5 / np.sqrt(x), lambda x: -0.25 / (x * np.sqrt(x))),
    "reciprocal": Function(lambda x: 1 / x, lambda x: -1 / (x * x), lambda x: 2 / (x * x * x)),
    "square": Function(np.square, lambda x: 2 * x, lambda x: np.full_like(x, 2.0)),
    "sin": Function(np.sin, np.cos, lambda x: -np.sin(x)),
    "cos": Function(np.cos, lambda x: -np.sin(x), lambda x: -np.cos(x)),
}
