"""The rows of a layer of ReLUs: OMLT's three formulations under our bounds, and ReLU+.

Everything that depends on how OMLT lays out a layer's block is in this file.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from types import SimpleNamespace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from pyomo.core import Block, Constraint, Var, value
from pyomo.core.base.block import BlockData
from pyomo.core.base.var import VarData
from pyomo.core.expr import LinearExpression, MonomialTermExpression
from pyomo.core.expr.relational_expr import RelationalExpression

from idaes_tnn._compat.omlt import complementarity_slacks
from idaes_tnn._compat.pyomo import applied_scaling
from idaes_tnn.common.choices import check_choice
from idaes_tnn.graph import Array
from idaes_tnn.maths.intervals import Interval
from idaes_tnn.modeling.disjuncts import enclosing_disjunct
from idaes_tnn.modeling.equations.settings import RELUS

if TYPE_CHECKING:
    from omlt.neuralnet.layer import DenseLayer

_PARTITIONS = 2


class _ReluLayer(NamedTuple):
    method: str
    weight: Array
    bias: Array
    inputs: list[VarData]
    outputs: list[VarData]  # ``block.z``, whose name core.scale_model changes


def add_relus(
    block: BlockData,
    method: str,
    weight: Array,
    bias: Array,
    inputs: Sequence[VarData],
    input_bounds: Interval,
    bounds: Interval,
) -> list[VarData]:
    """Write ``relu(weight @ inputs + bias)`` on an empty block, and return its output variables.

    ``input_bounds`` and ``bounds`` are the lower and upper bounds of the inputs and of the
    pre-activations. The rows rest on these alone, not on the variables' own bounds or fixed values.
    """
    check_choice("relu", method, RELUS)
    needed = {"big_m": bounds, "partition": input_bounds}.get(method, ())
    if not np.isfinite(needed).all():
        raise ValueError(
            f"relu={method!r} needs finite bounds, and {block.name} has none. Bound every input "
            "of the surrogate, narrow those bounds, or use relu='complementarity'."
        )
    weight = np.asarray(weight, dtype=float)
    units = range(len(weight))
    lower, upper = (np.asarray(ends, dtype=float).tolist() for ends in bounds)
    block.z = Var(units)
    bias = np.broadcast_to(bias, len(weight)).astype(float)
    block._relus = layer = _ReluLayer(method, weight, bias, list(inputs), list(block.z.values()))
    if method == "relu_plus":
        _add_rows(block, "above", {j: block.z[j] >= _preactivation(layer, j) for j in units})
    elif method == "partition":
        _partition(block, layer, input_bounds, upper)
    else:
        _activation(block, layer, lower, upper)
    for j, z in block.z.items():
        z.bounds = (max(0.0, lower[j]), max(0.0, upper[j]))
    return list(block.z.values())


def initialize(block: BlockData) -> None:
    """Set every variable that ``add_relus`` made to the network's value at the current inputs."""
    layer = block._relus
    x = _values(layer.inputs, {})
    before = layer.weight @ x + layer.bias
    after = np.maximum(before, 0.0)
    _assign(block.z.values(), after)
    if layer.method == "partition":
        _assign(block.x.values(), x)
        for j, unit in block.output_node_block.items():
            on, row = before[j] > 0, layer.weight[j]
            _assign([unit.sig], [not on])
            _assign(unit.z2.values(), [on * (row[part] @ x[part]) for part in _split(row)])
    elif layer.method != "relu_plus":
        _assign(block.zhat.values(), before)
        if layer.method == "big_m":
            _assign(block.q_relu.values(), before > 0)
        else:
            _assign(complementarity_slacks(block), after - before)


def slack(block: BlockData) -> float:
    """The most by which a ReLU+ unit under ``block`` exceeds its ReLU, at the current values."""
    most, factors = 0.0, applied_scaling(block)
    for part in block.block_data_objects(active=True, descend_into=Block):
        layer = getattr(part, "_relus", None)
        if layer is not None and layer.method == "relu_plus":
            before = layer.weight @ _values(layer.inputs, factors) + layer.bias
            excess = _values(layer.outputs, factors) - np.maximum(before, 0.0)
            most = np.fmax.reduce(excess, initial=most)
    return float(most)


def _values(variables: list[VarData], factors: Mapping[VarData, float]) -> Array:
    """The values before ``factors`` scaled them; NaN where a variable has none."""
    held = np.array([value(var, exception=False) for var in variables], dtype=float)
    return held / [factors.get(var, 1.0) for var in variables] if factors else held


def _assign(variables: Iterable[VarData], numbers: Iterable[float]) -> None:
    for var, number in zip(variables, numbers, strict=True):
        var.set_value(None if np.isnan(number) else float(number), skip_validation=True)


def _add_rows(block: BlockData, name: str, relations: dict[int, RelationalExpression]) -> None:
    """Without a rule, which the component would keep, and which would not pickle."""
    block.add_component(name, rows := Constraint(list(relations)))
    for index, relation in relations.items():
        rows[index] = relation


def _preactivation(layer: _ReluLayer, unit: int) -> LinearExpression:
    pairs = zip(layer.weight[unit].tolist(), layer.inputs, strict=True)
    terms = [MonomialTermExpression(pair) for pair in pairs if pair[0]]
    return LinearExpression([float(layer.bias[unit]), *terms])


def _dense(layer: _ReluLayer) -> DenseLayer:
    from omlt.neuralnet.layer import DenseLayer

    outputs, inputs = layer.weight.shape
    return DenseLayer([inputs], [outputs], layer.weight.T, layer.bias, activation="relu")


def _activation(
    block: BlockData, layer: _ReluLayer, lower: list[float], upper: list[float]
) -> None:
    """Big-M or complementarity, which OMLT writes between ``zhat`` and ``z``."""
    from omlt.neuralnet import activations

    units = block.z.index_set()
    block.zhat = Var(units, bounds=dict(enumerate(zip(lower, upper))))
    _add_rows(block, "affine", {j: block.zhat[j] == _preactivation(layer, j) for j in units})
    if layer.method == "big_m":
        activations.bigm_relu_activation_constraint(None, None, block, _dense(layer))
    else:
        activations.ComplementarityReLUActivation()(None, None, block, _dense(layer))
        if enclosing_disjunct(block) is not None:  # gdp.hull needs every variable bounded
            for var, end in zip(complementarity_slacks(block), lower):
                var.upper = max(0.0, -end)


def _split(row: Array) -> list[Array]:
    """A unit's non-zero weights, in groups of like value."""
    from omlt.neuralnet.layers.partition_based import default_partition_split_func

    used = np.flatnonzero(row) if row.any() else np.zeros(1, dtype=int)
    return [used[part] for part in default_partition_split_func(row[used], _PARTITIONS)]


def _partition(block: BlockData, layer: _ReluLayer, box: Interval, upper: list[float]) -> None:
    from omlt.neuralnet.layers.partition_based import partition_based_dense_relu_layer

    # OMLT reads its constants off the input variables, fixed values included. Copies give it ours.
    columns = range(len(layer.inputs))
    block.x = Var(columns, bounds={i: (float(box[0][i]), float(box[1][i])) for i in columns})
    _add_rows(block, "link", {i: block.x[i] == layer.inputs[i] for i in columns})
    source = SimpleNamespace(z=block.x)
    network = SimpleNamespace(predecessors=lambda _: [source], layer={id(source): source})

    def indexed_block(indices: list[tuple[int]]) -> Callable[[Callable[..., None]], None]:
        """``block.Block`` as a decorator, but one that keeps no rule: OMLT's does not pickle."""

        def fill(rule: Callable[..., None]) -> None:
            block.output_node_block = Block(indices)
            for j, unit in block.output_node_block.items():
                rule(unit, j)

        return fill

    target = SimpleNamespace(z=block.z, Block=indexed_block)
    partition_based_dense_relu_layer(network, network, target, _dense(layer), _split)
    # OMLT's sums are interval bounds. Ours on the whole pre-activation can be far tighter.
    limits = {
        j: block.z[j] <= end * (1 - block.output_node_block[j].sig)
        for j, end in enumerate(upper)
        if 0 < end < np.inf
    }
    _add_rows(block, "cap", limits)
