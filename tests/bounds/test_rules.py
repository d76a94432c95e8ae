"""Each rule, fed large hand-made errors, keeps every point of them inside its structured error.

Whole networks hide a missing term behind the slack of the others. Here each part of each argument
is often absent, so that every term is at times the only one.
"""

import numpy as np
import pytest
from exact import exact
from plain_bounds.ellipsoids import gram
from scipy.special import softmax

from idaes_tnn.bounds import ellipsoids, linear, moving, nonlinear, products
from idaes_tnn.bounds.basis import basis
from idaes_tnn.bounds.model import UNTIED, Error, Model
from idaes_tnn.maths.functions import FUNCTIONS

BOXES, POINTS, BALLS, SYMBOLS = 48, 24, 2, 3
SLACK = 1e-11  # The rounding of the test's own arithmetic, as a share of the sizes involved.


class Trial:
    """Makes models, each with values ``(points, boxes, rows, width)`` that it stands for."""

    def __init__(self, seed):
        self.rng = rng = np.random.default_rng(seed)
        self.basis = basis((1, 1), 1 + seed % 3)
        t = rng.uniform(-3, 3, (POINTS, BOXES, 1, 2)).clip(-1, 1)
        self.terms = np.cos(np.arccos(t) * self.basis.exponents).prod(axis=-1)
        self.balls = np.concatenate([self.sphere(BALLS, 1), self.sphere(BALLS, SYMBOLS - 1)], -1)

    def sphere(self, *shape):
        points = self.rng.normal(size=(POINTS, BOXES, *shape))
        return points / np.linalg.norm(points, axis=-1, keepdims=True)

    def part(self, *shape):
        size = self.rng.choice([0, 0, 0, 0.03, 0.3, 1], (BOXES,) + (1,) * len(shape))
        return size * self.rng.normal(size=(BOXES, *shape))

    def known(self, poly, error):
        """The polynomial and the tied error, which the points fix."""
        shared = self.balls[:, :, error.balls, : error.symbols]
        tied = np.einsum("pbrs,brsw->pbrw", shared, error.tied)
        return np.einsum("pbm,brmw->pbrw", self.terms, poly), tied

    def model(self, rows, width, offset=0.0):
        rng = self.rng
        poly = self.part(rows, self.basis.size, width) / (1 + self.basis.degree[:, None]) ** 2
        poly[:, :, 0] = 3 * self.part(rows, width) + offset
        error = Error.interval(np.abs(self.part(rows, width)))
        values = error.box * rng.choice([-1, 1], (POINTS, *error.box.shape))
        if width <= ellipsoids.MAX_WIDTH and rng.random() < 0.85:
            balls = rng.integers(UNTIED, BALLS, rows) if rng.random() < 0.4 else np.zeros(rows, int)
            tied = self.part(rows, rng.integers(1, SYMBOLS + 1), width)
            error = error._replace(tied=tied * (balls != UNTIED)[:, None, None], balls=balls)
        if width <= ellipsoids.MAX_WIDTH and rng.random() < 0.8:
            roots = self.part(rows, 2, width)
            error = error._replace(loose=gram(roots))
            values += np.einsum("pbrs,brsw->pbrw", self.sphere(rows, 2), roots)
        values += sum(self.known(poly, error))
        # Half of the boxes know a range that is tighter than their model's.
        margin = rng.choice([1e-9, np.inf], (BOXES, 1, 1))
        known = values.min(axis=0) - margin, values.max(axis=0) + margin
        return Model.of(self.basis, poly, error, known), values

    def check(self, model, values):
        poly, tied = self.known(model.poly, model.error)
        slack = SLACK * (1 + np.abs(values) + model.size)
        assert not (np.abs(values - poly) > model.cap + slack).any()
        assert not ((values < model.lower - slack) | (values > model.upper + slack)).any()
        assert not (np.abs(poly - model.poly[:, :, 0]) > model.swing + slack).any()
        assert not np.isnan([model.cap, model.lower, model.upper, model.error.box]).any()
        assert not model.error.tied[:, model.error.balls == UNTIED].any()
        rest = values - poly - tied
        axes = np.eye(model.width)[:, None, None, None]
        for w in (*axes, rest, np.sign(rest), *self.rng.normal(size=(3, *rest.shape))):
            w = np.broadcast_to(w, rest.shape)
            assert not (np.abs((w * rest).sum(axis=-1)) > _unshared(model, w, slack)).any()


def _unshared(model, w, slack):
    """How far the loose and box errors reach along ``w``."""
    reach = (np.abs(w) * (model.error.box + slack)).sum(axis=-1)
    if model.error.loose is not None:
        reach += np.sqrt(np.einsum("pbri,brij,pbrj->pbr", w, model.error.loose, w))
    return reach


def _affine(trial, rows, width):
    x, values = trial.model(rows, width)
    matrix, bias = trial.rng.normal(size=(width, 3)), trial.rng.normal(size=3)
    return linear.affine(x, matrix, bias), values @ matrix + bias


def _scale(trial, rows, width):
    x, values = trial.model(rows, width)
    factor, shift = trial.rng.normal(size=(2, rows, width))
    return linear.scale(x, factor, shift), values * factor + shift


def _binary(rule, function):
    def case(trial, rows, width):
        (a, left), (b, right) = trial.model(rows, width), trial.model(rows, width)
        return rule(a, b), function(left, right)

    return case


def _gather(trial, rows, width):
    x, values = trial.model(rows, width)
    index = trial.rng.integers(rows * width, size=(2, 3))
    return moving.gather(x, index), values.reshape(POINTS, BOXES, -1)[..., index]


def _grouped(values):
    return values.reshape(POINTS, BOXES, 2, -1, values.shape[-1])


def _flat(values):
    return values.reshape(POINTS, BOXES, -1, values.shape[-1])


def _dot(trial, rows, width):
    (a, left), (b, right) = trial.model(2 * rows, width), trial.model(2 * (4 - rows), width)
    return products.dot(a, b, 2), _flat(_grouped(left) @ _grouped(right).mT)


def _gram(trial, rows, width):
    a, values = trial.model(2 * rows, width)
    return products.dot(a, a, 2), _flat(_grouped(values) @ _grouped(values).mT)


def _scores(trial, rows, width):
    (a, left), (b, right) = trial.model(2 * rows, width), trial.model(4, width)
    weights = trial.rng.random((BOXES, 2, rows, 2))
    mean = weights @ _grouped(trial.known(b.poly, b.error)[0])
    common = (_grouped(left) * mean).sum(axis=-1, keepdims=True)
    return products.dot(a, b, 2, weights), _flat(_grouped(left) @ _grouped(right).mT - common)


def _mix(trial, rows, width):
    (a, left), (b, right) = trial.model(4, rows), trial.model(2 * rows, width)
    return products.mix(a, b, 2), _flat(_grouped(left) @ _grouped(right))


def _softmax(trial, rows, width):
    x, values = trial.model(rows, width)
    mask = (trial.rng.random((rows, width)) < 0.7) | (np.arange(width) == 0)
    return nonlinear.softmax(x, mask), softmax(np.where(mask, values, -np.inf), axis=-1)


def _attend(trial, rows, width):
    (a, left), (b, right) = _softmax(trial, 4, rows), trial.model(2 * rows, width)
    weights = a.poly[:, :, 0].reshape(BOXES, 2, 2, rows)
    return products.mix(a, b, 2, weights), _flat(_grouped(left) @ _grouped(right))


def _normalised(values, centre):
    c = values - centre * values.mean(axis=-1, keepdims=True)
    return c / np.sqrt((c * c).mean(axis=-1, keepdims=True) + 0.01)


def _norm(centre):
    def case(trial, rows, width):
        x, values = trial.model(rows, width, trial.rng.normal(size=width))
        return nonlinear.layer_norm(x, 0.01, centre), _normalised(values, centre)

    return case


def _maximum(trial, rows, width):
    x, values = trial.model(rows, width)
    return nonlinear.maximum(x), values.max(axis=-1, keepdims=True)


def _function(name):
    def case(trial, rows, width):
        x, values = trial.model(rows, width, 2.0 * (name in ("log", "sqrt", "reciprocal")))
        return nonlinear.elementwise(name, x), FUNCTIONS[name].value(values)

    return case


CASES = {
    "affine": _affine,
    "scale": _scale,
    "add": _binary(linear.add, np.add),
    "multiply": _binary(products.multiply, np.multiply),
    "join_rows": _binary(lambda *x: moving.join_rows(x, 1), lambda *x: np.concatenate(x, -2)),
    "join_columns": _binary(lambda *x: moving.join_columns(x), lambda *x: np.concatenate(x, -1)),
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
    **{name: _function(name) for name in FUNCTIONS},
}


def run(name, seed):
    with np.errstate(all="ignore"):
        trial = Trial(seed)
        trial.check(*CASES[name](trial, 1 + seed // 3 % 3, trial.rng.integers(1, 4)))


@pytest.mark.parametrize("name", CASES)
def test_no_point_of_the_arguments_escapes(name):
    for seed in range(3 if name in FUNCTIONS and name != "relu" else 18):
        run(name, seed)


@pytest.mark.parametrize("name", [name for name in CASES if name not in FUNCTIONS])
def test_rows_too_wide_for_an_ellipsoid(name, monkeypatch):
    monkeypatch.setattr(ellipsoids, "MAX_WIDTH", 1)
    for seed in range(6):
        run(name, seed)


@pytest.mark.parametrize("seed", range(6))
def test_a_new_ball_holds_the_whole_error(seed):
    trial = Trial(seed)
    with np.errstate(all="ignore"):
        x, values = trial.model(2, 3)
    tied = x.retied(BALLS).error.tied
    ray = trial.balls[:, :, x.error.balls, :1] * tied[:, :, 0]
    rest = values - trial.known(x.poly, x.error)[0] - ray
    point = np.linalg.solve(tied[:, :, 1:].mT, rest[..., None])[..., 0]
    solid = np.linalg.svd(tied[:, :, 1:], compute_uv=False).min(axis=-1) > 1e-6
    assert solid.any() and (np.linalg.norm(point, axis=-1)[:, solid] <= 1 + 1e-7).all()


def _check_support(trial, y, values):
    """Where the ball's point is not known, each direction is held to the error's support."""
    rest = values - np.einsum("pbm,brmw->pbrw", trial.terms, y.poly)
    slack = SLACK * (1 + y.size)
    assert (np.abs(rest) <= y.cap + slack).all()
    for w in (rest, np.sign(rest), y.poly[:, :, 0], *trial.rng.normal(size=(3, *rest.shape))):
        w = np.broadcast_to(w, rest.shape)
        shares = np.einsum("pbrw,brsw->pbrs", w, y.error.tied)
        reach = np.abs(shares[..., 0]) + np.linalg.norm(shares[..., 1:], axis=-1)
        assert (np.abs((w * rest).sum(axis=-1)) <= reach + _unshared(y, w, slack)).all()


@pytest.mark.parametrize("centre", [True, False])
def test_a_layer_norm_on_a_new_ball(centre):
    for seed in range(18):
        trial, width = Trial(seed), 2 + seed % 4
        with np.errstate(all="ignore"):
            x, values = trial.model(2, width, 2 * trial.rng.normal(size=width))
            y = nonlinear.layer_norm(x, 0.01, centre, BALLS)
        assert (y.error.balls >= BALLS).all()
        _check_support(trial, y, _normalised(values, centre))


def test_a_stretch_keeps_every_unshared_error_in_its_ray():
    checked = 0
    for trial in map(Trial, range(60)):
        with np.errstate(all="ignore"):
            (a, factors), (b, values) = trial.model(1, 1), trial.model(1, 3)
            if a.error.balls[0] == b.error.balls[0] != UNTIED:
                _check_support(trial, products.stretch(a, b), factors * values)
                checked += a.error.loose is not None
    assert checked > 3


@pytest.mark.parametrize(
    ("rule", "function"),
    [
        (linear.add, np.add),
        (products.multiply, np.multiply),
        (lambda a, b: products.dot(a, b, 1), lambda a, b: a @ b.mT),
        (lambda a, b: products.mix(a, b, 1), np.matmul),
    ],
)
def test_arguments_without_error_leave_only_rounding(rule, function):
    a, b = np.random.default_rng(0).normal(size=(2, 8, 3, 3))
    model = rule(*(linear.constant(basis((1,), 1), x) for x in (a, b)))
    values = function(exact(a), exact(b))
    assert (abs(values - model.poly[:, :, 0]) <= model.cap).all() and model.cap.max() < 1e-13
    assert ((model.lower <= values) & (values <= model.upper)).all()
