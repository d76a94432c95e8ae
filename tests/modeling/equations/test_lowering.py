"""Every operation and function can be written as equations, which a forward pass satisfies."""

import numpy as np
import pyomo.environ as pyo
import pytest
from graphs import CASES, N_INPUTS, make
from idaes.core.surrogate.surrogate_block import SurrogateBlock

from idaes_tnn import TransformerSurrogate
from idaes_tnn.graph import evaluate


@pytest.mark.parametrize("name", [name for name in CASES if "encoder" not in name])
def test_the_rows_hold_at_a_forward_pass_and_give_its_outputs(name):
    graph, inputs = make(name)[0], [f"x{k}" for k in range(N_INPUTS)]
    outputs = [f"y{k}" for k in range(graph.n_outputs)]
    surrogate = TransformerSurrogate(graph, inputs, outputs, dict.fromkeys(inputs, (-1, 1)))
    m = pyo.ConcreteModel()
    m.b = SurrogateBlock()
    m.b.build_model(surrogate, formulation="minlp", gelu="tanh")
    for point in np.random.default_rng(0).uniform(-1, 1, (3, N_INPUTS)):
        for var, x in zip(m.b.inputs.values(), point.tolist()):
            var.fix(x)
        m.b.equations.initialize()
        assert min(row.slack() for row in m.component_data_objects(pyo.Constraint)) > -1e-7
        found = [var.value for var in m.b.outputs.values()]
        assert found == pytest.approx(evaluate(graph, [point])[0], abs=5e-4)
