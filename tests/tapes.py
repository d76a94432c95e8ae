"""Graphs for the tests of the C library."""

import numpy as np

from idaes_tnn.graph import GraphBuilder


def elementwise(name):
    b = GraphBuilder(1)
    return b.build(b.elementwise(name, b.input))


def partly_singular(n_inputs):
    """The square root of the first input, and the square of the sum of all."""
    b = GraphBuilder(n_inputs)
    root = b.elementwise("sqrt", b.gather(b.input, [0]))
    return b.build(b.concatenate([root, b.elementwise("square", b.sum(b.input, 0))], 0))


def transformer(tokens, outputs, width=6):
    """Three inputs for each token, and every primitive."""
    rng, b = np.random.default_rng(0), GraphBuilder(3 * tokens)

    def dense(x, size=width):
        return b.affine(x, rng.normal(size=(size, x.shape[-1])) / 2, rng.normal(size=size))

    x = dense(b.reshape(b.input, (tokens, 3)))
    q, k, v = (b.swap(b.reshape(dense(x), (tokens, 2, -1)), 0, 1) for _ in range(3))
    mixed = b.matmul(b.softmax(b.matmul(q, b.swap(k)), np.tri(tokens, dtype=bool)), v)
    x = b.layer_norm(b.add(x, b.reshape(b.swap(mixed, 0, 1), x.shape)), 1e-5)
    x = b.multiply(b.elementwise("gelu", dense(x)), b.elementwise("relu", dense(x)))
    return b.build(dense(b.reshape(x, [-1]), outputs))
