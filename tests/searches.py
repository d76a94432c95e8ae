"""Small problems for tnn_global, which a grid can check."""

import numpy as np
import pyomo.environ as pyo
import pytest
from graphs import make
from idaes.core.surrogate.surrogate_block import SurrogateBlock

from idaes_tnn import TransformerSurrogate, check_solution
from idaes_tnn.graph import GraphBuilder, inline

GRID = np.stack(np.meshgrid(*[np.linspace(-1, 1, 81)] * 2), axis=-1).reshape(-1, 2)


def network(seed=0, units=(1.0, 1.0), size=1.0, pitch=1.0):
    """A wavy attention layer from [-1, 1]**2, times ``units``, to two outputs."""
    rng, b = np.random.default_rng(seed), GraphBuilder(2)
    waves = b.elementwise("sin", b.affine(b.input, pitch * rng.normal(size=(3, 2)) / units))
    mixed = inline(b, make("attention", seed)[0], waves)
    return b.build(b.affine(mixed, size * rng.normal(size=(2, 24)) / 5))


def add_block(m, name, graph, units=(1.0, 1.0)):
    bounds = units and {label: (-unit, unit) for label, unit in zip("ab", units)}
    m.add_component(name, SurrogateBlock())
    block = m.component(name)
    block.build_model(TransformerSurrogate(graph, ["a", "b"], ["y", "z"], bounds))
    return (*block.inputs.values(), *block.outputs.values())


def single(graph, units=(1.0, 1.0)):
    m = pyo.ConcreteModel()
    a, b, y, z = add_block(m, "net", graph, units)
    m.goal = pyo.Objective(expr=y)
    return m, a, b, y, z


def solve(m, **options):
    return pyo.SolverFactory("tnn_global").solve(m, options={"time_limit": 120, **options})


def ending(results):
    return str(results.solver.termination_condition)


def assert_certified(m, attained, **options):
    """The solve closes its gap, at a true point, with a bound below every attained value."""
    results = solve(m, **options)
    lower, upper = results.problem.lower_bound, results.problem.upper_bound
    assert ending(results) == "optimal"
    assert lower <= np.min(attained) and 0 <= upper - lower <= max(1e-9, 1e-4 * abs(upper))
    assert pyo.value(m.goal) == pytest.approx(upper, rel=1e-12)
    assert check_solution(m).ok
    for row in m.component_data_objects(pyo.Constraint):
        assert row.slack() >= -1.1e-8
    return results
