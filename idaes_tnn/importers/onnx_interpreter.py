"""Runs an ONNX model node by node as torch calls, for the tracer to record.

Shapes are plain numbers here, so shape arithmetic, masks and branches on them fold away. ONNX's own
library does what it can: it gives each result's shape before that is computed, evaluates constants,
says where entries move, and spells out the operations that it defines as functions.
"""

from __future__ import annotations

import math
from collections import ChainMap
from collections.abc import Callable, Iterator, Mapping, MutableMapping
from functools import cache
from typing import Any

import numpy as np
import onnx
import torch
from onnx import GraphProto, NodeProto, helper, inliner, numpy_helper
from onnx.reference import ReferenceEvaluator

from idaes_tnn.graph import Array
from idaes_tnn.graph.core import check_size
from idaes_tnn.importers import onnx_control, onnx_ops_layers, onnx_ops_maths, onnx_ops_ml
from idaes_tnn.importers.base import check_finite
from idaes_tnn.importers.onnx_files import all_nodes, opsets
from idaes_tnn.importers.onnx_patterns import fuse
from idaes_tnn.importers.onnx_values import RESHAPES, OnnxValue, to_array
from idaes_tnn.importers.torch_tracing import TraceError

_RULES = onnx_ops_maths.RULES | onnx_ops_layers.RULES | onnx_ops_ml.RULES
_MOVES = {
    *("Slice", "Split", "Gather", "GatherElements", "GatherND", "ScatterElements", "ScatterND"),
    *("Tile", "Pad", "Trilu", "Compress", "ReverseSequence", "DepthToSpace", "SpaceToDepth"),
    "ArrayFeatureExtractor",
}
_FUNCTIONS = {"Attention", "RotaryEmbedding", "MeanVarianceNormalization"}
OPERATIONS = {*_RULES, *_MOVES, *_FUNCTIONS, *RESHAPES, *onnx_control.RULES, "Expand", "Erf"}

_COPIES = 5  # How many values a model may compute for each that a graph holds, as some only move.
_SHORT = 4096  # A longer constant does not set a shape.

_untyped = helper.make_empty_tensor_value_info

Scope = MutableMapping[str, OnnxValue]


def operation(node: NodeProto) -> str:
    """The node's type, after its domain unless that is one of ONNX's own."""
    own = node.domain in ("", "ai.onnx", "ai.onnx.ml")
    return node.op_type if own else f"{node.domain}.{node.op_type}"


class _Node(torch.nn.Module):
    """A node as a module, so that the tracer names its work and its refusals after it."""

    def forward(self, work: Callable[[], list[OnnxValue]]) -> list[OnnxValue]:
        return work()


@cache
def _node_class(op_type: str) -> type[_Node]:
    return type(op_type, (_Node,), {})


def _name(node: NodeProto) -> str:
    return node.name or "".join(node.output[:1])


class Interpreter(torch.nn.Module):
    """Takes the inputs by name, as tensors or, if they are constant, as arrays."""

    def __init__(self, model: onnx.ModelProto) -> None:
        super().__init__()
        self._model, self._opsets = model, opsets(model)
        nodes = all_nodes(model.graph.node)
        self._nodes = {_name(node): _node_class(node.op_type)() for node in nodes}
        self._steps = self._values = 0

    def named_modules(self, *_: object, **__: object) -> Iterator[tuple[str, torch.nn.Module]]:
        return iter(self._nodes.items())

    def forward(self, feeds: Mapping[str, torch.Tensor | Array]) -> list[torch.Tensor]:
        self._steps = self._values = 0
        results = self._run(self._model.graph, {name: OnnxValue(x) for name, x in feeds.items()})
        for declared, value in zip(self._model.graph.output, results):
            if value.refusal:
                raise TraceError(value.refusal)
            if isinstance(value.data, list) or value.dtype.kind not in "fiub":
                raise TraceError(
                    f"The output {declared.name!r} is not a tensor of numbers. Name the others "
                    "in outputs."
                )
        return [value.tensor for value in results]

    def _run(self, graph: GraphProto, scope: Scope) -> list[OnnxValue]:
        self._steps += 1 + len(graph.node)
        check_size(nodes=self._steps)
        weights = {x.name: OnnxValue(to_array(x)) for x in graph.initializer}
        weights |= {x.values.name: OnnxValue(to_array(x)) for x in graph.sparse_initializer}
        # Infinities are masks.
        check_finite(
            (name, x.tensor) for name, x in weights.items() if x.is_float and np.isnan(x.data).any()
        )
        scope.update(weights)
        for node in graph.node:
            try:
                results = self._nodes.get(_name(node), _Node())(lambda n=node: self._step(n, scope))
            except TraceError:
                raise
            except Exception as error:  # Both libraries raise many kinds at a faulty node.
                raise TraceError(
                    f"Cannot import the node {_name(node)!r} ({node.op_type}): {error}"
                ) from error
            scope.update(zip(node.output, results))
            for name in node.output[len(results) :]:
                refusal = (
                    f"Cannot import {name!r}: only the first output of {node.op_type} is read."
                )
                scope[name] = OnnxValue(results[0].data, refusal=refusal)
        return [scope[x.name] for x in graph.output]

    def _step(self, node: NodeProto, scope: Scope) -> list[OnnxValue]:
        op = node.op_type
        args: list[Any] = [scope[name] if name else None for name in node.input]
        attributes = {x.name: _plain(helper.get_attribute_value(x)) for x in node.attribute}
        if op in onnx_control.RULES:

            def call(graph: GraphProto, *inputs: OnnxValue) -> list[OnnxValue]:
                given = {x.name: value for x, value in zip(graph.input, inputs, strict=True)}
                return self._run(graph, ChainMap(given, scope))

            return onnx_control.RULES[op](call, *args, **attributes)
        given = {name: scope[name] for name in node.input if name}
        if op in _FUNCTIONS:
            results = iter(self._run(self._body(node, given), given))
            return [next(results) if name else args[0] for name in node.output]
        if op == "CastLike":
            like = args.pop().type.tensor_type.elem_type
            node = helper.make_node("Cast", node.input[:1], node.output, to=like)
            op, attributes, given = "Cast", {"to": like}, {node.input[0]: args[0]}
        if op == "Cast" and attributes["to"] == args[0].type.tensor_type.elem_type:
            return args
        shapes = self._shapes(node, given)
        constant = all(x.constant for x in given.values())
        refusal = next((x.refusal for x in given.values() if x.refusal), "")
        outputs: Any
        if constant:
            outputs = self._evaluate(node, {name: x.data for name, x in given.items()})
        elif op in _MOVES:
            outputs = self._move(node, given, attributes)
        elif op in RESHAPES:
            outputs = [args[0].tensor.reshape(shapes[0])]
        elif op == "Expand":
            outputs = [args[0].tensor.expand(shapes[0])]
        elif op == "Erf":  # Its argument holds its place, until a GELU takes the place of both.
            outputs = [args[0].tensor]
            refusal = (
                f"Cannot import the node {_name(node)!r} (Erf): it is supported only as part of a "
                "GELU, x * (1 + erf(x / sqrt(2))) / 2."
            )
        else:
            if op.endswith("Softmax") and self._opsets[""] < 13:
                attributes = {"axis": 1, "flatten": True} | attributes
            outputs = _RULES[op](*(x and x.tensor for x in args), **attributes)
            outputs = outputs if isinstance(outputs, tuple) else [outputs]
        # Only real numbers can depend on the input: the tracer has folded any test of it.
        outputs = [x if constant or x.is_floating_point() else x.numpy() for x in outputs]
        return [fuse(OnnxValue(x, op, args, attributes, refusal)) for x in outputs]

    def _shapes(self, node: NodeProto, given: Mapping[str, OnnxValue]) -> list[list[int]]:
        """The shapes of the results, with 0 for unknown lengths. They count against the limit."""
        short = {
            name: numpy_helper.from_array(x.data)
            for name, x in given.items()
            if x.constant and x.data.size <= _SHORT
        }
        domain = "" if node.domain == "ai.onnx" else node.domain
        types = onnx.shape_inference.infer_node_outputs(
            onnx.defs.get_schema(node.op_type, self._opsets[domain], domain),
            node,
            {name: x.type for name, x in given.items()},
            short,
            opset_imports=list(self._model.opset_import),
        )
        known = (types[name].tensor_type.shape for name in node.output if name in types)
        shapes = [[axis.dim_value for axis in shape.dim] for shape in known]
        size = sum(map(math.prod, shapes))
        self._values += size
        check_size(values=max(size, self._values // _COPIES))
        return shapes

    def _evaluate(self, node: NodeProto, feeds: Mapping[str, Array]) -> list[Array]:
        if node.op_type == "Dropout":
            onnx_ops_maths.RULES["Dropout"](*(feeds.get(name) for name in node.input))
        outputs = [_untyped(name) for name in node.output if name]
        graph = helper.make_graph([node], "node", [*map(_untyped, feeds)], outputs)
        results = ReferenceEvaluator(graph, self._opsets).run(None, dict(feeds))
        return [np.asarray(x) for x in results]

    def _move(
        self, node: NodeProto, given: Mapping[str, OnnxValue], attributes: Mapping[str, Any]
    ) -> list[torch.Tensor]:
        """Let ONNX move the entries' positions. Position 0 is for what it fills in."""
        if attributes.get("reduction", "none") != "none":
            raise ValueError("it is supported only without a reduction.")
        like = given[node.input[0]].tensor
        parts, feeds = [like.new_full((1,), attributes.get("value", 0))], {}
        for name, x in given.items():
            if x.is_float or name == node.input[0]:
                start = sum(map(len, parts))
                parts.append(x.tensor.reshape(-1))
                feeds[name] = np.arange(start, start + len(parts[-1]), dtype=float).reshape(x.shape)
            else:
                feeds[name] = x.array
        plain = NodeProto(op_type=node.op_type, domain=node.domain, input=node.input)
        plain.output.extend(node.output)
        plain.attribute.extend(x for x in node.attribute if x.name != "value")
        moved = [torch.from_numpy(x.astype(np.int64)) for x in self._evaluate(plain, feeds)]
        alone = len(parts) == 2 and all(index.all() for index in moved)
        source, first = (like, 1) if alone else (torch.cat(parts), 0)
        return [source.take(at - first) if at.numel() else like.new_zeros(at.shape) for at in moved]

    def _body(self, node: NodeProto, given: Mapping[str, OnnxValue]) -> GraphProto:
        inputs = [helper.make_value_info(name, x.type) for name, x in given.items()]
        outputs = [_untyped(name) for name in node.output if name]
        # onnx 1.21 needs a type for an omitted input, and the defaults of omitted attributes.
        omitted = helper.make_value_info("", onnx.TypeProto())
        graph = helper.make_graph([node], "body", inputs, outputs, value_info=[omitted])
        known = onnx.defs.get_schema(node.op_type, self._opsets[""]).attributes
        unset = (known[name] for name in known.keys() - {x.name for x in node.attribute})
        graph.node[0].attribute.extend(x.default_value for x in unset if x.default_value.name)
        model = helper.make_model(graph, opset_imports=self._model.opset_import)
        body = inliner.inline_selected_functions(
            model, [("", node.op_type)], inline_schema_functions=True
        ).graph
        if any(inner.op_type == node.op_type for inner in body.node):
            raise ValueError("ONNX defines no function for it as it is used here.")
        return body


def _plain(attribute: object) -> object:
    if isinstance(attribute, list):
        return [_plain(item) for item in attribute]
    return attribute.decode() if isinstance(attribute, bytes) else attribute
