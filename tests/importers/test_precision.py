"""The imported network has the constants, branches and limits of the model in its own type."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from torch import nn
from torch.nn import functional as F
from torch_models import LAYER, Net

from idaes_tnn import TransformerSurrogate
from idaes_tnn.graph import evaluate

TYPES = [torch.float16, torch.bfloat16, torch.float32, torch.float64]
EPS = {dtype: torch.finfo(dtype).eps for dtype in TYPES}


def imported(module, box, size=3, dtype=torch.float32):
    module = module if isinstance(module, nn.Module) else Net(lambda _, x, f=module: f(x))
    bounds = {f"x[{i}]": box for i in range(size)}
    example = torch.ones(1, size, dtype=dtype)
    return TransformerSurrogate.from_torch(module, example, input_bounds=bounds)


def assert_same(surrogate, function, x, rtol):
    expected = function(x).detach().double().reshape(len(x), -1)
    assert_allclose(evaluate(surrogate.graph, x.double()), expected, rtol=rtol)


DEPENDENT = {
    "rms_norm": lambda x: F.rms_norm(x, (3,)),
    "rms_norm after a cast": lambda x: torch.rms_norm(x.float(), (3,)).to(x.dtype),
    "eps": lambda x: x / (x + torch.finfo(x.dtype).eps),
    "eps in a tensor": lambda x: x / (x + x.new_tensor([torch.finfo(x.dtype).eps])),
    "eps in full_like": lambda x: torch.maximum(x, torch.full_like(x, torch.finfo(x.dtype).eps)),
    "eps from NumPy": lambda x: x + float(np.finfo(f"f{x.element_size()}").eps),
    "eps by nextafter": lambda x: x / (x + (x.new_ones(1).nextafter(x.new_full((1,), 2)) - 1)),
    "tiny": lambda x: (x - 1).clamp(min=torch.finfo(x.dtype).tiny).log(),
    "max": lambda x: x + np.log(torch.finfo(x.dtype).max),
    "branch": lambda x: x.exp() if x.dtype == torch.float64 else x.sin(),
    "branch to a constant": lambda x: x + torch.tensor([1.0, 2.0])[int(x.dtype == torch.float64)],
}


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize("name", DEPENDENT)
def test_what_depends_on_the_type_is_that_of_the_example(name, dtype):
    surrogate = imported(DEPENDENT[name], (0, 1), dtype=dtype)
    sizes = torch.tensor([[EPS[dtype] / 2], [EPS[dtype] ** 0.5], [3e-4], [0.3]])
    x = (sizes * torch.tensor([1, 2, 3])).to(dtype)
    assert_same(surrogate, DEPENDENT[name], x, 8 * max(EPS[dtype], EPS[torch.float32]))


@pytest.mark.parametrize("dtype", TYPES)
def test_the_weights_decide_if_the_example_does_not_fit_them(dtype):
    model = nn.Sequential(nn.Linear(3, 3, bias=False), nn.RMSNorm(3)).to(dtype)
    nn.init.eye_(model[0].weight)
    x = torch.tensor([[1e-8, 2e-8, 3e-8], [1e-4, 2e-4, 3e-4], [0.01, 0.02, 0.03]]).to(dtype)
    for example in (np.ones((1, 3)), torch.ones(1, 3), torch.ones(1, 3, dtype=torch.float64)):
        assert_same(TransformerSurrogate.from_torch(model, example), model, x, 8 * EPS[dtype])


def test_a_limit_within_rounding_of_one_is_kept():
    def function(x):
        return (1 - x.clamp(max=1 - torch.finfo(x.dtype).eps)).log()

    assert_same(imported(function, (0, 2)), function, torch.tensor([[0.5, 1, 2]]), 1e-6)


@pytest.mark.parametrize("dtype", TYPES[:3])
@pytest.mark.parametrize("box", [(-1, 1), (0, 1e-3), (500, 520)])
def test_honest_models_pass_in_their_own_precision(dtype, box):
    torch.manual_seed(0)
    centre, radius = sum(box) / 2, (box[1] - box[0]) / 2
    layers = [nn.TransformerEncoderLayer(**LAYER, batch_first=True) for _ in range(3)]
    model = Net(
        lambda m, x: m.layers(((x - centre) / radius).view(1, 3, 4)) * 100,
        layers=nn.Sequential(nn.LayerNorm(4), *layers, nn.Linear(4, 1)),
    )
    assert imported(model.to(dtype), box, 12, dtype).n_outputs() == 3


def test_a_model_whose_result_rests_on_rounding_is_refused():
    with pytest.raises(ValueError, match=r"run on torch\.float32.*rests on rounding"):
        imported(lambda x: (x + 1e8) - 1e8, (0, 1))


def test_a_difference_at_small_inputs_alone_is_seen():
    def function(x):  # The constant is made where no call shows it.
        eps = torch.frombuffer(bytearray(np.float32(torch.finfo(x.dtype).eps)), dtype=torch.float32)
        return x / (x.square().mean() + eps).sqrt()

    with pytest.raises(ValueError, match="differs from the model"):
        imported(function, (0, 1))


def test_the_step_in_torch_s_softplus_is_no_difference():
    model = Net(lambda m, x: m.softplus(20.01 * x) - 20 * x, softplus=nn.Softplus())
    assert_same(imported(model, (0, 1)), model, torch.ones(1, 3).double(), 1e-6)


LIMITS = {
    "wide": lambda x: x.clamp(-1e12, 1e12) / 3,
    "one side": lambda x: x.clamp(min=-1e20) / 3 + x.clamp(max=1e9) / 7,
    "infinite": lambda x: x.clamp(-torch.inf, 1e15) + x.clamp(0.5, torch.inf),
    "hardtanh": lambda x: F.hardtanh(x, -1e10, 1e25),
    "each its own": lambda x: torch.minimum(x, x.new_tensor([torch.inf, 1e14, 0.5])),
    "moving": lambda x: torch.fmax(x, -1e13 * x.exp()) + torch.min(x, 1e13 + x),
    "reached": lambda x: (40 * x).exp().clamp(max=1e6).log(),
    "reached beyond 1e30": lambda x: (40 * x).exp().clamp(max=1e31).log(),
    "small values": lambda x: 1e12 * F.relu6(1e-12 * x) + (1e-9 * x).clamp(1e-12, 1).log(),
}


@pytest.mark.parametrize("dtype", TYPES[2:])
@pytest.mark.parametrize("name", LIMITS)
def test_limits_lose_no_digits(name, dtype):
    surrogate = imported(LIMITS[name], (-2, 2), dtype=dtype)
    x = torch.tensor(np.random.default_rng(0).uniform(-2.2, 2.2, (200, 3)).clip(-2, 2))
    assert_same(surrogate, LIMITS[name], x, 1e-11)
    values, (lower, upper) = (
        LIMITS[name](x).numpy(),
        np.array([*surrogate.output_bounds().values()]).T,
    )
    assert (lower <= values).all() and (values <= upper).all()
    assert (upper - lower <= 2 * np.ptp(values, axis=0)).all()


def test_ordinary_limits_stay_relus():
    graph = imported(lambda x: F.relu6(x) + x.clamp(-1, 100), (-2, 2)).graph
    assert graph.has_kinks and "max" not in {node.op for node in graph.nodes}


def test_a_limit_on_memory_that_no_longer_depends_on_the_input():
    def function(x):
        return x + x.clone().zero_().clamp(min=1)

    assert_same(imported(function, (0, 1)), function, torch.rand(2, 3).double(), 1e-12)
