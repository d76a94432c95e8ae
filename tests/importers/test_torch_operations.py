"""Each torch operation, imported, gives torch's own values."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from torch import nn
from torch.nn import functional as F
from torch_models import Net, shaken

from idaes_tnn import TransformerSurrogate
from idaes_tnn.bounds.propagation import Propagation
from idaes_tnn.graph import evaluate

SHAPE = (1, 4, 6)
W = torch.linspace(-1, 2, 36, dtype=torch.float64).reshape(6, 6).sin()
FUTURE = torch.ones(4, 4, dtype=torch.bool).triu(1)
ROW = torch.arange(4)[:, None] == 1
PICK = torch.tensor([3, 0, 3])
attention = F.scaled_dot_product_attention


def written_through_views(x):
    y = x.clone()
    row = y[0, 1]
    y[:, :, ::2] *= 3
    y.transpose(1, 2)[:, 0] = x[:, :, 5].tanh()
    y[:, 2, 1:3] = 0.5
    row.relu_().add_(1)
    y[:, PICK[:2]] += x[:, :2]
    y[:, 3].zero_()
    y.unsqueeze_(0)
    return y + row


def filled_step_by_step(x):
    out, state = x.new_empty(1, 4, 6), torch.zeros_like(x[:, 0])
    for step in range(4):
        out[:, step] = state = torch.tanh(state @ W + x[:, step])
    return out


def changes_its_input(x):
    x -= 1
    return torch.mul(x, x.data, out=torch.empty_like(x))


def branches_on_constants(x):
    return x * W[0, 0].item() if FUTURE.any() and x.shape[1] == 4 else x


def rotated_as_complex_numbers(x):
    turns = torch.polar(torch.ones_like(W[:4, :3]), W[:4, :3])
    return torch.view_as_real(torch.view_as_complex(x.reshape(1, 4, 3, 2)) * turns).flatten(2)


def image(x):
    return x.reshape(1, 2, 3, 4)


def scores(x):
    return x @ x.mT


FUNCTIONS = [
    rotated_as_complex_numbers,
    *(written_through_views, filled_step_by_step, changes_its_input, branches_on_constants),
    *(torch.abs, torch.neg, torch.sin, torch.cos, torch.exp, torch.expm1, torch.exp2),
    *(torch.sinh, torch.cosh, torch.square, torch.tril, torch.diag_embed, F.normalize),
    *(F.relu6, F.selu, F.mish, F.hardswish, F.hardtanh, F.softshrink, F.softsign, F.tanhshrink),
    *(F.logsigmoid, F.leaky_relu, F.glu, torch.max, torch.min, torch.sum, torch.std, torch.norm),
    lambda x: F.elu(x, 0.7) + F.celu(x, 2.0) + F.softplus(x, 2) + F.gelu(x, approximate="tanh"),
    lambda x: x.clamp(-0.3, 0.4) + x.clamp(max=0.1) + x.clamp(min=W[0]) + x.clamp(x.flip(1), None),
    lambda x: x.clamp(torch.finfo(x.dtype).min, torch.inf) + torch.max(x, W[0] - W[1].gt(0) * 1e38),
    lambda x: torch.maximum(x, x.flip(2)) - torch.min(W[0], x),
    lambda x: x**3 + x**6 + x**0 + 2**x + x ** torch.tensor(2) + (1 - x) / 3 + 2 / (9 + x),
    lambda x: sum((x * x + 1) ** p for p in (-2, -0.5, 0.3, 1.5, 2.5, W[0], x)),
    lambda x: sum(f(x.exp()) for f in (torch.log, torch.log1p, torch.log2, torch.log10)),
    lambda x: torch.addcmul(x, x, x, value=2).addcdiv(x, x.exp()).lerp(x, 0.3).sub(x, alpha=2),
    lambda x: x.mean((1, 2)) + x.sum(1).amax(-1) + x.amin((0, 1)).prod() + x.max(2)[0].min(),
    lambda x: x.var(1) + x.std(1, False) + x.var(dim=(1, 2), correction=2) + x.var(False),
    lambda x: torch.stack([*torch.var_mean(x, 1), *torch.std_mean(x, dim=1, correction=0)], -1),
    lambda x: x.norm(1, 2) + x.norm(torch.inf, -1) + x.cumsum(1).logsumexp(2),
    lambda x: x.softmax(1) + x.softmax(0) + x.log_softmax(-1) + F.log_softmax(x[:, :3], 1).sum(),
    lambda x: x.roll((1, -2), (1, 2)).flip(1).repeat(1, 2, 1).repeat_interleave(2, dim=2),
    lambda x: torch.cat([x.unfold(2, 3, 2).flatten(), x[0].diagonal(), x.new_zeros(0)]),
    lambda x: torch.cat([torch.tensor([]), x[:, :0], x[:, PICK], x.index_select(1, PICK)], 1),
    lambda x: torch.cat([x[0, PICK, PICK], x[0, :, :4][FUTURE], x.take(PICK), x[0, 0, 0][None]]),
    lambda x: x.gather(2, PICK.expand(1, 4, 3)) + F.embedding(PICK[:1], W)[:, :3],
    lambda x: x.scatter(2, PICK[None, None, :2], x).scatter(1, PICK[None, None], 2.0),
    lambda x: x.index_fill(1, PICK, 2.0).index_copy(1, PICK[:2], x[:, :2]),
    lambda x: F.pad(x, (1, -2, 2, 0), value=0.3),
    lambda x: sum(F.pad(x, (2, 1), mode) for mode in ("reflect", "replicate", "circular")),
    lambda x: F.unfold(image(x), 2, padding=1),
    lambda x: torch.where(ROW, x, x.sin()) + torch.where(ROW, 1.0, x) + x.masked_fill(ROW, 2),
    lambda x: (x @ W[0]).sum() + W[0, :4] @ x + (W[:4, :4] @ x)[:, 0] + x[0, 0] @ x[0, 1],
    lambda x: F.linear(x, x[0], x[0, :, 0]) + torch.baddbmm(scores(x), x, x.mT, beta=2, alpha=3),
    lambda x: F.linear(x, W[0]) + torch.tensordot(x, W[:, :4], 1) + x[0, :, 0].outer(W[0, :4]),
    lambda x: torch.einsum("...i,ij,...kj->...k", x, W, x[:, None]) + torch.einsum("bij->", x),
    lambda x: torch.einsum("ii", x[0, :, :4]) + torch.einsum("oi,bti", W, x),
    lambda x: torch.einsum("bi,bj->bji", x[0], x[0]) * torch.einsum("i,i->", x[0, 0], W[0]),
    lambda x: attention(x, x, x, ~ROW.expand(4, 4), scale=0.3) + attention(x, x, x, W[:4, :4]),
    lambda x: attention(x[:, :2], x, x, is_causal=True) + attention(x, x, x, scores(x))[:, :2],
    lambda x: scores(x).masked_fill(ROW | FUTURE, -1e9).softmax(-1),
    lambda x: (scores(x) + (ROW | FUTURE).double() * torch.finfo(x.dtype).min).softmax(-1),
    lambda x: (scores(x).masked_fill(FUTURE, -torch.inf).mT + x[..., :4]).softmax(1),
    lambda x: scores(x).masked_fill(FUTURE, -torch.inf).amax(-1),
    lambda x: F.layer_norm(x, (4, 6), W[:4]) + F.rms_norm(x, (6,), eps=0.1),
    lambda x: (x - x.mean(-1, True)) / (x.std(-1, keepdim=True) + 1e-6),
    lambda x: x / (x.square().mean(-1) + 1).sqrt()[..., :1, None],
    lambda x: x[..., :4] / (x[..., :4].square().mean(-1) + 1).sqrt(),
    lambda x: F.interpolate(x, 9, mode="linear") + F.interpolate(x, scale_factor=1.5),
    lambda x: F.interpolate(image(x), (4, 5), mode="bicubic"),
]

LAYERS = [
    lambda: nn.Conv1d(4, 6, 2, stride=2, padding=2, dilation=2, groups=2),
    lambda: nn.Conv1d(4, 4, 3, padding="same", padding_mode="circular", groups=4, bias=False),
    lambda: nn.Conv2d(1, 3, (2, 3), stride=(1, 2), padding=(1, 0), dilation=(2, 1)),
    lambda: nn.ConvTranspose1d(4, 2, 3, stride=2, output_padding=1),
    lambda: nn.AvgPool1d(3, 2, 1, count_include_pad=False),
    lambda: nn.AvgPool2d(3, 2, ceil_mode=True),
    lambda: nn.MaxPool1d(3, 2, 1),
    lambda: nn.MaxPool2d(2, 1, 1, dilation=(1, 2)),
    lambda: nn.AdaptiveAvgPool2d((3, 4)),
    lambda: nn.AdaptiveMaxPool1d(4),
    lambda: nn.GroupNorm(2, 4),
    lambda: nn.InstanceNorm1d(4, affine=True),
    lambda: nn.InstanceNorm1d(4, track_running_stats=True),
    lambda: nn.Sequential(nn.Unflatten(2, (2, 3)), nn.BatchNorm2d(4), nn.Dropout2d()),
    lambda: nn.Sequential(nn.PReLU(4), nn.Dropout(), nn.ReLU(inplace=True), nn.AlphaDropout()),
    lambda: nn.utils.parametrizations.weight_norm(nn.Linear(6, 2)),
    lambda: nn.utils.parametrizations.spectral_norm(nn.Linear(6, 2)),
    lambda: nn.LSTM(6, 3, batch_first=True, bidirectional=True),
    lambda: nn.GRU(6, 3, 2, batch_first=True),
    lambda: nn.RNN(6, 3, 2, "relu", dropout=0.5, bidirectional=True),
    lambda: nn.LSTM(6, 3, bias=False, batch_first=True, proj_size=2).double(),
    lambda: unrolled(nn.RNNCell(6, 3)),
    lambda: unrolled(nn.RNNCell(6, 3, False, "relu")),
    lambda: unrolled(nn.GRUCell(6, 3)),
    lambda: unrolled(nn.LSTMCell(6, 3)),
    lambda: nn.Sequential(nn.RReLU(), nn.Linear(6, 2), nn.RReLU(0.1, 0.7, inplace=True)),
    lambda: Net(lambda m, x: m.pair(x, x.sin()), pair=nn.Bilinear(6, 6, 2)),
    lambda: Net(
        lambda m, x: m.attention(x, x[..., :2], x[..., :3])[1],
        attention=nn.MultiheadAttention(6, 2, add_bias_kv=True, add_zero_attn=True, kdim=2, vdim=3),
    ),
]


def unrolled(cell):
    return Net(lambda m, x: m.cell(x[:, 2], m.cell(x[:, 1], m.cell(x[:, 0]))), cell=cell)


def checked_graph(module):
    """The module's graph, once it agrees at points that the import did not try."""
    graph = TransformerSurrogate.from_torch(module, torch.ones(SHAPE).cumsum(2).sin()).graph
    points = np.random.default_rng(5).normal(size=(4, *SHAPE))
    results = [module.double().eval()(torch.tensor(point)) for point in points]
    expected = [(y[0] if isinstance(y, tuple) else y).detach().flatten() for y in results]
    assert_allclose(evaluate(graph, points.reshape(4, -1)), expected, rtol=1e-10, atol=1e-11)
    return graph


@pytest.mark.parametrize("position", range(len(FUNCTIONS)))
def test_functions_agree(position):
    checked_graph(Net(lambda _, x: FUNCTIONS[position](x)))


@pytest.mark.parametrize("position", range(len(LAYERS)))
def test_layers_agree(position):
    torch.manual_seed(0)
    checked_graph(shaken(LAYERS[position]()))


def centred(x):
    return x - x.mean(-1, keepdim=True)


def stable_softmax(x):
    powers = (x - x.max(-1, keepdim=True).values).exp()
    return powers / powers.sum(-1, keepdim=True)


@pytest.mark.parametrize(
    "op, function",
    [
        ("layer_norm", lambda x: centred(x) / (x.var(-1, keepdim=True) + 1e-3).sqrt()),
        ("layer_norm", lambda x: W[0] * centred(x) * (centred(x).pow(2).mean(2, True) + 1) ** -0.5),
        ("layer_norm", lambda x: torch.rsqrt((x * x).sum(-1).unsqueeze(-1) + 1e-6) * x),
        ("layer_norm", lambda x: x / ((x * x).sum(-1, True) / 6 + 1e-6).sqrt().expand_as(x)),
        ("softmax", stable_softmax),
    ],
)
def test_norms_and_softmaxes_written_by_hand_become_one_node(op, function):
    graph = checked_graph(Net(lambda _, x: function(x)))
    assert {node.op for node in graph.nodes} - {"input", "gather", "scale"} == {op}


@pytest.mark.parametrize("low", [-torch.inf, -1e9, torch.finfo(torch.float64).min])
@pytest.mark.parametrize(
    "masked",
    [
        lambda s, low: s.masked_fill(FUTURE, low) / 2,
        lambda s, low: torch.where(~FUTURE, s * 0.5, low),
        lambda s, low: (
            s + W[:4, :4].masked_fill(FUTURE, low) + (0 * W[:4, :4]).masked_fill(FUTURE, low)
        ),
        lambda s, low: s[:, None].masked_fill_(FUTURE, low)[:, 0],
    ],
)
def test_masks_go_into_the_softmax_where_bounds_see_attention(masked, low):
    graph = checked_graph(Net(lambda _, x: masked(scores(x.tanh()), low).softmax(-1) @ x))
    (softmax,) = (node for node in graph.nodes if node.op == "softmax")
    assert (softmax.params["mask"] == ~FUTURE.numpy()).all()
    assert len(Propagation(graph).scores) == 1
