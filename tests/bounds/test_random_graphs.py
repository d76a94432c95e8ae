"""Every node of random graphs, with forks, masks and extreme scales, against exact values."""

import math

import numpy as np
import pytest
from exact import CONTEXT, RULES, evaluate_exactly, exact
from rule_trials import named

from idaes_tnn.bounds import Bounder
from idaes_tnn.bounds.basis import basis
from idaes_tnn.bounds.enclosure import cover
from idaes_tnn.bounds.propagation import Propagation
from idaes_tnn.graph import GraphBuilder
from idaes_tnn.graph.forward import evaluate_nodes
from idaes_tnn.maths.functions import FUNCTIONS

RADII = np.array([1e-15, 1e-4, 0.05, 0.4, 3.0])[:, None]


def random_graph(rng, extreme):
    b = GraphBuilder(2)

    def numbers(*shape):
        powers = [0, 0, 0, 0, 8, -8, 40, -40, 90, -120] if extreme else [0]
        return rng.normal(size=shape) * 10.0 ** rng.choice(powers) * (rng.random(shape) < 0.9)

    def pick(shape=None):
        x = pool[-1 - min(rng.geometric(0.4) - 1, len(pool) - 1)]
        if shape is None or x.shape == shape:
            return x
        if x.shape[0] == shape[0]:
            return b.affine(x, numbers(shape[1], x.shape[1]))
        return b.gather(x, rng.integers(np.prod(x.shape), size=shape))

    def softmax(x):
        return b.softmax(x, (rng.random(x.shape) < 0.7) | (np.arange(x.shape[1]) == 0))

    def attend(x):
        cache = b.concatenate([pick(x.shape), x], 0)
        scores = b.scale(b.matmul(x, b.swap(cache)), numbers(), rng.normal(size=cache.shape[0]))
        if rng.random() < 0.3:
            pool.append(scores)
        return b.matmul(softmax(scores), cache)

    def function(x):
        name = rng.choice(list(FUNCTIONS))
        if name in ("log", "sqrt", "reciprocal"):
            x = b.add(b.multiply(x, x), 0.1)
        return b.elementwise(str(name), x)

    steps = [
        lambda x: b.affine(x, numbers(3, x.shape[1]), numbers(3)),
        lambda x: b.scale(x, numbers(*x.shape), numbers(x.shape[1])),
        lambda x: b.add(x, pick(x.shape)),
        lambda x: b.subtract(x, function(x)),
        lambda x: b.multiply(x, pick(x.shape)),
        lambda x: b.matmul(x, b.swap(pick((2, x.shape[1])))),
        lambda x: b.matmul(x, b.swap(x)),
        lambda x: b.matmul(x, pick((x.shape[1], 2))),
        lambda x: b.matmul(numbers(2, x.shape[0]), x),
        lambda x: b.layer_norm(x, 10.0 ** -rng.integers(8), centre=rng.random() < 0.7),
        lambda x: b.gather(x, rng.integers(np.prod(x.shape), size=(2, 3))),
        lambda x: b.concatenate([b.max(x), pick((x.shape[0], 2))], 1),
        lambda x: b.concatenate(
            [pick((1, x.shape[1])), numbers(1, x.shape[1]), pick((1, x.shape[1]))], 0
        ),
        softmax,
        attend,
        function,
        function,
    ]
    pool = [b.elementwise("tanh", b.reshape(b.affine(b.input, numbers(6, 2), numbers(6)), (2, 3)))]
    for _ in range(9):
        pool.append(steps[rng.integers(len(steps))](pick()))
    return b.build(b.concatenate([b.reshape(x, [-1]) for x in pool[-4:]], 0))


def shifted(plan):
    """The nodes whose models are less a function that a softmax cannot see."""
    nodes = plan.graph.nodes
    return {*plan.scores, *(nodes.index(n) for path in plan.scores.values() for n in path[:-1])}


@CONTEXT.workdps(130)  # An exact node is allowed an error of only 1e-100.
def run(seed):
    """Returns how many points it checked."""
    rng = np.random.default_rng(seed)
    middle, radius = rng.normal(size=(len(RADII), 2)), RADII * rng.choice([0, 1, 1, 1], (1, 2))
    lower, upper = middle - radius, middle + radius
    points = np.clip(middle + radius * rng.uniform(-4, 4, middle.shape), lower, upper)
    terms = basis((1, 1), int(rng.choice([1, 1, 2, 3])))
    graph = random_graph(rng, extreme=seed % 2)
    plan = Propagation(graph)
    with np.errstate(all="ignore"):
        # Models are read only once all are made, so a rule that writes to its argument shows.
        models = list(plan.run(terms, np.arange(2), lower, upper))
        floats = [x.reshape(len(x), -1) for x in evaluate_nodes(graph, points)]
    noise = [k for position in plan.forks for k in models[position].data.noise if k >= 0]
    assert len(set(noise)) == len(noise)
    centre, radius = cover(lower, upper)
    t = (exact(points) - centre) / np.where(radius > 0, radius, 1)
    usable = np.flatnonzero(np.isfinite(np.hstack(floats)).all(axis=1))
    skipped = shifted(plan)
    for box in usable:
        at = np.array([math.prod(map(CONTEXT.chebyt, k, t[box])) for k in terms.exponents.tolist()])
        values = graph.interpret(RULES, exact(points[box]))
        for position, (model, value) in enumerate(zip(models, values)):
            if position in skipped:
                continue
            where = seed, box, position, graph.nodes[position].op
            value = np.reshape(value, model.remainder.shape[1:])
            # A range may end exactly at tanh's 1, and the oracle's own last digits are rounded.
            near = abs(value) * 1e-125
            assert (model.lower[box] <= value + near).all(), where
            assert (value - near <= model.upper[box]).all(), where
            rest = (value - at @ model.poly[box]).astype(float)
            assert (np.abs(rest) <= model.remainder[box]).all(), where
            w, error = np.sign(rest), named(model)
            shares = (error.generators[box] @ w[..., None])[..., 0]
            reach = np.abs(shares[:, :1]).sum(axis=1) + np.linalg.norm(shares[:, 1:], axis=1)
            reach += np.where(w != 0, error.box[box], 0.0).sum(axis=-1)
            reach += np.sqrt(np.einsum("ri,rij,rj->r", w, error.ellipsoid[box], w))
            assert (np.abs(rest).sum(axis=-1) <= reach * (1 + 1e-14)).all(), where
    return len(usable)


@pytest.mark.parametrize("first", range(0, 60, 10))
def test_no_node_escapes(first):
    assert sum(run(seed) for seed in range(first, first + 10)) > 25


@pytest.mark.parametrize("seed", range(0, 16, 2))
def test_restricting_allows_for_rounding(seed):
    rng = np.random.default_rng(seed)
    graph, middle = random_graph(rng, extreme=False), rng.normal(size=2)
    (enclosure,) = Bounder(graph).enclose(middle - 1e-5, middle + 1e-5, order=4)
    for width in (3e-6, 1e-15, 0.0):
        point = middle + 2e-6
        part = enclosure = enclosure.restrict(point - width, point + width)
        t = (exact(point + width) - part.centre) / np.where(part.radius > 0, part.radius, 1)
        poly = (t ** part.exponents.astype(object)).prod(axis=1) @ part.coefficients
        values = evaluate_exactly(graph, point + width)
        assert (abs(values - poly) <= part.remainder).all()
        assert ((part.lower <= values) & (values <= part.upper)).all()
