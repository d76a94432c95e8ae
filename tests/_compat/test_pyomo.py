"""Each fails if Pyomo changes a private name that ``_compat`` relies on."""

import pyomo.environ as pyo
from pyomo.opt import Solution, SolverResults

from idaes_tnn._compat import pyomo as compat


def test_scale_model_records_its_factors():
    m = pyo.ConcreteModel()
    m.b = pyo.Block()
    m.b.x = pyo.Var(initialize=5.0)
    m.scaling_factor = pyo.Suffix()
    m.scaling_factor[m.b.x] = 0.1
    scaled = pyo.TransformationFactory("core.scale_model").create_using(m, rename=False)
    assert not compat.applied_scaling(m.b) and compat.applied_scaling(scaled.b)[scaled.b.x] == 0.1


def test_results_carry_their_symbols():
    m, results, symbols, solution = (
        pyo.ConcreteModel(),
        SolverResults(),
        pyo.SymbolMap(),
        Solution(),
    )
    m.x = pyo.Var()
    solution.variable[symbols.getSymbol(m.x, lambda _: "other")] = {"Value": 3.0}
    results.solution.insert(solution)
    compat.attach_symbols(results, symbols)
    m.solutions.load_from(results)
    assert m.x.value == 3
