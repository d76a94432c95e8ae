"""Split softmaxes, norms and activations are made whole, and near misses are not.

Every import here is also compared with ONNX Runtime, but only to float32's tolerance: so the tests
of near misses look at the graph.
"""

import numpy as np
import pytest
import torch
from onnx_models import imported, nonlinear, values

RNG = np.random.default_rng(0)
CONSTANTS = {
    **{"half": 0.5, "less_half": -0.5, "one": 1.0, "two": 2.0, "three": 3.0, "quarter": 0.25},
    **{"root2": 2**0.5, "less_root": -(0.5**0.5), "c": 0.044715, "k": (2 / np.pi) ** 0.5},
    **{"eps": 1e-3, "zero": 0.0, "near_c": 0.044716, "near_quarter": 0.25001},
    **{"gain": RNG.normal(size=4), "bias": RNG.normal(size=4), "last": [-1], "middle": [1]},
}
MEAN = "ReduceMean<axes=[-1]>"
CENTRED = f"m = {MEAN}(x) d = Sub(x, m) "
DEVIATION = f"q = Pow(d, two) v = {MEAN}(q) e = Add(v, eps) s = Sqrt(e) "
ERF = "z = Div(x, root2) f = Erf(z) g = Add(f, one) "
TANH = "q = Pow(x, three) a = Mul(q, c) b = Add(x, a) z = Mul(k, b) f = Tanh(z) g = Add(one, f) "
SOFTMAX = "m = ReduceMax<axes=[1]>(x) d = Sub(x, m) e = Exp(d) s = ReduceSum(e, middle) "
MOMENTS = f"m = {MEAN}(x) q = Mul(x, x) w = {MEAN}(q) n = Mul(m, m) v = Sub(w, n) "
FOLDED = (
    "e = Add(v, eps) s = Sqrt(e) r = Reciprocal(s) i = Mul(r, gain) a = Mul(x, i) b = Mul(m, i) "
    "t = Sub(bias, b) y = Add(a, t)"
)
BY_SUM = "t = ReduceSum(x, last) m = Mul(t, quarter) d = Sub(x, m) " + DEVIATION + "y = Div(d, s)"

WHOLE = {
    "gelu": [
        "n = Neg(x) z = Div(n, root2) g = Erfc(z) h = Mul(half, x) y = Mul(h, g)",
        ERF + "h = Mul(x, g) y = Mul(h, half)",
        ERF + "h = Mul(half, x) y = Mul(h, g)",
        ERF + "h = Div(g, two) y = Mul(h, x)",
        "z = Mul(x, less_root) f = Erf(z) g = Sub(one, f) h = Mul(x, half) y = Mul(h, g)",
        "u = Mul(x, gain) z = Div(u, root2) f = Erf(z) g = Add(f, one) y = Mul(u, g)",
        "u = Add(x, half) z = Div(u, three) f = Erf(z) g = Add(f, two) y = Mul(u, g)",
    ],
    "silu": ["g = Sigmoid(x) y = Mul(g, x)", "z = Mul(x, three) g = Sigmoid(z) y = Mul(x, g)"],
    "softmax": [
        SOFTMAX + "y = Div(e, s)",
        "e = Exp(x) f = Exp(x) s = ReduceSum(f, last) r = Reciprocal(s) y = Mul(r, e)",
        "e = Exp(x) s = ReduceSum<keepdims=0>(e, last) u = Unsqueeze(s, last) y = Div(e, u)",
        "s = ReduceLogSumExp<axes=[1, 2]>(x) d = Sub(x, s) y = Exp(d)",
    ],
    "layer_norm": [
        CENTRED + DEVIATION + "y = Div(d, s)",
        (CENTRED + DEVIATION).replace("[-1]", "[1]") + "a = Mul(d, gain) y = Div(a, s)",
        (CENTRED + DEVIATION).replace(MEAN, "GlobalAveragePool") + "y = Div(d, s)",
        CENTRED + f"q = Mul(d, d) v = {MEAN}(q) " + FOLDED,
        MOMENTS + FOLDED,
        MOMENTS
        + "p = Max(zero, v) e = Add(p, eps) r = Pow(e, less_half) d = Sub(x, m) y = Mul(d, r)",
        "d = Mul(x, gain) " + DEVIATION + "r = Div(one, s) y = Mul(d, r)",
        BY_SUM,
        f"t = {MEAN}(x) d = Sub(x, t) "
        + MOMENTS.replace("x, x", "d, d").replace("(x)", "(d)")
        + "p = Max(v, zero) e = Add(p, eps) s = Sqrt(e) r = Reciprocal(s) y = Mul(d, r)",
    ],
}


@pytest.mark.parametrize(("whole", "body"), [(k, body) for k in WHOLE for body in WHOLE[k]])
def test_a_split_function_is_made_whole(tmp_path, whole, body):
    assert nonlinear(imported(tmp_path, body, **CONSTANTS)) == {whole: 1}


@pytest.mark.parametrize(("c", "same"), [("c", True), ("near_c", False)])
def test_the_tanh_form_of_gelu_is_torch_s_only_with_its_constant(tmp_path, c, same):
    body = TANH.replace("(q, c)", f"(q, {c})") + "h = Mul(x, half) y = Mul(h, g)"
    rows = RNG.normal(size=(3, 8))
    exact = torch.nn.functional.gelu(torch.tensor(rows), approximate="tanh").numpy()
    error = np.abs(values(imported(tmp_path, body, **CONSTANTS), rows) - exact).max()
    assert (error < 1e-14) == same


def centres(surrogate):
    return any(node.params.get("centre") for node in surrogate.graph.nodes)


@pytest.mark.parametrize(
    "body",
    [
        BY_SUM.replace("quarter", "near_quarter"),
        CENTRED.replace("[-1]", "[1]") + DEVIATION + "y = Div(d, s)",
        CENTRED + DEVIATION + "y = Div(x, s)",
        CENTRED + f"q = Pow(d, two) v = {MEAN}(q) e = Sqrt(v) s = Add(e, eps) y = Div(d, s)",
        MOMENTS + FOLDED.replace("Mul(m, i)", "Mul(m, r)"),
        MOMENTS + FOLDED.replace("Sub(bias, b)", "Add(bias, b)"),
        MOMENTS.replace("Sub(w, n)", "Add(w, n)") + FOLDED,
    ],
)
def test_a_near_miss_is_no_layer_norm(tmp_path, body):
    assert not centres(imported(tmp_path, body, **CONSTANTS))


@pytest.mark.parametrize(
    "body",
    [
        SOFTMAX + "t = Add(s, eps) y = Div(e, t)",
        SOFTMAX + "f = Exp(x) y = Div(f, s)",
        # Without its axis, the sum of each row divides a column.
        "e = Exp(x) s = ReduceSum<keepdims=0>(e, last) y = Div(e, s)",
        "g = Sigmoid(x) u = Add(x, eps) y = Mul(u, g)",
        "t = Transpose<perm=[0, 2, 1]>(x) g = Sigmoid(t) y = Mul(x, g)",
    ],
)
def test_a_near_miss_is_no_softmax_or_silu(tmp_path, body):
    surrogate = imported(tmp_path, body, "(float[N,3,3] x) => (float[N,3,3] y)", **CONSTANTS)
    assert not nonlinear(surrogate).keys() & {"softmax", "silu"}


@pytest.mark.parametrize(
    "body",
    [
        "y = Erf(x)",
        ERF + "u = Add(x, eps) y = Mul(u, g)",
        ERF + "u = Mul(x, g) y = Add(u, f)",
        "u = Erf(x) z = Div(u, root2) f = Erf(z) g = Add(f, one) y = Mul(u, g)",
        "f = Erf(x) s = SequenceConstruct(f, x) y = ConcatFromSequence<axis=1>(s)",
        "f = Erf(x) t = Greater(f, two) y = Where(t, one, x)",
    ],
)
def test_an_erf_outside_a_gelu_is_refused(tmp_path, body):
    with pytest.raises(ValueError, match="only as part of a GELU|control flow"):
        imported(tmp_path, body, **CONSTANTS)
