"""Values and derivatives of every operation agree with torch."""

import numpy as np
import pytest
import torch
from graphs import CASES, N_INPUTS, make
from numpy.testing import assert_allclose
from torch.autograd.functional import hessian, jacobian
from torch.nn.attention import SDPBackend, sdpa_kernel

from idaes_tnn.graph import Linearisation, evaluate, select_outputs
from idaes_tnn.graph.forward import RULES

POINTS = np.random.default_rng(1).normal(size=(4, N_INPUTS))


def test_the_cases_cover_every_operation():
    used = {node.op for name in CASES for node in make(name)[0].nodes}
    assert used == {"input", *RULES}, "See CASES in tests/graphs.py."


@pytest.mark.parametrize("name", CASES)
def test_values_agree_with_torch(name):
    graph, original = make(name)
    expected = [original(torch.tensor(point)).detach().numpy() for point in POINTS]
    assert_allclose(evaluate(graph, POINTS), expected, rtol=1e-11, atol=1e-12)


@pytest.mark.parametrize("name", CASES)
def test_derivatives_agree_with_torch(name):
    graph, original = make(name)
    point, free = torch.tensor(POINTS[0]), [2, 0]
    weights = np.random.default_rng(2).normal(size=graph.n_outputs)
    with sdpa_kernel(SDPBackend.MATH):
        first = jacobian(original, point).numpy()[:, free]
        second = hessian(lambda x: original(x) @ torch.tensor(weights), point).numpy()
    at = Linearisation(graph, POINTS[0], free)
    assert_allclose(at.jacobian, first, rtol=1e-9, atol=1e-10)
    assert_allclose(at.gradient(weights), weights @ first, rtol=1e-9, atol=1e-10)
    assert_allclose(at.hessian(weights), second[np.ix_(free, free)], rtol=1e-9, atol=1e-9)


@pytest.mark.parametrize("name", CASES)
def test_selected_outputs_keep_their_values(name):
    graph, _ = make(name)
    chosen = [graph.n_outputs - 1, 0]
    expected = evaluate(graph, POINTS)[:, chosen]
    assert_allclose(evaluate(select_outputs(graph, chosen), POINTS), expected, rtol=1e-13)
