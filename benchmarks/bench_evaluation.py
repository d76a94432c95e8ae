"""Milliseconds for a network's values and derivatives at one point, beside torch and ONNX Runtime.

Everything is float64 on one thread, and each call is at a new point. Derivatives are by all inputs,
and include the values that they need. The Hessian is that of a weighted sum of the outputs. torch
runs the graph's own operations eagerly, and ONNX Runtime runs torch's export of them, so neither
computes a token twice. Each result is first compared with the NumPy graph's.
"""

from __future__ import annotations

import io
import itertools
import statistics
import time
import warnings
from collections import deque
from collections.abc import Callable, Iterator

import numpy as np
import torch
import torch.nn.functional as F
from threadpoolctl import threadpool_limits
from torch import Tensor, nn

from benchmarks.harness import Row, Settings, Unavailable
from idaes_tnn import TransformerSurrogate
from idaes_tnn.graph import Array, Graph, Linearisation, Node
from idaes_tnn.graph.node import Params
from idaes_tnn.surrogates import trained_reactor
from idaes_tnn.tape import CompiledLinearisation, library_path, linearise

Tasks = dict[str, Callable[[Array], Array]]
SECONDS = 1.0  # for each figure, which is the median of at least three calls


class Replay(nn.Module):
    """A graph in torch, for the operations that these networks have."""

    def __init__(self, graph: Graph) -> None:
        super().__init__()
        self.source = graph
        self.params: list[Params] = [
            {k: torch.tensor(v) if isinstance(v, np.ndarray) else v for k, v in node.params.items()}
            for node in graph.nodes
        ]

    def forward(self, x: Tensor) -> Tensor:
        return deque(self.source.walk(self.step, x), maxlen=1).pop()

    def step(self, position: int, node: Node, *xs: Tensor) -> Tensor:
        p = self.params[position]
        match node.op:
            case "constant":
                return p["value"]
            case "affine":
                return xs[0] @ p["weight"].T + p["bias"]
            case "scale":
                return xs[0] * p["factor"] + p["shift"]
            case "add":
                return xs[0] + xs[1]
            case "matmul":
                return xs[0] @ (xs[1].transpose(-1, -2) if p["transposed"] else xs[1])
            case "softmax":
                return xs[0].softmax(-1)
            case "layer_norm":
                return F.layer_norm(xs[0], node.shape[-1:], eps=p["eps"])
            case "elementwise":
                return getattr(F, p["function"])(xs[0])
            case "gather":
                return xs[0].reshape(-1)[p["index"]]
            case "concatenate":
                return torch.cat(xs, p["axis"])
        raise NotImplementedError(node.op)


def reactor() -> tuple[Graph, Array]:
    surrogate = trained_reactor()
    return surrogate.graph, np.mean(list(surrogate.input_bounds().values()), axis=1)


def encoder(tokens: int = 24, channels: int = 10, width: int = 32) -> tuple[Graph, Array]:
    """Two layers with random weights, and 24 outputs."""
    torch.manual_seed(0)
    layers = [
        nn.TransformerEncoderLayer(width, 2, 2 * width, 0.0, F.silu, batch_first=True)
        for _ in range(2)
    ]
    module = nn.Sequential(nn.Linear(channels, width), *layers, nn.Linear(width, 1))
    example = torch.randn(1, tokens, channels)
    return TransformerSurrogate.from_torch(module, example).graph, example.double().numpy().ravel()


def by_graph(
    at: Callable[[Graph, Array], Linearisation | CompiledLinearisation],
    graph: Graph,
    weights: Array,
) -> Tasks:
    def both(x: Array) -> Array:
        here = at(graph, x)
        return np.vstack([here.jacobian, here.hessian(weights)])

    return {
        "values": lambda x: at(graph, x).value,
        "Jacobian": lambda x: at(graph, x).jacobian,
        "Jacobian and Hessian": both,
    }


def by_torch(module: Replay, weights: Array) -> Tasks:
    jacobian, w = torch.func.jacrev(module), torch.tensor(weights)
    hessian = torch.func.hessian(lambda x: module(x) @ w)
    return {
        "values": torch.inference_mode()(lambda x: module(torch.from_numpy(x)).numpy()),
        "Jacobian": lambda x: jacobian(torch.from_numpy(x)).numpy(),
        "Jacobian and Hessian": lambda x: np.vstack(
            [derivative(torch.from_numpy(x)).numpy() for derivative in (jacobian, hessian)]
        ),
    }


def by_onnx(module: Replay, point: Array) -> Tasks:
    try:
        import onnxruntime
    except ImportError as error:
        raise Unavailable("it needs the benchmarks extra") from error
    with warnings.catch_warnings(action="ignore"):
        file, example = io.BytesIO(), (torch.from_numpy(point),)
        torch.onnx.export(module, example, file, input_names=["x"], dynamo=False)  # type: ignore[arg-type]
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(file.getvalue(), options)
    return {"values": lambda x: session.run(None, {"x": x})[0]}


def milliseconds(task: Callable[[Array], Array], point: Array) -> float:
    times: list[float] = []
    end = time.perf_counter() + SECONDS
    for k in itertools.count(1):
        x, started = point * (1 + 1e-9 * k), time.perf_counter()
        task(x)
        times.append(time.perf_counter() - started)
        if k >= 3 and started > end:
            break
    return 1e3 * statistics.median(times)


def run(settings: Settings) -> Iterator[Row]:
    if library_path() is None:
        raise Unavailable("the C library was not built")
    for make in (reactor, encoder):
        if not settings.wants(make.__name__):
            continue
        graph, point = make()
        module, weights = Replay(graph), np.random.default_rng(0).normal(size=graph.n_outputs)
        methods = {
            "C library": by_graph(linearise, graph, weights),
            "NumPy graph": by_graph(Linearisation, graph, weights),
            "torch": by_torch(module, weights),
            "ONNX Runtime": by_onnx(module, point),
        }
        case = f"{make.__name__}, {graph.n_inputs} inputs, {graph.n_outputs} outputs"
        for method, tasks in methods.items():
            row: Row = {"network": case, "method": method}
            with threadpool_limits(1):
                for name, task in tasks.items():
                    expected = methods["NumPy graph"][name](point)
                    error = np.abs(task(point) - expected).max() / np.abs(expected).max()
                    if not error < 1e-8:
                        raise RuntimeError(f"{method} differs by {error:.1e} in its {name}.")
                    row[name] = milliseconds(task, point)
            yield row
