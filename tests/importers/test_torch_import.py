"""What ``from_torch`` accepts, what it refuses, and that it leaves the user's things alone."""

import copy
import itertools

import numpy as np
import pytest
import torch
import transformers
from forecasters import SMALL
from numpy.testing import assert_allclose
from torch import nn
from torch.nn import functional as F
from torch_models import LAYER, MODELS, Net, seeded

from idaes_tnn import TransformerSurrogate
from idaes_tnn.bounds.propagation import Propagation
from idaes_tnn.graph import evaluate

from_torch = TransformerSurrogate.from_torch
X = torch.linspace(0.1, 1, 12).reshape(1, 3, 4)


def assert_agrees(module, x=X, tolerance=1e-5):
    surrogate = from_torch(module, x)
    result = module(0.7 * x)
    expected = getattr(result, "logits", result).detach().reshape(1, -1)
    assert_allclose(evaluate(surrogate.graph, 0.7 * x.reshape(1, -1)), expected, atol=tolerance)
    return surrogate


def test_the_model_and_the_random_state_are_left_alone():
    model, shape = seeded("convolution_batch_norm")
    model.body = lambda _, x, body=model.body: body(model, x.mul_(2))  # Closes over the original.
    example = torch.ones(1, *shape, dtype=torch.float64)
    before, random = copy.deepcopy(model.state_dict()), torch.get_rng_state()
    from_torch(model, example)
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)
    assert all(part.training and not part._forward_hooks for part in model.modules())
    assert torch.equal(torch.get_rng_state(), random) and (example == 1).all()


@pytest.mark.parametrize("name", MODELS)
def test_bounds_see_every_attention_and_nodes_bear_module_names(name):
    model, shape = seeded(name)
    graph = from_torch(model, np.ones((1, *shape))).graph
    assert len(Propagation(graph).scores) == sum(node.op == "softmax" for node in graph.nodes) > 0
    assert (
        {"input"} < {node.name for node in graph.nodes} <= {"input", *dict(model.named_modules())}
    )


def test_labels_and_bounds():
    plain = from_torch(nn.Linear(2, 1), [[1, 2]])
    assert (plain.input_labels(), plain.output_labels()) == (["x[0]", "x[1]"], ["y[0]"])
    bounds = {"P": (1, None), "T": (300, 400)}
    named = from_torch(
        Net(lambda _, x: x.log().sum()), (torch.zeros(1, 2),), ["T", "P"], ["y"], bounds
    )
    assert named.input_bounds() == {"T": (300, 400), "P": (1, np.inf)}


def test_sequence_first_layout():
    assert_agrees(nn.TransformerEncoderLayer(**LAYER).eval(), X.transpose(0, 1))


def test_modules_that_insist_on_float32():
    assert_agrees(Net(lambda m, x: m.linear(x.float()) @ torch.ones(2, 3), linear=nn.Linear(4, 2)))
    model, shape = seeded("huggingface_vit", attn_implementation="eager")
    assert_agrees(model.eval(), torch.rand(1, *shape))


def test_complex_buffers_keep_their_imaginary_parts():
    def forward(m, x):
        return torch.view_as_real(torch.view_as_complex(x.float().view(1, 6, 2)) * m.turns)

    assert_agrees(Net(forward, turns=torch.polar(torch.ones(6), torch.arange(6.0))))


def test_rms_norm_keeps_the_eps_of_its_type():
    assert_agrees(nn.RMSNorm(4), 1e-4 * X)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("wrap", [nn.utils.weight_norm, torch.jit.script, nn.DataParallel])
def test_wrapped_modules_and_computed_attributes(wrap):
    model = Net(lambda m, x: m.linear(x), linear=wrap(nn.Linear(4, 2)))
    model.last_results = [model(X)]
    assert_agrees(model)


def swallowing(x):
    try:
        return x * float(x.sum())
    except ValueError:
        return x


@pytest.mark.parametrize(
    "function, message",
    [
        (lambda x: x if x.sum() > 0 else -x, "'gt'.*control flow"),
        (lambda x: x if x.sum() else -x, "'item'.*control flow"),
        (swallowing, "'item'"),
        (lambda x: x[:, :, x.argmax() % 4], "'argmax'"),
        (lambda x: x.gather(1, x.max(1, True).indices), "'max'.*first result"),
        (lambda x: x.long() * 1.0, "int64"),
        (lambda x: x.view(torch.int32) * 1.0, "'view'"),
        (lambda x: torch.tensor(x.tolist()), "'tolist'"),
        (lambda x: torch.from_numpy(x.detach().numpy()), "'numpy'"),
        (lambda x: torch.tensor([x[0, 0, 0], x[0, 0, 1]]), "'tensor'.*torch.stack"),
        (lambda x: torch.view_as_complex(x.view(6, 2)).exp().real, "'exp'.*complex"),
        (torch.floor, "'floor' is not supported. Supported are"),
        (lambda x: torch.fft.rfft(x).real, "fft"),
        (lambda x: F.dropout(x, 0.1), "random"),
        (lambda x: F.rrelu(x, training=True), "random"),
        (lambda x: x + torch.randn(4), "'randn' is random"),
        (lambda x: F.scaled_dot_product_attention(x, x, x, dropout_p=0.1), "random"),
        (lambda x: F.batch_norm(x, None, None, training=True), "batch's statistics"),
        (lambda x: (x - torch.inf).softmax(-1), "hides every entry"),
    ],
)
def test_refusals_name_the_module_and_the_operation(function, message):
    model = nn.Sequential(nn.Tanh(), nn.Sequential(Net(lambda _, x: function(x))))
    with pytest.raises(ValueError, match=rf"module '1\.0' \(Net\).*{message}"):
        from_torch(model, X)


@pytest.mark.parametrize("kind, reason", [("Informer", "at random"), ("Autoformer", "jumps")])
def test_informer_and_autoformer_are_refused(kind, reason):
    config = getattr(transformers, f"{kind}Config")(**SMALL | {"scaling": "mean"})
    with pytest.raises(ValueError, match=f"{kind}.*{reason}"):
        from_torch(getattr(transformers, f"{kind}ForPrediction")(config), X)


def test_a_model_that_the_trace_does_not_capture_fails_the_comparison():
    calls = itertools.count()
    with pytest.raises(ValueError, match="differs from the model"):
        from_torch(Net(lambda _, x: x + 1e-7 * next(calls)), X)


@pytest.mark.parametrize(
    "arguments, message",
    [
        (("model.pt", X), "torch.nn.Module"),
        ((nn.Tanh(), X[0]), "batch axis of 1"),
        ((nn.Tanh(), (X, X)), "one tensor"),
        ((nn.Tanh(), "x"), "array of numbers"),
        ((nn.Tanh(), X / 0), "NaN or infinity"),
        ((nn.Linear(5, 1), X), "fails on example_input"),
        ((nn.Tanh(), X, ["a"]), "input_labels has 1 names"),
        ((nn.Tanh(), X, None, ["a"]), "output_labels has 1 names"),
        ((nn.Tanh(), X, None, None, {"x[0]": (0, 1)}), "lacks"),
        ((Net(lambda _, x: {"a": x, "b": x}), X), "returns 'a', 'b'"),
        ((Net(lambda _, x: x.log()), [[1.0]], ["a"], None, {"a": (-9, 1)}), "gives NaN"),
    ],
)
def test_bad_arguments(arguments, message):
    with pytest.raises((TypeError, ValueError), match=message):
        from_torch(*arguments)
