"""A graph as plain data for JSON, and back. docs/file-format.md describes the layout."""

from __future__ import annotations

import base64
import math
import zlib
from typing import Any

import numpy as np

from idaes_tnn.graph.core import MAX_VALUES, MAX_WEIGHTS, Graph, check_size
from idaes_tnn.graph.node import Node, Shape
from idaes_tnn.maths import Array

_STORED = {"float32": "<f4", "float64": "<f8", "int64": "<i8", "bool": "u1"}
_LOADED = {"float32": np.float64, "float64": np.float64, "int64": np.int64, "bool": np.bool_}
# Besides its weights a graph holds indices and masks, neither larger than its node's value.
_MAX_ENTRIES = MAX_WEIGHTS + MAX_VALUES


def encode_array(array: Array) -> dict[str, Any]:
    """An array without loss. Numbers that float32 holds exactly take half the room."""
    kind = {"f": "float64", "i": "int64", "b": "bool"}[array.dtype.kind]
    with np.errstate(over="ignore", under="ignore"):
        if kind == "float64" and np.array_equal(array.astype(np.float32), array):
            kind = "float32"
    packed = zlib.compress(array.astype(_STORED[kind]).tobytes())
    return {"type": kind, "shape": list(array.shape), "data": base64.b64encode(packed).decode()}


def decode_arrays(entries: list[dict[str, Any]]) -> list[Array]:
    """Undo ``encode_array``, never inflating more than the shapes and the size limit allow."""
    shapes = [_integers(entry["shape"]) for entry in entries]
    if (total := sum(map(math.prod, shapes))) > _MAX_ENTRIES:
        raise ValueError(
            f"its arrays are too large: {total:,} entries, and the limit is {_MAX_ENTRIES:,}"
        )
    return list(map(_decode_array, entries, shapes))


def encode_graph(graph: Graph) -> dict[str, Any]:
    """The graph as lists, dicts, strings and numbers. An array that nodes share is stored once."""
    arrays: list[dict[str, Any]] = []
    positions: dict[int, int] = {}

    def parameter(value: Any) -> Any:
        if not isinstance(value, np.ndarray):
            return value
        if id(value) not in positions:
            positions[id(value)] = len(arrays)
            arrays.append(encode_array(value))
        return {"array": positions[id(value)]}

    nodes = [
        {
            "op": node.op,
            "args": list(map(int, node.args)),
            "shape": list(map(int, node.shape)),
            "params": {key: parameter(value) for key, value in node.params.items()},
            "name": node.name,
        }
        for node in graph.nodes
    ]
    return {"nodes": nodes, "arrays": arrays}


def decode_graph(data: dict[str, Any]) -> Graph:
    """The graph that ``encode_graph`` described, checked like any other."""
    check_size(nodes=len(data["nodes"]))
    arrays = decode_arrays(data["arrays"])
    check_size(weights=sum(array.size for array in arrays if array.dtype.kind == "f"))

    def node(entry: dict[str, Any]) -> Node:
        params = {
            key: arrays[_integers([value["array"]])[0]] if isinstance(value, dict) else value
            for key, value in entry["params"].items()
        }
        args, shape = _integers(entry["args"]), _integers(entry["shape"])
        return Node(entry["op"], args, shape, params, str(entry["name"]))

    return Graph(tuple(map(node, data["nodes"])))


def _decode_array(entry: dict[str, Any], shape: Shape) -> Array:
    stored = np.dtype(_STORED[entry["type"]])
    length = math.prod(shape) * stored.itemsize
    inflater = zlib.decompressobj()
    try:
        raw = inflater.decompress(base64.b64decode(entry["data"], validate=True), length + 1)
    except zlib.error as error:
        raise ValueError(f"an array cannot be decompressed ({error})") from None
    if len(raw) != length or not inflater.eof:
        raise ValueError(f"an array's data does not have the size of its shape, {shape}")
    return np.frombuffer(raw, stored).astype(_LOADED[entry["type"]]).reshape(shape)


def _integers(values: Any) -> Shape:
    if not all(type(value) is int and value >= 0 for value in values):
        raise ValueError("a shape or a position is not a whole number")
    return tuple(values)
