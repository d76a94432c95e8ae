"""What only makes the search faster: the size of boxes, their terms, and further local optima."""

import itertools

import numpy as np
import pyomo.environ as pyo
import pytest
from graphs import make
from idaes.core.surrogate.surrogate_block import SurrogateBlock
from searches import assert_certified, ending, network, single, solve

from idaes_tnn import TransformerSurrogate
from idaes_tnn.bounds import Enclosure
from idaes_tnn.bounds.orders import choose_basis
from idaes_tnn.graph import GraphBuilder, evaluate
from idaes_tnn.search import incumbents
from idaes_tnn.search.sizing import BoxSizes
from idaes_tnn.search.tree import Search


def enclosure(level, useful, reach=1.0):
    radius, one = np.array([2.0**-level, 1.0]), np.ones(1)
    terms, error = np.zeros((1, 2), int), one * reach * (1e-3 if useful else 1.0)
    return Enclosure(0 * radius, radius, terms, 0 * one, error, -reach * one, reach * one, radius)


def share_bounded(sizes, level):
    root = enclosure(0, False)
    return np.mean([sizes.is_due(root, enclosure(level, False).radius, 0.2) for _ in range(64)])


def test_a_size_that_fails_is_passed_over_but_not_for_ever():
    sizes, root = BoxSizes(), enclosure(0, False)
    sizes.record(root, None)
    for _ in range(4):
        assert share_bounded(sizes, 3) == 1
        sizes.record(enclosure(3, False), root)
        sizes.record(enclosure(4, False, reach=0.5), root)
        sizes.record(enclosure(5, True), root)
    assert 0 < share_bounded(sizes, 3) < 0.1
    assert share_bounded(sizes, 4) == share_bounded(sizes, 5) == share_bounded(sizes, 60) == 1


@pytest.mark.parametrize("count", [5, 6])
def test_a_box_that_cannot_be_split_is_never_passed_over(count, monkeypatch):
    rng, b = np.random.default_rng(count - 5), GraphBuilder(count)
    x = b.elementwise(
        "tanh", b.affine(b.input, 6 * rng.normal(size=(8, count)), rng.normal(size=8))
    )
    x = b.elementwise("sin", b.affine(x, 3 * rng.normal(size=(6, 8))))
    graph, names = b.build(b.affine(x, rng.normal(size=(1, 6)))), list("abcdef"[:count])
    m = pyo.ConcreteModel()
    m.x, m.net = pyo.Var(names, domain=pyo.Binary), SurrogateBlock()
    m.net.build_model(TransformerSurrogate(graph, names, ["y"]), input_vars=[m.x])
    m.goal = pyo.Objective(expr=m.net.outputs["y"])
    monkeypatch.setattr(BoxSizes, "is_due", lambda *_: False)
    assert_certified(m, evaluate(graph, list(itertools.product([0, 1], repeat=count))))


def test_a_box_one_rounding_wide_is_not_bounded_again_and_again():
    m, a, b, *_ = single(network())
    a.bounds = b.bounds = 0.3, 0.1 + 0.2
    assert ending(solve(m, abs_gap=0, rel_gap=0, time_limit=20)) == "minStepLength"


def test_the_order_follows_the_inputs_that_matter():
    smooth, kinked, free = make("attention")[0], make("relu_encoder")[0], np.arange(6)
    even, uneven = np.ones((1, 6)), np.array([[1, 1, 1e-6, 1e-6, 1e-6, 1e-6]])
    first, later = choose_basis(smooth, free), choose_basis(smooth, free, even)
    focused = choose_basis(smooth, free, uneven)
    assert first.order < later.order < focused.order and focused.size < later.size
    assert (focused.exponents[:, 2:].max(axis=0) == 1).all()
    assert choose_basis(kinked, free, even).order < later.order


@pytest.mark.parametrize("neighbours", [0, incumbents._NEIGHBOURS])
def test_a_better_optimum_at_the_edge_is_found_without_the_tree(monkeypatch, neighbours):
    """A bowl, with a dip at the end of one input that is too narrow for samples to hit."""
    b = GraphBuilder(2)
    bowl = b.affine(b.elementwise("square", b.input), np.ones((2, 2)))
    dip = b.elementwise("exp", b.affine(b.input, np.array([[1e4, 0.0]] * 2), np.full(2, -1e4)))
    m, *_ = single(b.build(b.add(b.subtract(bowl, b.scale(dip, 1.01)), 1.0)))
    steps = []

    def only_local_solves(search):
        steps.append(search.incumbents.polish_first() or search.incumbents.improve())
        search._limits.interrupted = len(steps) > 12

    monkeypatch.setattr(Search, "_step", only_local_solves)
    monkeypatch.setattr(incumbents, "_NEIGHBOURS", neighbours)
    monkeypatch.setattr(incumbents, "_NEIGHBOUR_SHARE", 1e9)
    assert ending(solve(m)) == "userInterrupt"
    assert pyo.value(m.goal) == pytest.approx(0.99 if neighbours else 1.0, abs=1e-5)
