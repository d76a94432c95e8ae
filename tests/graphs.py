"""Small random graphs, each beside the same function written in torch."""

import math

import numpy as np
import torch
import torch.nn.functional as F

from idaes_tnn.graph import GraphBuilder
from idaes_tnn.maths.functions import FUNCTIONS

N_INPUTS = 3
# The functions that are not finite on the whole line.
POSITIVE = {name for name, f in FUNCTIONS.items() if f.domain[0] == 0} | {"reciprocal"}


def _tokens(rng, shape, gain=1.0, offset=1.0):
    """A tensor of the given shape with a little curvature, so that it carries an error."""
    size = math.prod(shape)
    first, second = rng.normal(size=(5, N_INPUTS)), gain * rng.normal(size=(size, 5)) / 2
    bias = offset * rng.normal(size=size)

    def ours(b):
        hidden = b.elementwise("tanh", b.affine(b.input, first))
        return b.reshape(b.affine(hidden, second, bias), shape)

    def theirs(x):
        hidden = torch.tanh(F.linear(x, torch.tensor(first)))
        return F.linear(hidden, torch.tensor(second), torch.tensor(bias)).reshape(shape)

    return ours, theirs


def _case(ours, theirs, *shapes, **options):
    def make(rng):
        pairs = [_tokens(rng, shape, **options) for shape in shapes]
        b = GraphBuilder(N_INPUTS)
        graph = b.build(ours(b, *(pair[0](b) for pair in pairs)))
        return graph, lambda x: theirs(*(pair[1](x) for pair in pairs)).reshape(-1)

    return make


def _function(name):
    theirs = getattr(torch, name, None) or getattr(F, name)
    if name in POSITIVE:
        return _case(
            lambda b, x: b.elementwise(name, b.add(b.multiply(x, x), 0.1)),
            lambda x: theirs(x * x + 0.1),
            (2, 3),
        )
    return _case(lambda b, x: b.elementwise(name, x), theirs, (2, 3))


def _attention(b, q, k, v, mask=True):
    return b.matmul(b.softmax(b.scale(b.matmul(q, b.swap(k)), 0.5), mask), v)


def _encoder(pre_norm, activation, heads=2, tokens=3, width=6, depth=2):
    def make(rng):
        ours, theirs = _tokens(rng, (tokens, width))
        layers = []
        b = GraphBuilder(N_INPUTS)
        x = ours(b)
        for _ in range(depth):
            layer = torch.nn.TransformerEncoderLayer(
                width, heads, 8, 0.0, activation, norm_first=pre_norm, dtype=torch.float64
            )
            p = {k: 0.4 * rng.normal(size=v.shape) for k, v in layer.state_dict().items()}
            p = {k: v + 1 if k.startswith("norm") and "weight" in k else v for k, v in p.items()}
            layer.load_state_dict({k: torch.tensor(v) for k, v in p.items()})
            layers.append(layer)
            x = _encoder_layer(b, x, p, pre_norm, activation, heads)
        return b.build(x), lambda x: torch.nn.Sequential(*layers)(theirs(x)).reshape(-1)

    return make


def _encoder_layer(b, x, p, pre_norm, activation, heads):
    def linear(name, h):
        return b.affine(h, p[f"{name}weight"], p[f"{name}bias"])

    def attend(h):
        packed = linear("self_attn.in_proj_", h)
        packed = b.rearrange(
            packed, lambda a: a.reshape(len(a), 3, heads, -1).transpose(1, 2, 0, 3)
        )
        q, k, v = (b.rearrange(packed, lambda a, i=i: a[i]) for i in range(3))
        mixed = _attention(b, b.scale(q, 2 / math.sqrt(q.shape[-1])), k, v)
        return linear("self_attn.out_proj.", b.reshape(b.swap(mixed, 0, 1), h.shape))

    def feed(h):
        return linear("linear2.", b.elementwise(activation, linear("linear1.", h)))

    for name, branch in (("norm1", attend), ("norm2", feed)):
        norm = (1e-5, p[f"{name}.weight"], p[f"{name}.bias"])
        if pre_norm:
            x = b.add(x, branch(b.layer_norm(x, *norm)))
        else:
            x = b.layer_norm(b.add(x, branch(x)), *norm)
    return x


CAUSAL = np.tri(3, dtype=bool)
BLOCKED = np.where(CAUSAL, 0.0, -np.inf)
MIXER = np.random.default_rng(0).normal(size=(2, 4, 3))


def _norm(eps=1e-5, width=5, **options):
    return _case(
        lambda b, x: b.layer_norm(x, eps),
        lambda x: F.layer_norm(x, (width,), eps=eps),
        (2, width),
        **options,
    )


def _attend(**options):
    return _case(
        lambda b, q, k, v: _attention(b, q, k, v, CAUSAL),
        lambda q, k, v: F.scaled_dot_product_attention(q, k, v, is_causal=True, scale=0.5),
        *[(2, 3, 4)] * 3,
        **options,
    )


CASES = {
    **{name: _function(name) for name in FUNCTIONS},
    "add": _case(lambda b, x, y: b.add(x, y), torch.add, (2, 3), (3,)),
    "multiply": _case(lambda b, x, y: b.multiply(x, y), torch.mul, (2, 3), (2, 1)),
    "scalar": _case(
        lambda b, x, y: b.elementwise("sin", b.multiply(x, y)),
        lambda x, y: torch.sin(x * y),
        (),
        (),
    ),
    "matmul": _case(lambda b, x, y: b.matmul(x, y), torch.matmul, (2, 3, 4), (4, 2)),
    "gram": _case(lambda b, x: b.matmul(x, b.swap(x)), lambda x: x @ x.mT, (3, 4)),
    "matrix_square": _case(lambda b, x: b.matmul(x, x), lambda x: x @ x, (3, 3)),
    "constant_matmul": _case(
        lambda b, x: b.matmul(MIXER, x), lambda x: torch.tensor(MIXER) @ x, (3, 2)
    ),
    "softmax": _case(lambda b, x: b.softmax(x), lambda x: x.softmax(-1), (2, 4)),
    "softmax_large_scores": _case(
        lambda b, x: b.softmax(x), lambda x: x.softmax(-1), (4, 4), gain=100.0, offset=300.0
    ),
    "softmax_added_mask": _case(
        lambda b, x: b.softmax(b.scale(b.add(x, BLOCKED), 0.5)),
        lambda x: ((x + torch.tensor(BLOCKED)) / 2).softmax(-1),
        (3, 3),
    ),
    "layer_norm": _norm(),
    "layer_norm_of_two": _norm(1e-6, 2),
    "layer_norm_near_constant": _norm(gain=1e-3, offset=0.0),
    "rms_norm": _case(
        lambda b, x: b.layer_norm(x, 1e-6, centre=False),
        lambda x: F.rms_norm(x, (4,), eps=1e-6),
        (2, 4),
    ),
    "max": _case(lambda b, x: b.max(x), lambda x: x.amax(-1), (3, 5)),
    "mean": _case(lambda b, x: b.mean(x, 0), lambda x: x.mean(0), (3, 2, 4)),
    "transpose": _case(
        lambda b, x: b.layer_norm(b.swap(b.layer_norm(x, 1e-2)), 1e-2),
        lambda x: F.layer_norm(F.layer_norm(x, (4,), eps=1e-2).T, (3,), eps=1e-2),
        (3, 4),
    ),
    "concatenate": _case(
        lambda b, x, y: b.softmax(
            b.concatenate([b.concatenate([x, np.ones((1, 3)), b.softmax(x)], 0), y], 1)
        ),
        lambda x, y: torch.cat([torch.cat([x, torch.ones(1, 3), x.softmax(-1)]), y], 1).softmax(-1),
        (2, 3),
        (5, 2),
    ),
    "attention": _attend(),
    "attention_large_scores": _attend(gain=4.0, offset=10.0),
    "post_norm_encoder": _encoder(False, "gelu"),
    "pre_norm_encoder": _encoder(True, "gelu"),
    "relu_encoder": _encoder(True, "relu"),
}


def make(name, seed=0):
    """``(graph, torch function of one point)``."""
    return CASES[name](np.random.default_rng(seed))
