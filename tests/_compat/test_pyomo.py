"""Each fails if Pyomo changes a private name that ``_compat`` relies on."""

import io

import pyomo.environ as pyo
from pyomo.opt import Solution, SolverResults
from pyomo.repn.plugins.nl_writer import NLWriter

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


class Cube(compat.PythonEvaluated):
    def derivatives(self, arguments, order):
        (x,) = arguments
        return x**3, [3 * x**2], [6 * x]

    def link(self):
        return "cubes.so", "cube"


def cubed():
    m = pyo.ConcreteModel()
    m.x, m.f = pyo.Var(initialize=2.0), Cube()
    m.goal = pyo.Objective(expr=m.f(m.x))
    return m


def test_an_external_function_is_evaluated_printed_and_written_through_its_hooks():
    m, text = cubed(), io.StringIO()
    assert m.goal() == 8 and m.f.evaluate_fgh([2.0]) == (8, [12], [12])
    assert compat.called_function(m.goal.expr) is m.f and compat.called_function(m.x) is None
    assert NLWriter().write(m, text).external_function_libraries == ["cubes.so"]
    m.f.pprint(text)
    assert " cube\n" in text.getvalue() and "Cube" in text.getvalue()


def test_scip_reads_a_subclass_that_it_was_shown():
    class Limit(type(pyo.Param(mutable=True))):
        pass

    compat.show_to_scip(Limit, Limit.__base__)
    m = pyo.ConcreteModel()
    m.x, m.y, m.limit = pyo.Var(), pyo.Var(bounds=(0, 1)), Limit(mutable=True, initialize=3.0)
    m.row, m.goal = pyo.Constraint(expr=m.x + m.y == m.limit), pyo.Objective(expr=m.x)
    pyo.SolverFactory("scip_direct").solve(m)
    assert round(m.x.value, 6) == 2


def test_a_string_argument_reaches_the_nl_file_alone(monkeypatch):
    monkeypatch.setattr(Cube, "string_argument", lambda _: "where")
    NLWriter().write(m := cubed(), text := io.StringIO())
    assert "f0 2\nh5:where\nv0" in text.getvalue() and m.goal.expr.nargs() == 1


def test_a_python_functions_derivatives_are_counted():
    given = [{"function": abs}, {"function": abs, "gradient": abs}, {"fgh": abs}]
    given.append({**given[1], "hessian": abs})
    assert [compat.callback_order(pyo.ExternalFunction(**x)) for x in given] == [0, 1, 2, 2]


def test_a_block_that_had_no_rule_is_given_one():
    m = pyo.ConcreteModel()
    m.points = pyo.Set(initialize=[0])
    m.b, made = pyo.Block(m.points, ["a"]), []
    assert compat.give_rule(m.b, lambda block, *index: made.append((block, index)))
    assert not compat.give_rule(m.b, print)
    m.points.add(1)
    assert [(m.b[1, "a"], (1, "a"))] == made
