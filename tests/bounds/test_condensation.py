"""Errors cancel between a residual branch and its trunk, so they do not grow layer by layer."""

import numpy as np
import pytest
from forecasters import forecaster, imported

from idaes_tnn import TransformerSurrogate
from idaes_tnn.bounds import Bounder
from idaes_tnn.surrogates import FOLDER


def growth(surrogate, point, steps):
    """How many times wider the last step's rounding is than the first's."""
    (enclosure,) = Bounder(surrogate.graph).enclose(point, point)
    errors = enclosure.remainder.reshape(steps, -1)
    return np.median(errors[-1] / errors[0])


@pytest.mark.parametrize("name", ["methanol_reactor", "loop_reactor", "trusted_domain"])
def test_a_decoder_that_adds_the_same_memory_at_every_step(name):
    surrogate = TransformerSurrogate.load_from_file(FOLDER / f"{name}.json")
    centre = np.array(list(surrogate.input_bounds().values())).mean(axis=1)
    assert growth(surrogate, centre, 8) < 20


def test_a_decoder_that_multiplies_by_a_scaler_at_every_step():
    model = forecaster(d_model=16, prediction_length=12, lags_sequence=[1], scaling="std")
    surrogate = imported(model, history="free")
    assert growth(surrogate, np.random.default_rng(0).random(surrogate.n_inputs()), 12) < 20
