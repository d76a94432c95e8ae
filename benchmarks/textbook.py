"""Small global problems from the literature, each with its known minimum.

"HS" is Hock and Schittkowski's collection, and "Floudas" the Handbook of Test Problems in Local and
Global Optimization. A variable that its source leaves free gets wide bounds.
"""

# ruff: noqa: ANN001, ANN002, ANN202
from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import pyomo.environ as pyo
from pyomo.environ import cos, exp, log, sin, sqrt


class Case(NamedTuple):
    minimum: float
    bounds: Sequence[tuple[float, float]]
    algebra: Callable[..., Any]  # from the variables to the objective, or a list of it and the rows
    integers: int = 0  # how many of the last variables

    def build(self) -> pyo.ConcreteModel:
        m, count = pyo.ConcreteModel(), len(self.bounds)
        m.x = pyo.Var(range(count), bounds=lambda _, k: self.bounds[k])
        for k in range(count - self.integers, count):
            m.x[k].domain = pyo.Integers
        written = self.algebra(*m.x.values())
        goal, *rows = written if isinstance(written, list) else [written]
        m.goal, m.rows = pyo.Objective(expr=goal), pyo.ConstraintList(rule=rows)
        return m


def _dot(weights: Any, x: Any) -> Any:
    return sum(w * v for w, v in zip(weights, x, strict=True))


def _camel(x: Any, y: Any) -> Any:
    return (4 - 2.1 * x**2 + x**4 / 3) * x**2 + x * y + 4 * (y**2 - 1) * y**2


def _branin(x: Any, y: Any) -> Any:
    valley = y - 5.1 / (4 * math.pi**2) * x**2 + 5 / math.pi * x - 6
    return valley**2 + 10 * (1 - 1 / (8 * math.pi)) * cos(x) + 10


def _goldstein_price(x: Any, y: Any) -> Any:
    first = 19 - 14 * x + 3 * x**2 - 14 * y + 6 * x * y + 3 * y**2
    second = 18 - 32 * x + 12 * x**2 + 48 * y - 36 * x * y + 27 * y**2
    return (1 + (x + y + 1) ** 2 * first) * (30 + (2 * x - 3 * y) ** 2 * second)


def _beale(x: Any, y: Any) -> Any:
    return sum((c - x + x * y**k) ** 2 for k, c in enumerate((1.5, 2.25, 2.625), 1))


def _rosenbrock(*x: Any) -> Any:
    return sum(100 * (b - a**2) ** 2 + (1 - a) ** 2 for a, b in zip(x, x[1:]))


def _hartmann(*x: Any) -> Any:
    wells = [
        (1.0, (3, 10, 30), (0.3689, 0.117, 0.2673)),
        (1.2, (0.1, 10, 35), (0.4699, 0.4387, 0.747)),
        (3.0, (3, 10, 30), (0.1091, 0.8732, 0.5547)),
        (3.2, (0.1, 10, 35), (0.03815, 0.5743, 0.8828)),
    ]
    return -sum(c * exp(-_dot(a, [(v - q) ** 2 for v, q in zip(x, p)])) for c, a, p in wells)


def _shekel(*x: Any) -> Any:
    wells = [(0.1, [4] * 4), (0.2, [1] * 4), (0.2, [8] * 4), (0.4, [6] * 4), (0.4, [3, 7] * 2)]
    return -sum(1 / (c + sum((v - q) ** 2 for v, q in zip(x, p))) for c, p in wells)


def _shubert(*x: Any) -> Any:
    return math.prod(sum(k * cos((k + 1) * v + k) for k in range(1, 6)) for v in x)


def _hs18(x: Any, y: Any) -> Any:
    return [0.01 * x**2 + y**2, x * y >= 25, x**2 + y**2 >= 25]


def _hs19(x: Any, y: Any) -> Any:
    outside, inside = (x - 5) ** 2 + (y - 5) ** 2, (x - 6) ** 2 + (y - 5) ** 2
    return [(x - 10) ** 3 + (y - 20) ** 3, outside >= 100, inside <= 82.81]


def _hs23(x: Any, y: Any) -> Any:
    size = x**2 + y**2
    return [size, x + y >= 1, size >= 1, 9 * x**2 + y**2 >= 9, x**2 >= y, y**2 >= x]


def _hs62(x: Any, y: Any, z: Any) -> Any:
    first = 255 * log((x + y + z + 0.03) / (0.09 * x + y + z + 0.03))
    second = 280 * log((y + z + 0.03) / (0.07 * y + z + 0.03))
    return [-32.174 * (first + second + 290 * log((z + 0.03) / (0.13 * z + 0.03))), x + y + z == 1]


def _hs71(a: Any, b: Any, c: Any, d: Any) -> Any:
    return [a * d * (a + b + c) + c, a * b * c * d >= 25, a**2 + b**2 + c**2 + d**2 == 40]


def _hs73(*x: Any) -> Any:
    spread = sqrt(_dot((0.28, 0.19, 20.5, 0.62), [v**2 for v in x]))
    return [
        _dot((24.55, 26.75, 39, 40.5), x),
        _dot((2.3, 5.6, 11.1, 1.3), x) >= 5,
        _dot((12, 11.9, 41.8, 52.1), x) - 1.645 * spread >= 21,
        sum(x) == 1,
    ]


def _hs80(*x: Any) -> Any:
    a, b, c, d, e = x
    return [exp(math.prod(x)), sum(v**2 for v in x) == 10, b * c == 5 * d * e, a**3 + b**3 == -1]


def _hs83(a: Any, b: Any, c: Any, d: Any, e: Any) -> Any:
    return [
        5.3578547 * c**2 + 0.8356891 * a * e + 37.293239 * a - 40792.141,
        (0, 85.334407 + 0.0056858 * b * e + 0.0006262 * a * d - 0.0022053 * c * e, 92),
        (90, 80.51249 + 0.0071317 * b * e + 0.0029955 * a * b + 0.0021813 * c**2, 110),
        (20, 9.300961 + 0.0047026 * c * e + 0.0012547 * a * c + 0.0019085 * c * d, 25),
    ]


def _hs100(a: Any, b: Any, c: Any, d: Any, e: Any, f: Any, g: Any) -> Any:
    goal = (a - 10) ** 2 + 5 * (b - 12) ** 2 + c**4 + 3 * (d - 11) ** 2 + 10 * e**6 + 7 * f**2
    return [
        goal + g**4 - 4 * f * g - 10 * f - 8 * g,
        2 * a**2 + 3 * b**4 + c + 4 * d**2 + 5 * e <= 127,
        7 * a + 3 * b + 10 * c**2 + d - e <= 282,
        23 * a + b**2 + 6 * f**2 - 8 * g <= 196,
        4 * a**2 + b**2 - 3 * a * b + 2 * c**2 + 5 * f - 11 * g <= 0,
    ]


def _hs104(a: Any, b: Any, c: Any, d: Any, e: Any, f: Any, g: Any, h: Any) -> Any:
    return [
        0.4 * a**0.67 * g**-0.67 + 0.4 * b**0.67 * h**-0.67 + 10 - a - b,
        0.0588 * e * g + 0.1 * a <= 1,
        0.0588 * f * h + 0.1 * a + 0.1 * b <= 1,
        4 * c / e + 2 * c**-0.71 / e + 0.0588 * c**-1.3 * g <= 1,
        4 * d / f + 2 * d**-0.71 / f + 0.0588 * d**-1.3 * h <= 1,
    ]


def _hs106(a: Any, b: Any, c: Any, d: Any, e: Any, f: Any, g: Any, h: Any) -> Any:
    return [
        a + b + c,
        *(d + f <= 400, e + g - d <= 400, h - e <= 100),
        a * f - 833.33252 * d - 100 * a + 83333.333 >= 0,
        b * g - 1250 * e - b * d + 1250 * d >= 0,
        c * h - 1250000 - c * e + 2500 * e >= 0,
    ]


def _hs110(*x: Any) -> Any:
    return sum(log(v - 2) ** 2 + log(10 - v) ** 2 for v in x) - math.prod(x) ** 0.2


def _haverly(
    price: Any, demand: Any, a: Any, b: Any, cx: Any, cy: Any, px: Any, py: Any, sulphur: Any
) -> Any:
    x, y = px + cx, py + cy
    return [
        6 * a + price * b + 10 * (cx + cy) - 9 * x - 15 * y,
        *(a + b == px + py, sulphur * (px + py) == 3 * a + b, x <= demand, y <= 200),
        *(sulphur * px + 2 * cx <= 2.5 * x, sulphur * py + 2 * cy <= 1.5 * y),
    ]


def _concave_knapsack(*x: Any) -> Any:
    goal = _dot((42, 44, 45, 47, 47.5), x) - 50 * sum(v**2 for v in x)
    return [goal, _dot((20, 12, 11, 7, 4), x) <= 40]


def _hesse(a: Any, b: Any, c: Any, d: Any, e: Any, f: Any) -> Any:
    goal = 25 * (a - 2) ** 2 + (b - 2) ** 2 + (c - 1) ** 2 + (d - 4) ** 2 + (e - 1) ** 2
    return [
        -goal - (f - 4) ** 2,
        *((c - 3) ** 2 + d >= 4, (e - 3) ** 2 + f >= 4, a - 3 * b <= 2, b - a <= 2, (2, a + b, 6)),
    ]


def _two_quartics(x: Any, y: Any) -> Any:
    first, second = (2, 0, 8, -8, 2), (36, -96, 88, -32, 4)
    return [-x - y, *(y <= _dot(c, [x**k for k in range(5)]) for c in (first, second))]


def _two_reactors(a: Any, b: Any, c: Any, d: Any, first: Any, second: Any) -> Any:
    k1, k3 = 0.09755988, 0.0391908
    return [
        -d,
        *(a + k1 * a * first == 1, b - a + 0.99 * k1 * b * second == 0),
        *(c + a + k3 * c * first == 1, d - c + b - a + 0.9 * k3 * d * second == 0),
        sqrt(first) + sqrt(second) <= 4,
    ]


def _kocis_grossmann(a: Any, b: Any, x: Any, y: Any, z: Any) -> Any:
    return [
        2 * a + 3 * b + 1.5 * x + 2 * y - 0.5 * z,
        *(a**2 + x == 1.25, b**1.5 + 1.5 * y == 3, a + x <= 1.6, 1.333 * b + y <= 3, z <= x + y),
    ]


def _yuan(a: Any, b: Any, c: Any, w: Any, x: Any, y: Any, z: Any) -> Any:
    goal = (w - 1) ** 2 + (x - 2) ** 2 + (y - 1) ** 2 - log(z + 1)
    return [
        goal + (a - 1) ** 2 + (b - 2) ** 2 + (c - 3) ** 2,
        *(w + x + y + a + b + c <= 5, y**2 + a**2 + b**2 + c**2 <= 5.5),
        *(w + a <= 1.2, x + b <= 1.8, y + c <= 2.5, z + a <= 1.2),
        *(x**2 + b**2 <= 1.64, y**2 + c**2 <= 4.25, x**2 + c**2 <= 4.64),
    ]


def _pressure_vessel(radius: Any, length: Any, shell: Any, head: Any) -> Any:
    shell, head = shell / 16, head / 16
    goal = 0.6224 * shell * radius * length + 1.7781 * head * radius**2
    return [
        goal + 3.1661 * shell**2 * length + 19.84 * shell**2 * radius,
        *(shell >= 0.0193 * radius, head >= 0.00954 * radius),
        math.pi * radius**2 * length + 4 / 3 * math.pi * radius**3 >= 1296000,
    ]


def _spring(wire: Any, coil: Any, turns: Any) -> Any:
    shear = (4 * coil**2 - wire * coil) / (12566 * wire**3 * (coil - wire)) + 1 / (5108 * wire**2)
    return [
        (turns + 2) * coil * wire**2,
        *(coil**3 * turns >= 71785 * wire**4, shear <= 1),
        *(140.45 * wire >= coil**2 * turns, wire + coil <= 1.5),
    ]


_POOL = [(0, 800)] * 6 + [(1, 3)]
CASES = {
    "six-hump camel": Case(-1.0316285, [(-3, 3), (-2, 2)], _camel),
    "Branin": Case(0.3978874, [(-5, 10), (0, 15)], _branin),
    "Goldstein-Price": Case(3, [(-2, 2)] * 2, _goldstein_price),
    "Beale": Case(0, [(-4.5, 4.5)] * 2, _beale),
    "Rosenbrock, 5": Case(0, [(-5, 10)] * 5, _rosenbrock),
    "Himmelblau": Case(0, [(-5, 5)] * 2, lambda x, y: (x**2 + y - 11) ** 2 + (x + y**2 - 7) ** 2),
    "Hartmann, 3": Case(-3.862782, [(0, 1)] * 3, _hartmann),
    "Shekel, 5": Case(-10.1532, [(0, 10)] * 4, _shekel),
    "Shubert": Case(-186.7309, [(-10, 10)] * 2, _shubert),
    "Styblinski-Tang, 5": Case(
        -195.83083, [(-5, 5)] * 5, lambda *x: sum(v**4 - 16 * v**2 + 5 * v for v in x) / 2
    ),
    "HS 5": Case(
        -1.913223,
        [(-1.5, 4), (-3, 3)],
        lambda x, y: sin(x + y) + (x - y) ** 2 - 1.5 * x + 2.5 * y + 1,
    ),
    "HS 18": Case(5, [(2, 50), (0, 50)], _hs18),
    "HS 19": Case(-6961.8139, [(13, 100), (0, 100)], _hs19),
    "HS 23": Case(2, [(-50, 50)] * 2, _hs23),
    "HS 37": Case(-3456, [(0, 42)] * 3, lambda x, y, z: [-x * y * z, x + 2 * y + 2 * z <= 72]),
    "HS 62": Case(-26272.514, [(0, 1)] * 3, _hs62),
    "HS 71": Case(17.014017, [(1, 5)] * 4, _hs71),
    "HS 73": Case(29.894378, [(0, 1)] * 4, _hs73),
    "HS 80": Case(0.0539498, [(-2.3, 2.3)] * 2 + [(-3.2, 3.2)] * 3, _hs80),
    "HS 83": Case(-30665.539, [(78, 102), (33, 45)] + [(27, 45)] * 3, _hs83),
    "HS 100": Case(680.63006, [(-10, 10)] * 7, _hs100),
    "HS 104": Case(3.9511634, [(0.1, 10)] * 8, _hs104),
    "HS 106": Case(7049.248, [(100, 1e4)] + [(1e3, 1e4)] * 2 + [(10, 1e3)] * 5, _hs106),
    "HS 110": Case(-45.77847, [(2.001, 9.999)] * 10, _hs110),
    "Haverly 1": Case(-400, _POOL, partial(_haverly, 16, 100)),
    "Haverly 2": Case(-600, _POOL, partial(_haverly, 16, 600)),
    "Haverly 3": Case(-750, _POOL, partial(_haverly, 13, 100)),
    "Floudas, concave knapsack": Case(-17, [(0, 1)] * 5, _concave_knapsack),
    "Floudas, Hesse": Case(-310, [(0, 6), (0, 6), (1, 5), (0, 6), (1, 5), (0, 10)], _hesse),
    "Floudas, two quartics": Case(-5.508013, [(0, 3), (0, 4)], _two_quartics),
    "Floudas, two reactors": Case(-0.3888114, [(0, 1)] * 4 + [(1e-5, 16)] * 2, _two_reactors),
    "Kocis-Grossmann": Case(7.66718, [(0, 10)] * 2 + [(0, 1)] * 3, _kocis_grossmann, 3),
    "Yuan": Case(4.579582, [(0, 10)] * 3 + [(0, 1)] * 4, _yuan, 4),
    "pressure vessel": Case(6059.714, [(10, 200)] * 2 + [(1, 99)] * 2, _pressure_vessel, 2),
    "spring": Case(0.01266523, [(0.05, 0.2), (0.25, 1.3), (2, 15)], _spring),
}
