"""Whether ReLU+ is exact for a graph.

ReLU+ keeps only ``z >= 0`` and ``z >= x`` of ``z = relu(x)``. If no output falls when any ``z``
rises, the least outputs that those rows allow are the network's. Bounds and cuts that hold for the
network keep that point feasible, so they change nothing. The signs here use no bounds: they must
hold for slack values too, which the network's bounds do not describe.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import NamedTuple
from weakref import WeakSet

import numpy as np

from idaes_tnn.graph import Array, Graph, Node
from idaes_tnn.graph.forward import RULES


class _Signs(NamedTuple):
    """For each entry, whether it can be positive, and whether it can be negative."""

    plus: Array
    minus: Array


_RISING = {"relu", "tanh", "sigmoid", "softplus", "exp", "log", "sqrt"}
_NEVER_NEGATIVE = {"relu", "sigmoid", "softplus", "exp", "sqrt", "square"}
_KEEPS_SIGN = {"tanh", "gelu", "silu", "reciprocal"}

_passed: WeakSet[Graph] = WeakSet()


def check(graph: Graph) -> None:
    """Raise ``ValueError``, naming the layer, unless every path from a ReLU to an output rises."""
    if graph in _passed:
        return
    values = list(graph.interpret(_VALUE_RULES, _full(graph.nodes[0], True, True)))
    slopes = {len(graph.nodes) - 1: _full(graph.nodes[-1], True, False)}
    causes: dict[int, Node] = {}  # for a node with a falling path, an operation that turns it
    for position in range(len(graph.nodes) - 1, 0, -1):
        node = graph.nodes[position]
        if (slope := slopes.pop(position, None)) is None:
            continue
        if node.params.get("function") == "relu" and slope.minus.any():
            raise ValueError(_refusal(node, causes[position]))
        for arg, back in zip(node.args, _pull(node, slope, [values[a] for a in node.args])):
            slopes[arg] = _either(slopes[arg], back) if arg in slopes else back
            if back.minus.any():
                causes.setdefault(arg, causes.get(position, node))
    _passed.add(graph)


def _refusal(relu: Node, cause: Node) -> str:
    what = cause.params.get("function", cause.op)
    fault = "a negative weight" if what in ("affine", "scale") else f"a {what} that can decrease"
    return (
        f"relu='relu_plus' is not exact for this network: raising the ReLU "
        f"{relu.name or 'of an unnamed layer'} can lower an output, because "
        f"{cause.name or 'a later layer'} has {fault}. Every weight after the first ReLU must be "
        "non-negative, and every later operation increasing. Use relu='big_m', or train the "
        "network with ReluPlusTrainer."
    )


def _full(node: Node, plus: Array | bool, minus: Array | bool) -> _Signs:
    return _Signs(np.broadcast_to(plus, node.shape), np.broadcast_to(minus, node.shape))


def _of(numbers: Array) -> _Signs:
    return _Signs(numbers > 0, numbers < 0)


def _either(a: _Signs, b: _Signs) -> _Signs:
    """The signs of a sum."""
    return _Signs(a.plus | b.plus, a.minus | b.minus)


def _times(a: _Signs, b: _Signs, product: Callable[..., Array] = np.logical_and) -> _Signs:
    return _Signs(
        product(a.plus, b.plus) | product(a.minus, b.minus),
        product(a.plus, b.minus) | product(a.minus, b.plus),
    )


_dot = partial(_times, product=np.matmul)


def _each(signs: _Signs, how: Callable[[Array], Array]) -> _Signs:
    return _Signs(how(signs.plus), how(signs.minus))


def _flip(signs: _Signs, wanted: bool = True) -> _Signs:
    return _each(signs, np.matrix_transpose) if wanted else signs


def _moved(node: Node, *parts: _Signs) -> _Signs:
    return _Signs(*(RULES[node.op](node, *(p[k][None] for p in parts))[0] for k in (0, 1)))


def _function_signs(node: Node, x: _Signs) -> _Signs:
    function = node.params["function"]
    return x if function in _KEEPS_SIGN else _full(node, True, function not in _NEVER_NEGATIVE)


_VALUE_RULES: dict[str, Callable[..., _Signs]] = {
    "constant": lambda node: _of(node.params["value"]),
    "affine": lambda node, x: _either(
        _dot(x, _of(node.params["weight"].T)), _of(node.params["bias"])
    ),
    "scale": lambda node, x: _either(
        _times(x, _of(node.params["factor"])), _of(node.params["shift"])
    ),
    "add": lambda node, a, b: _either(a, b),
    "multiply": lambda node, a, b: _times(a, b),
    "matmul": lambda node, a, b: _dot(a, _flip(b, node.params["transposed"])),
    "softmax": lambda node, x: _full(node, node.params["mask"], False),
    "layer_norm": lambda node, x: _full(node, True, True),
    "elementwise": _function_signs,
    "max": lambda node, x: _Signs(x.plus.any(-1, keepdims=True), x.minus.all(-1, keepdims=True)),
    "gather": _moved,
    "concatenate": _moved,
}


def _function_slope(node: Node, x: _Signs) -> _Signs:
    match node.params["function"]:
        case "square":
            return x
        case "gelu" | "silu":
            return _full(node, True, x.minus)
        case "reciprocal":  # it jumps up at zero
            return _full(node, x.plus & x.minus, True)
        case function:
            return _full(node, True, function not in _RISING)


def _pull(node: Node, slope: _Signs, args: list[_Signs]) -> list[_Signs]:
    """The signs of the paths from each argument to the outputs, given those from the node."""
    match node.op, args:
        case "constant", []:
            return []
        case "affine", _:
            return [_dot(slope, _of(node.params["weight"]))]
        case "scale", _:
            return [_times(slope, _of(node.params["factor"]))]
        case "add", _:
            return [slope, slope]
        case "multiply", [a, b]:
            return [_times(slope, b), _times(slope, a)]
        case "matmul", [a, b]:
            turned = node.params["transposed"]
            return [_dot(slope, _flip(b, not turned)), _flip(_dot(_flip(a), slope), turned)]
        case "elementwise", [x]:
            return [_times(slope, _function_slope(node, x))]
        case "max", [x]:
            return [_each(slope, lambda s: np.broadcast_to(s, x.plus.shape))]
        case "gather", [x]:
            index, entries = node.params["index"], np.arange(x.plus.size).reshape(x.plus.shape)
            return [_each(slope, lambda s: np.isin(entries, index[s]))]
        case "concatenate", _:
            axis = node.params["axis"]
            cuts = np.cumsum([part.plus.shape[axis] for part in args[:-1]])
            return list(map(_Signs, *(np.split(s, cuts, axis) for s in slope)))
        case (("softmax" | "layer_norm"), _):
            read = (slope.plus | slope.minus).any(-1, keepdims=True) & node.params.get("mask", True)
            return [_full(node, read, read)]
    raise ValueError(f"ReLU+ has no rule for the operation {node.op!r}.")
