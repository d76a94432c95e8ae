"""The internals of transformers that the importers rely on."""

import pytest
import torch
from forecasters import forecaster, generate

from idaes_tnn._compat.transformers import generate_means, parameter_layers


def test_generate_takes_each_step_s_mean():
    past, time = torch.rand(1, 5, 2).double(), torch.rand(1, 8, 1).double()
    features = {"past_time_features": time[:, :5], "future_time_features": time[:, 5:]}
    expected = generate(forecaster(), past.numpy(), **{k: v.numpy() for k, v in features.items()})
    generate_means(model := forecaster().double().eval())
    found = model.generate(past_values=past, **features).sequences[:, 0]
    assert found.numpy() == pytest.approx(expected, rel=1e-12)


@pytest.mark.parametrize(
    "distribution, name", [("student_t", "loc"), ("normal", "loc"), ("negative_binomial", "logits")]
)
def test_a_parameter_comes_from_the_layer_that_is_named(distribution, name):
    model, x = forecaster(distribution_output=distribution), torch.rand(1, 8)
    head = model.parameter_projection
    expected = dict(zip(model.distribution_output.args_dim, head(x)))[name]
    assert head.get_submodule(parameter_layers(head)[name])(x).equal(expected)
