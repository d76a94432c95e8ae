"""A graph evaluated with 60 digits, so that tests can see errors of one rounding."""

import mpmath
import numpy as np

CONTEXT = mpmath.mp.clone()
CONTEXT.dps = 60
exact = np.vectorize(CONTEXT.mpf, otypes=[object])


def _sigmoid(x):
    return 1 / (1 + CONTEXT.exp(-x))


# Those without a kink take complex arguments too.
FUNCTIONS = {
    "relu": lambda x: max(x, CONTEXT.zero),
    "gelu": lambda x: x * CONTEXT.erfc(-x / CONTEXT.sqrt(2)) / 2,
    "silu": lambda x: x * _sigmoid(x),
    "sigmoid": _sigmoid,
    "softplus": lambda x: CONTEXT.log1p(CONTEXT.exp(x)),
    "reciprocal": lambda x: 1 / x,
    "square": lambda x: x * x,
    "inverse_root": lambda x: 1 / CONTEXT.sqrt(x),
    **{name: getattr(CONTEXT, name) for name in ("tanh", "exp", "log", "sqrt", "sin", "cos")},
    **{name: getattr(CONTEXT, name) for name in ("atan", "asinh", "asin")},
}


def apply(name, x):
    return np.vectorize(FUNCTIONS[name], otypes=[object])(x)


def _softmax(node, x):
    powers = apply("exp", x) * node.params["mask"].astype(int)
    return powers / powers.sum(axis=-1, keepdims=True)


def _layer_norm(node, x):
    if node.params["centre"]:
        x = x - x.sum(axis=-1, keepdims=True) / x.shape[-1]
    square = (x * x).sum(axis=-1, keepdims=True) / x.shape[-1]
    return x * apply("inverse_root", square + node.params["eps"])


RULES = {
    "constant": lambda node: exact(node.params["value"]),
    "affine": lambda node, x: x @ exact(node.params["weight"].T) + node.params["bias"],
    "scale": lambda node, x: x * exact(node.params["factor"]) + node.params["shift"],
    "add": lambda node, a, b: a + b,
    "multiply": lambda node, a, b: a * b,
    "matmul": lambda node, a, b: a @ (b.mT if node.params["transposed"] else b),
    "softmax": _softmax,
    "layer_norm": _layer_norm,
    "elementwise": lambda node, x: apply(node.params["function"], x),
    "max": lambda node, x: x.max(axis=-1, keepdims=True),
    "gather": lambda node, x: np.ravel(x)[node.params["index"]],
    "concatenate": lambda node, *parts: np.concatenate(parts, node.params["axis"]),
}


def evaluate_exactly(graph, point):
    *_, output = graph.interpret(RULES, exact(point))
    return output
