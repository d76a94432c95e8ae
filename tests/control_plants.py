"""Small plants for the controller's tests, as surrogates that are exact by construction."""

import numpy as np
import pandas as pd

from idaes_tnn import TransformerSurrogate
from idaes_tnn.common.labels import step_labels
from idaes_tnn.graph import GraphBuilder


def linear(a, b, horizon, states=("y",), inputs=("u",), bend=0.0):
    """``y[k] = a[0] @ y[k-1] + a[1] @ y[k-2] + ... + b @ (u[k] + bend * tanh(u[k]))``."""
    a = np.reshape(a, (-1, len(states), len(states)))
    past, future = range(1 - len(a), 1), range(1, horizon + 1)
    labels = step_labels(states, past) + step_labels(inputs, future)
    g = GraphBuilder(len(labels))

    def read(names, k):
        return g.gather(g.input, [labels.index(label) for label in step_labels(names, [k])])

    path = [read(states, k) for k in past]
    for k in future:
        u = read(inputs, k)
        u = g.add(u, g.scale(g.elementwise("tanh", u), bend)) if bend else u
        y = g.affine(u, np.reshape(b, (len(states), -1)))
        for lag, matrix in enumerate(a, 1):
            y = g.add(y, g.affine(path[-lag], matrix))
        path.append(y)
    graph = g.build(g.concatenate(path[len(a) :], 0))
    bounds = dict.fromkeys(labels, (-5, 5))
    return TransformerSurrogate(graph, labels, step_labels(states, future), bounds)


def close_loop(controller, plant, samples, start=0.0, noise=0.0):
    """``plant(k, earlier states, controls)`` gives the next states. A row is a sample."""
    states, controls = controller.states, controller.controls
    path, rows, rng = [np.full(len(states), start)] * 2, [], np.random.default_rng(0)
    move = dict.fromkeys(controls, 0.0)
    for k in range(samples):
        result = controller.step(dict(zip(states, rng.normal(path[-1], noise))), applied=move)
        assert result.ok, result.message
        move = result.move
        path.append(np.atleast_1d(plant(k, path, np.array(list(move.values())))))
        rows.append(dict(zip(states, path[-1])) | move)
    return pd.DataFrame(rows)
