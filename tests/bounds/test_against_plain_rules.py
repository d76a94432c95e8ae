"""The compiled rules give the polynomials of the plain ones, and errors of the same size."""

import numpy as np
import pytest
from graphs import CASES, N_INPUTS, make
from numpy.testing import assert_allclose
from plain_bounds import linear, model, nonlinear, products

from idaes_tnn.bounds import Bounder, propagation

PLAIN = {"linear": linear, "moving": linear, "nonlinear": nonlinear, "products": products}


@pytest.mark.parametrize("order", [1, 3])
@pytest.mark.parametrize("name", CASES)
def test_compiled_and_plain_rules_agree(name, order, monkeypatch):
    bounder = Bounder(make(name)[0])
    centre = np.random.default_rng(order).normal(size=(2, N_INPUTS))
    box = centre - 0.01, centre + 0.01
    compiled = bounder.enclose(*box, order=order)
    for attribute, plain in (PLAIN | {"Model": model.Model, "Error": model.Error}).items():
        monkeypatch.setattr(propagation, attribute, plain)
    for ours, theirs in zip(compiled, bounder.enclose(*box, order=order)):
        floor = 1e-11 * (1 + np.abs(theirs.coefficients).max())
        assert (
            np.abs(ours.coefficients - theirs.coefficients) <= theirs.remainder / 4 + floor
        ).all()
        assert_allclose(ours.remainder, theirs.remainder, rtol=0.25, atol=floor)
