"""Blocks on a ``ContinuousSet`` get their network at the points that a discretisation adds."""

import copy
import pickle

import pyomo.environ as pyo
import pytest
from idaes.core.surrogate.surrogate_block import SurrogateBlock
from idaes.core.util.model_statistics import degrees_of_freedom
from models import algebra, small
from pyomo.dae import ContinuousSet, DerivativeVar

from idaes_tnn import check_solution

NETWORK = small()
FIRST = NETWORK.output_labels()[0]


def model():
    m = pyo.ConcreteModel()
    m.t = ContinuousSet(bounds=(0, 1))
    m.s = SurrogateBlock(m.t)
    m.x, m.k = pyo.Var(m.t, initialize=0.5), pyo.Var(initialize=1.5)
    m.b = pyo.Block(m.t, rule=lambda b, _: b.add_component("y", pyo.Var(NETWORK.output_labels())))
    return m


def discretise(m, scheme="dae.finite_difference", nfe=4, **options):
    pyo.TransformationFactory(scheme).apply_to(m, nfe=nfe, **options)
    return m


def unbuilt(m):
    return [t for t, block in m.s.items() if not hasattr(block, "surrogate")]


@pytest.mark.parametrize("scheme", ["dae.finite_difference", "dae.collocation"])
def test_an_ode_with_a_network_solves_as_its_algebra_does(scheme):
    ends = []
    for with_network in (True, False):
        m = pyo.ConcreteModel()
        m.t = ContinuousSet(bounds=(0, 1))
        m.x = pyo.Var(m.t, initialize=0.5)
        m.slope = DerivativeVar(m.x)
        if with_network:
            m.s = SurrogateBlock(m.t)
            for block in m.s.values():
                block.build_model(NETWORK, domain=None)
            m.a = pyo.Constraint(m.t, rule=lambda m, t: m.s[t].inputs["a"] == m.x[t])
            m.b = pyo.Constraint(m.t, rule=lambda m, t: m.s[t].inputs["b"] == 2 + t)
            m.ode = pyo.Constraint(m.t, rule=lambda m, t: m.slope[t] == m.s[t].outputs[FIRST])
        else:
            m.ode = pyo.Constraint(m.t, rule=lambda m, t: m.slope[t] == algebra(m.x[t], 2 + t)[0])
        discretise(m, scheme).x[0].fix()
        assert degrees_of_freedom(m) == 0
        pyo.assert_optimal_termination(pyo.SolverFactory("tnn_local").solve(m))
        if with_network:
            assert all(block.inputs["a"].bounds == (None, None) for block in m.s.values())
        ends.append(m.x[1].value)
    assert ends[0] == pytest.approx(ends[1], abs=1e-7) and abs(ends[0] - 0.5) > 0.01


def test_each_member_of_another_set_keeps_its_own_surrogate_and_options():
    m = pyo.ConcreteModel()
    m.t, m.z = ContinuousSet(bounds=(0, 1)), ContinuousSet(bounds=(0, 2))
    m.s, other = SurrogateBlock([("p", 1), ("q", 1), ("spare", 0)], m.t, m.z), small()
    for (name, *_), block in m.s.items():
        if name == "p":
            block.build_model(NETWORK)
        elif name == "q":
            block.build_model(other, formulation="full_space")
    discretise(discretise(m, nfe=2, wrt=m.t), nfe=2, wrt=m.z)
    assert len(m.s) == 27
    for (name, *_), block in m.s.items():
        assert getattr(block, "surrogate", None) is {"p": NETWORK, "q": other}.get(name)
        assert hasattr(block, "equations") == (name == "q")


@pytest.mark.parametrize("copied", [lambda m: m, lambda m: m.clone(), copy.deepcopy])
def test_the_users_variables_move_with_the_point(copied):
    original = model()
    for t, block in original.s.items():
        block.build_model(NETWORK, [original.x[t], original.k], original.b[t].y)
    m = discretise(copied(original))
    for t, block in m.s.items():
        bound = block.input_vars_as_dict() | block.output_vars_as_dict()
        assert list(map(id, bound.values())) == list(map(id, [m.x[t], m.k, *m.b[t].y.values()]))
    assert len(m.s) == 5 and len(original.s) == (5 if m is original else 2)


def test_a_pickle_is_discretised_and_pickled_again():
    m = model()
    m.del_component(m.b)
    for t, block in m.s.items():
        block.build_model(NETWORK, [m.x[t], m.k])
    m = pickle.loads(pickle.dumps(discretise(pickle.loads(pickle.dumps(m)))))
    assert m.s[0.5].input_vars_as_dict()["a"] is m.x[0.5] and check_solution(m).ok


@pytest.mark.parametrize(
    ("build", "reason"),
    [
        (lambda m, t: m.s[t].build_model(small()), "differ in the surrogate"),
        (lambda m, t: m.s[t].build_model(NETWORK, domain=["box", None][t]), "its options"),
        (lambda m, t: t and m.s[t].build_model(NETWORK), "s[0] has none"),
        (lambda m, t: m.s[t].build_model(NETWORK, [m.x[max(t - 1, 0)], m.k]), "place of x[0]"),
        (lambda m, t: m.s[t].build_model(NETWORK, [m.x[min(t + 1, 1)], m.k]), "place of x[1]"),
    ],
)
def test_what_cannot_be_known_is_not_guessed(build, reason, caplog):
    m = model()
    for t in m.t:
        build(m, t)
    assert {0.25, 0.5, 0.75} <= set(unbuilt(discretise(m)))
    (message,) = caplog.messages
    assert reason in message and "rule=" in message and not check_solution(m).ok


def test_the_users_rule_stays_in_charge():
    m = model()
    m.r = SurrogateBlock(m.t, rule=lambda b, t: b.build_model(NETWORK) if t != 0.5 else None)
    assert [t for t, b in discretise(m).r.items() if not hasattr(b, "surrogate")] == [0.5]


def test_a_new_point_can_still_be_built_by_hand():
    m, other = model(), small()
    for t, block in m.s.items():
        block.build_model(NETWORK, [m.x[t], m.k])
    discretise(m)
    m.uses = pyo.Constraint(expr=m.s[0.25].outputs[FIRST] <= 1)
    m.s[0.25].build_model(NETWORK, [m.x[0.25], m.k])
    with pytest.raises(ValueError, match="uses uses its variables"):
        m.s[0.25].build_model(other)
    rows = m.s[0.5].network_rows
    with pytest.raises(ValueError, match="formulation"):
        m.s[0.5].build_model(other, formulation="absent")
    assert m.s[0.5].network_rows is rows and m.x[0.5].bounds == NETWORK.input_bounds()["a"]
    m.s[0.5].build_model(other)
    assert m.s[0.5].surrogate is other and m.x[0.5].bounds == (None, None)
    with pytest.raises(ValueError, match="already holds"):
        m.s[0.5].build_model(other)
    assert check_solution(m).ok
