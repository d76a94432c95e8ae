"""Each bounding rule on large made-up remainders, with points that they stand for.

Whole networks hide a missing term behind the slack of the others. Here each part of each argument
is often absent, so that every term is at times the only one.
"""

from types import SimpleNamespace

import numpy as np
from plain_bounds.ellipsoids import gram
from plain_bounds.model import parts
from scipy.special import softmax

from idaes_tnn.bounds import ellipsoids, propagation
from idaes_tnn.bounds.arrays import BOX, LOWER, NO_NOISE, UPPER, Arrays
from idaes_tnn.bounds.basis import basis
from idaes_tnn.bounds.model import fresh_noise
from idaes_tnn.maths.functions import FUNCTIONS

POINTS, SYMBOLS = 24, 3
NOISE = fresh_noise(2)


def named(model):
    return SimpleNamespace(**parts(model))


class Trial:
    """Makes models, each with values ``(points, boxes, rows, width)`` that it stands for."""

    def __init__(self, seed, rules=propagation, boxes=48):
        self.rng = rng = np.random.default_rng(seed)
        self.basis, self.rules, self.boxes = basis((1, 1), 1 + seed % 3), rules, boxes
        t = rng.uniform(-3, 3, (POINTS, boxes, 1, 2)).clip(-1, 1)
        self.terms = np.cos(np.arccos(t) * self.basis.exponents).prod(axis=-1)
        self.noise = np.concatenate([self.sphere(len(NOISE), n) for n in (1, SYMBOLS - 1)], -1)
        self.arguments = []  # each model that was made, and a copy of its arrays

    def sphere(self, *shape):
        points = self.rng.normal(size=(POINTS, self.boxes, *shape))
        return points / np.linalg.norm(points, axis=-1, keepdims=True)

    def part(self, *shape):
        size = self.rng.choice([0, 0, 0, 0.03, 0.3, 1], (self.boxes,) + (1,) * len(shape))
        return size * self.rng.normal(size=(self.boxes, *shape))

    def symbols(self, noise):
        """The values of each row's noise symbols."""
        return self.noise[:, :, np.searchsorted(NOISE, noise)]

    def known(self, x):
        """The polynomial and the shared remainder, which the points fix."""
        symbols = self.symbols(x.noise)[..., : x.generators.shape[2]]
        shared = np.einsum("pbrs,brsw->pbrw", symbols, x.generators)
        return np.einsum("pbm,brmw->pbrw", self.terms, x.poly), shared

    def model(self, rows, width, offset=0.0, shared=False):
        rng = self.rng
        poly = self.part(rows, self.basis.size, width) / (1 + self.basis.degree[:, None]) ** 2
        poly[:, :, 0] = 3 * self.part(rows, width) + offset
        generators = ellipsoid = np.empty((self.boxes, rows, 0, width))
        noise, bounds = np.full(rows, NO_NOISE), np.full((self.boxes, rows, 6, width), np.inf)
        bounds[:, :, BOX] = box = np.abs(self.part(rows, width))
        values = box * rng.choice([-1, 1], (POINTS, *box.shape))
        if width <= ellipsoids.MAX_WIDTH and (rng.random() < 0.85 or shared):
            noise = rng.choice([NO_NOISE, *NOISE] if rng.random() < 0.4 else NOISE[:1], rows)
            generators = self.part(rows, rng.integers(1, SYMBOLS + 1), width)
            generators *= (noise != NO_NOISE)[:, None, None]
        if width <= ellipsoids.MAX_WIDTH and rng.random() < 0.8:
            roots = self.part(rows, 2, width)
            ellipsoid = gram(roots, 2)
            values += np.einsum("pbrs,brsw->pbrw", self.sphere(rows, 2), roots)
        data = Arrays(poly, generators, noise, ellipsoid, bounds)
        values += sum(self.known(data))
        # Half of the boxes know a range that is tighter than their model's.
        margin = rng.choice([1e-9, np.inf], (self.boxes, 1, 1))
        bounds[:, :, LOWER], bounds[:, :, UPPER] = values.min(0) - margin, values.max(0) + margin
        model = self.rules.TaylorModel.completed(self.basis, data)
        self.arguments.append((data, [x.copy() for x in data]))
        return model, values


def _affine(trial, rows, width):
    x, values = trial.model(rows, width)
    matrix, bias = trial.rng.normal(size=(width, 3)), trial.rng.normal(size=3)
    return trial.rules.linear.affine(x, matrix, bias), values @ matrix + bias


def _scale(trial, rows, width):
    x, values = trial.model(rows, width)
    factor, shift = trial.rng.normal(size=(2, rows, width))
    return trial.rules.linear.scale(x, factor, shift), values * factor + shift


def _binary(rule, function):
    def case(trial, rows, width):
        (a, left), (b, right) = trial.model(rows, width), trial.model(rows, width)
        return rule(trial.rules, a, b), function(left, right)

    return case


def _gather(trial, rows, width):
    x, values = trial.model(rows, width)
    index = trial.rng.integers(rows * width, size=(2, 3))
    return trial.rules.moving.gather(x, index), values.reshape(POINTS, trial.boxes, -1)[..., index]


def _grouped(values):
    return values.reshape(*values.shape[:2], 2, -1, values.shape[-1])


def _flat(values):
    return values.reshape(*values.shape[:2], -1, values.shape[-1])


def _dot(trial, rows, width):
    (a, left), (b, right) = trial.model(2 * rows, width), trial.model(2 * (4 - rows), width)
    return trial.rules.products.dot(a, b, 2), _flat(_grouped(left) @ _grouped(right).mT)


def _gram(trial, rows, width):
    a, values = trial.model(2 * rows, width)
    return trial.rules.products.dot(a, a, 2), _flat(_grouped(values) @ _grouped(values).mT)


def _scores(trial, rows, width):
    (a, left), (b, right) = trial.model(2 * rows, width), trial.model(4, width)
    weights = trial.rng.random((trial.boxes, 2, rows, 2))
    mean = weights @ _grouped(trial.known(named(b))[0])
    common = (_grouped(left) * mean).sum(axis=-1, keepdims=True)
    return trial.rules.products.dot(a, b, 2, weights), _flat(
        _grouped(left) @ _grouped(right).mT - common
    )


def _mix(trial, rows, width):
    (a, left), (b, right) = trial.model(4, rows), trial.model(2 * rows, width)
    return trial.rules.products.mix(a, b, 2), _flat(_grouped(left) @ _grouped(right))


def _softmax(trial, rows, width):
    x, values = trial.model(rows, width)
    mask = (trial.rng.random((rows, width)) < 0.7) | (np.arange(width) == 0)
    return trial.rules.nonlinear.softmax(x, mask), softmax(np.where(mask, values, -np.inf), axis=-1)


def _attend(trial, rows, width):
    (a, left), (b, right) = _softmax(trial, 4, rows), trial.model(2 * rows, width)
    weights = a.poly[:, :, 0].reshape(trial.boxes, 2, 2, rows)
    return trial.rules.products.mix(a, b, 2, weights), _flat(_grouped(left) @ _grouped(right))


def _normalised(values, centre):
    c = values - centre * values.mean(axis=-1, keepdims=True)
    return c / np.sqrt((c * c).mean(axis=-1, keepdims=True) + 0.01)


def _norm(centre, condense=False):
    def case(trial, rows, width):
        x, values = trial.model(rows, width, trial.rng.normal(size=width))
        return trial.rules.nonlinear.layer_norm(x, 0.01, centre, condense), _normalised(
            values, centre
        )

    return case


def _scale_rows(trial, rows, width):
    (a, factors), (b, values) = trial.model(rows, 1, shared=True), trial.model(rows, width)
    return trial.rules.products.scale_rows(a, b), factors * values


def _condense(trial, rows, width):
    x, values = trial.model(rows, width)
    return x.condensed(), values


def _in_ball(trial, rows, width):
    x, values = trial.model(rows, width)
    reach = np.linalg.norm(values, axis=-1).max()
    return trial.rules.nonlinear.in_ball(x, reach**2, reach), values


def _maximum(trial, rows, width):
    x, values = trial.model(rows, width)
    return trial.rules.nonlinear.maximum(x), values.max(axis=-1, keepdims=True)


def _function(name):
    def case(trial, rows, width):
        x, values = trial.model(rows, width, 2.0 * (name in ("log", "sqrt", "reciprocal")))
        return trial.rules.nonlinear.elementwise(name, x), FUNCTIONS[name].value(values)

    return case


CASES = {
    "affine": _affine,
    "scale": _scale,
    "add": _binary(lambda r, *x: r.linear.add(*x), np.add),
    "multiply": _binary(lambda r, *x: r.products.multiply(*x), np.multiply),
    "join_rows": _binary(lambda r, *x: r.moving.join_rows(x, 1), lambda *x: np.concatenate(x, -2)),
    "join_columns": _binary(
        lambda r, *x: r.moving.join_columns(x), lambda *x: np.concatenate(x, -1)
    ),
    "gather": _gather,
    "dot": _dot,
    "gram": _gram,
    "scores": _scores,
    "mix": _mix,
    "softmax": _softmax,
    "attend": _attend,
    "layer_norm": _norm(True),
    "rms_norm": _norm(False),
    "max": _maximum,
    "in_ball": _in_ball,
    **{name: _function(name) for name in FUNCTIONS},
}
# The rules whose results are on fresh noise symbols.
RENUMBERING = {
    "condense": _condense,
    "scale_rows": _scale_rows,
    "condensed_layer_norm": _norm(True, True),
    "condensed_rms_norm": _norm(False, True),
}


def run(name, seed, rules=propagation, boxes=48):
    """The trial, the rule's result, and the values that it must hold."""
    trial = Trial(seed, rules, boxes)
    with np.errstate(all="ignore"):
        sizes = 1 + seed // 3 % 3, trial.rng.integers(1, 4) + (name in RENUMBERING) * (seed % 3)
        return trial, *(CASES | RENUMBERING)[name](trial, *sizes)
