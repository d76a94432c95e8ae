"""The elementary functions: those of a graph, and those of a model's own equations."""

from __future__ import annotations

import math

import numpy as np
from scipy.special import expit, ndtr

from idaes_tnn.maths import Array, regularity
from idaes_tnn.maths.kinds import Function, Hyperbola, Monotone, Ramp, Valley, Wave
from idaes_tnn.maths.powers import Power
from idaes_tnn.maths.rounding import EPS

Univariate = Function | Power


def _bell(x: Array) -> Array:
    """The sigmoid's slope, without cancellation in the tails."""
    return expit(x) * expit(-x)


def _density(x: Array) -> Array:
    return np.exp(-x * x / 2) / math.sqrt(2 * math.pi)


_POSITIVE = (0.0, np.inf)
_RIGHT_ANGLE = float(np.nextafter(np.pi / 2, 2))

# What a graph may hold. Where |Im z| <= 2.5, |1 + exp(-z)| >= sin(2.5), so the sigmoid is below
# 1.68; and the normal distribution function is below 1 + 2.5 * exp(2.5**2 / 2) / sqrt(2 pi) < 24.
FUNCTIONS: dict[str, Function] = {
    "relu": Ramp(
        lambda x: np.maximum(x, 0.0),
        lambda x: (x > 0) * 1.0,
        np.zeros_like,
        regularity=regularity.activation(1.0, 0.0, np.inf, 0.0),
        lowering=lambda t, x: t.max(np.stack(np.broadcast_arrays(t.constant(0), x), -1))[..., 0],
        formula=lambda m, x: m.maximum(x, 0.0),
        codomain=_POSITIVE,
        smoothed="softplus",
    ),
    "gelu": Valley(
        lambda x: x * ndtr(x),
        lambda x: ndtr(x) + x * _density(x),
        lambda x: (2 - x * x) * _density(x),
        regularity=regularity.activation(1.13, 2.5, 0.0, 24.0),
        lowering=lambda t, x: t.multiply_add(x, t.apply("ndtr", x)),
        formula=lambda m, x: x * m.ndtr(x),
        bottom=-0.75179,
        codomain=(-0.169972, np.inf),
        keeps_sign=True,
        # ndtr rounds x / sqrt(2) and its square, which moves the left tail by up to 2 x**2 EPS of
        # itself; and 2 x**2 ndtr(-|x|) < 1.
        tail_error=EPS,
    ),
    "silu": Valley(
        lambda x: x * expit(x),
        lambda x: expit(x) + x * _bell(x),
        lambda x: _bell(x) * (2 - x * np.tanh(x / 2)),
        regularity=regularity.activation(1.1, 2.5, 0.0, 1.68),
        lowering=lambda t, x: t.multiply_add(x, t.apply("sigmoid", x)),
        formula=lambda m, x: x / (1 + m.exp(-x)),
        without_overflow=(-1, lambda m, x, s: x * m.exp(-s)),
        bottom=-1.27846,
        codomain=(-0.278465, np.inf),
        keeps_sign=True,
    ),
    "tanh": Monotone(
        np.tanh,
        lambda x: 4 * _bell(2 * x),
        lambda x: -8 * _bell(2 * x) * np.tanh(x),
        regularity=regularity.activation(1.0, 1.25, 4.4, 0.0),
        lowering=lambda t, x: t.apply("tanh", x),
        formula=lambda m, x: 2 / (1 + m.exp(-2 * x)) - 1,
        without_overflow=(-2, lambda m, x, s: 2 * m.exp(-s) - 1),
        codomain=(-1.0, 1.0),
        keeps_sign=True,
        inverse=np.arctanh,
        peaks=(-math.atanh(3**-0.5), math.atanh(3**-0.5)),
    ),
    "sigmoid": Monotone(
        expit,
        _bell,
        lambda x: -_bell(x) * np.tanh(x / 2),
        regularity=regularity.activation(0.25, 2.5, 1.68, 0.0),
        lowering=lambda t, x: t.apply("sigmoid", x),
        formula=lambda m, x: 1 / (1 + m.exp(-x)),
        without_overflow=(-1, lambda m, x, s: m.exp(-s)),
        codomain=(0.0, 1.0),
    ),
    "softplus": Monotone(
        lambda x: np.logaddexp(0.0, x),
        expit,
        _bell,
        regularity=regularity.activation(1.0, 2.5, 0.7, 1.68),
        lowering=lambda t, x: t.apply("softplus", x),
        formula=lambda m, x: m.log(1 + m.exp(x)),
        without_overflow=(1, lambda m, x, s: s),
        codomain=_POSITIVE,
    ),
    "exp": Monotone(
        np.exp,
        np.exp,
        np.exp,
        regularity=regularity.exponential,
        lowering=lambda t, x: t.apply("exp", x),
        formula=lambda m, x: m.exp(x),
        codomain=_POSITIVE,
        inverse=np.log,
        peaks=(),
    ),
    "log": Monotone(
        np.log,
        lambda x: 1 / x,
        lambda x: -1 / (x * x),
        regularity=regularity.power(0.0),
        lowering=lambda t, x: t.apply("log", x),
        formula=lambda m, x: m.log(x),
        domain=_POSITIVE,
        inverse=np.exp,
        peaks=(),
    ),
    "sqrt": Monotone(
        np.sqrt,
        lambda x: 0.5 / np.sqrt(x),
        lambda x: -0.25 / (x * np.sqrt(x)),
        regularity=regularity.power(0.5),
        lowering=lambda t, x: t.apply("sqrt", x),
        formula=lambda m, x: m.sqrt(x),
        domain=_POSITIVE,
        codomain=_POSITIVE,
    ),
    "reciprocal": Hyperbola(
        lambda x: 1 / x,
        lambda x: -1 / (x * x),
        lambda x: 2 / (x * x * x),
        regularity=regularity.power(-1.0),
        lowering=lambda t, x: t.apply("reciprocal", x),
        formula=lambda m, x: 1 / x,
        keeps_sign=True,
    ),
    "square": Valley(
        np.square,
        lambda x: 2 * x,
        lambda x: np.full_like(x, 2.0),
        regularity=regularity.square,
        lowering=lambda t, x: t.multiply_add(x, x),
        formula=lambda m, x: x**2,
        bottom=0.0,
        codomain=_POSITIVE,
    ),
    "sin": Wave(
        np.sin,
        np.cos,
        lambda x: -np.sin(x),
        regularity=regularity.wave,
        lowering=lambda t, x: t.apply("sin", x),
        formula=lambda m, x: m.sin(x),
        crest=np.pi / 2,
    ),
    "cos": Wave(
        np.cos,
        lambda x: -np.sin(x),
        lambda x: -np.cos(x),
        regularity=regularity.wave,
        lowering=lambda t, x: t.apply("cos", x),
        formula=lambda m, x: m.cos(x),
        crest=0.0,
    ),
}

# A step of a layer norm's bound, and no node of a graph.
INVERSE_ROOT = Monotone(
    lambda x: 1 / np.sqrt(x),
    lambda x: -0.5 * x**-1.5,
    lambda x: 0.75 * x**-2.5,
    regularity=regularity.power(-0.5),
    domain=_POSITIVE,
    codomain=_POSITIVE,
    rises=False,
)

# What a model's own equations may use, besides any ``Power``. Checkpoints hash these names.
INTRINSICS: dict[str, Univariate] = {
    "abs": Power(1.0, absolute=True),
    "sqrt": Power(0.5),
    **{name: FUNCTIONS[name] for name in ("sin", "cos", "exp", "log", "tanh")},
    "atan": Monotone(
        np.arctan,
        lambda x: 1 / (1 + x**2),
        lambda x: -2 * np.sin(np.arctan(x)) * np.hypot(1, x) ** -3,  # so that nothing overflows
        codomain=(-_RIGHT_ANGLE, _RIGHT_ANGLE),
        inverse=np.tan,
        peaks=(-(3**-0.5), 3**-0.5),
    ),
    "asinh": Monotone(
        np.arcsinh,
        lambda x: 1 / np.hypot(1, x),
        lambda x: -np.tanh(np.arcsinh(x)) * np.hypot(1, x) ** -2,  # likewise
        inverse=np.sinh,
        peaks=(-(2**-0.5), 2**-0.5),
    ),
    "asin": Monotone(
        np.arcsin,
        lambda x: ((1 - x) * (1 + x)) ** -0.5,
        lambda x: x * ((1 - x) * (1 + x)) ** -1.5,
        domain=(-1.0, 1.0),
        codomain=(-_RIGHT_ANGLE, _RIGHT_ANGLE),
        inverse=np.sin,
        peaks=(),
    ),
}
