"""ONNX's branches, loops, sequences and shapes, all of which are gone once the model is traced.

A rule takes ``call(graph, *inputs)``, which runs a subgraph, and then the node's values and
attributes. It returns a list of values.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from itertools import count

import numpy as np
import torch
from onnx import GraphProto

from idaes_tnn.graph.core import check_size
from idaes_tnn.importers.onnx_values import OnnxValue

Call = Callable[..., list[OnnxValue]]


def _derived(result: torch.Tensor, *sources: OnnxValue) -> OnnxValue:
    refusal = next((x.refusal for x in sources if x.refusal), "")
    return OnnxValue(
        result.numpy() if all(x.constant for x in sources) else result, refusal=refusal
    )


def _join(items: Sequence[OnnxValue], axis: int, new_axis: int = 1) -> OnnxValue:
    check_size(values=sum(math.prod(x.shape) for x in items))
    return _derived(
        (torch.stack if new_axis else torch.cat)([x.tensor for x in items], axis), *items
    )


def _split(
    x: OnnxValue, split: OnnxValue | None = None, axis: int = 0, keepdims: int = 1
) -> list[OnnxValue]:
    check_size(nodes=x.shape[axis] if split is None else split.array.size)
    if split is None and not keepdims:
        return [_derived(part, x) for part in x.tensor.unbind(axis)]
    sizes = 1 if split is None else split.array.tolist()
    return [_derived(part, x) for part in x.tensor.split(sizes, axis)]


def _insert(
    _: Call, items: OnnxValue, x: OnnxValue, position: OnnxValue | None = None
) -> list[OnnxValue]:
    at = len(items.data) if position is None else position.array.item()
    return [OnnxValue([*items.data[:at], x, *items.data[at:]])]


def _if(
    call: Call, test: OnnxValue, then_branch: GraphProto, else_branch: GraphProto
) -> list[OnnxValue]:
    return call(then_branch if test.array.item() else else_branch)


def _loop(
    call: Call, most: OnnxValue | None, going: OnnxValue | None, *state: OnnxValue, body: GraphProto
) -> list[OnnxValue]:
    test, rows = going or OnnxValue(np.array(True)), []
    for step in count() if most is None else range(most.array.item()):
        if going is not None and not test.array.item():
            break
        before = test
        test, *results = call(body, OnnxValue(np.array(step, np.int64)), test, *state)
        if going is None or test is before or (test.op == "Constant" and test.array.item()):
            if most is None:
                raise ValueError("it never ends.")
            check_size(nodes=most.array.item() * max(1, len(body.node)))
        state = tuple(results[: len(state)])
        rows.append(results[len(state) :])
    return [*state, *(_join(column, 0) for column in zip(*rows))]


def _scan(
    call: Call,
    *inputs: OnnxValue,
    body: GraphProto,
    num_scan_inputs: int,
    scan_input_axes: Sequence[int] = (),
    scan_input_directions: Sequence[int] = (),
    scan_output_axes: Sequence[int] = (),
    scan_output_directions: Sequence[int] = (),
) -> list[OnnxValue]:
    if None in inputs:
        raise ValueError("it is supported from opset 9.")
    state, scanned = inputs[:-num_scan_inputs], inputs[-num_scan_inputs:]
    zeros = [0] * max(len(inputs), len(body.output))
    columns = [
        _split(x, None, axis, 0)[:: -1 if back else 1]
        for x, axis, back in zip(scanned, scan_input_axes or zeros, scan_input_directions or zeros)
    ]
    check_size(nodes=len(columns[0]) * len(body.node))
    rows = []
    for items in zip(*columns, strict=True):
        results = call(body, *state, *items)
        state = tuple(results[: len(state)])
        rows.append(results[len(state) :])
    joined = zip(zip(*rows), scan_output_axes or zeros, scan_output_directions or zeros)
    return [*state, *(_join(column[:: -1 if back else 1], axis) for column, axis, back in joined)]


def _integers(numbers: int | Sequence[int]) -> list[OnnxValue]:
    return [OnnxValue(np.array(numbers, np.int64))]


RULES: dict[str, Callable[..., list[OnnxValue]]] = {
    "Identity": lambda _, x: [x],
    "Shape": lambda _, x, start=0, end=None: _integers(x.shape[start:end]),
    "Size": lambda _, x: _integers(math.prod(x.shape)),
    "If": _if,
    "Loop": _loop,
    "Scan": _scan,
    "SequenceEmpty": lambda _, dtype=None: [OnnxValue([])],
    "SequenceConstruct": lambda _, *items: [OnnxValue(list(items))],
    "SequenceInsert": _insert,
    "SequenceAt": lambda _, items, position: [items.data[position.array.item()]],
    "SequenceLength": lambda _, items: _integers(len(items.data)),
    "SplitToSequence": lambda _, *args, **options: [OnnxValue(_split(*args, **options))],
    "ConcatFromSequence": lambda _, items, axis, new_axis=0: [_join(items.data, axis, new_axis)],
}
