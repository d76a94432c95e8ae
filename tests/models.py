"""Small surrogates, and Pyomo models that hold them beside the same functions as plain algebra."""

import shutil

import numpy as np
import pyomo.environ as pyo
import pytest
from idaes.core.surrogate.surrogate_block import SurrogateBlock
from pyomo.contrib.pynumero.asl import AmplInterface

from idaes_tnn import TransformerSurrogate
from idaes_tnn.graph import GraphBuilder

FIRST = np.array([[1.0, 0.5], [-0.7, 1.2], [0.3, -0.9]])
SECOND = np.array([[1.0, -0.6, 0.4], [0.5, 0.8, -0.3], [-0.2, 0.1, 0.9]])
BOUNDS = {"a": (-1.0, 2.0), "b": (0.5, 3.0)}
OUTPUTS = ["x", "y", "z"]

needs_ipopt = pytest.mark.skipif(not shutil.which("ipopt"), reason="ipopt is not on PATH")
needs_pynumero = pytest.mark.skipif(not AmplInterface.available(), reason="PyNumero is not built")


def surrogate_of(network, bounds, outputs=("y",)):
    """``network(builder, input)`` as a surrogate whose inputs are the keys of ``bounds``."""
    b = GraphBuilder(len(bounds))
    return TransformerSurrogate(b.build(network(b, b.input)), list(bounds), list(outputs), bounds)


def small():
    return surrogate_of(
        lambda b, x: b.affine(b.elementwise("tanh", b.affine(x, FIRST)), SECOND), BOUNDS, OUTPUTS
    )


def algebra(a, b):
    """The outputs of ``small``, for numbers or Pyomo expressions."""
    hidden = [pyo.tanh(u * a + v * b) for u, v in FIRST.tolist()]
    return [sum(w * h for w, h in zip(row, hidden)) for row in SECOND.tolist()]


def with_block(surrogate=None, **options):
    m = pyo.ConcreteModel()
    m.s = SurrogateBlock()
    m.s.build_model(surrogate or small(), **options)
    return m


def design(network=True, sense=pyo.minimize):
    """An optimisation with an active limit, over ``small`` or over the same as plain algebra."""
    m = pyo.ConcreteModel()
    m.a = pyo.Var(bounds=BOUNDS["a"], initialize=0.5)
    m.b = pyo.Var(bounds=BOUNDS["b"], initialize=1.0)
    m.out = pyo.Var(OUTPUTS, initialize=0.0)
    m.w = pyo.Var(bounds=(0.4, None), initialize=1.0)
    m.s = SurrogateBlock()
    if network:
        m.s.build_model(small(), input_vars=[m.a, m.b], output_vars=[m.out])
    else:
        rows = dict(zip(OUTPUTS, algebra(m.a, m.b)))
        m.s.network_rows = pyo.Constraint(OUTPUTS, rule=lambda _, k: m.out[k] == rows[k])
    m.limit = pyo.Constraint(expr=m.out["y"] + m.w**2 <= 1.0)
    cost = (m.out["x"] - 0.5) ** 2 + (m.a - 1) ** 2 + (m.b - 2) ** 2 + 2 * m.w
    m.cost = pyo.Objective(expr=cost * int(sense), sense=sense)
    return m


def square(network=True):
    """A recycle through the network, with no degree of freedom."""
    m = design(network)
    m.cost.deactivate()
    m.limit.deactivate()
    m.b.fix(1.0)
    m.recycle = pyo.Constraint(expr=m.a == 0.2 + 0.5 * m.out["y"])
    m.after = pyo.Constraint(expr=m.w == 2 + m.out["z"])
    return m


def assert_on_network(m):
    assert [m.out[k].value for k in OUTPUTS] == pytest.approx(
        algebra(m.a.value, m.b.value), abs=1e-6
    )


def solve(m, **arguments):
    """Solve with ``tnn_local``, which must succeed."""
    results = pyo.SolverFactory("tnn_local").solve(m, **arguments)
    assert pyo.check_optimal_termination(results), results.solver.message
    return results
