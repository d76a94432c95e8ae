import numpy as np
import pyomo.environ as pyo
import pytest
from idaes.core.surrogate.surrogate_block import SurrogateBlock
from models import OUTPUTS, design, small, solve, square, surrogate_of, with_block
from pyomo.gdp import Disjunct, Disjunction

from idaes_tnn.flowsheets import power_cycle
from idaes_tnn.validation.sensitivities import NoSensitivities, analyse, sensitivities


def resolved(m, name, label, step):
    """Central differences of the analysed targets, by solving again with one output shifted."""
    found = analyse(m)
    row = m.find_component(name).network_rows[label]
    output, network = row.expr.args
    targets = [m.find_component(target.name) for target in found.targets]
    for var in found.decisions:
        var.fix()
    for target in targets:
        if target.ctype is pyo.Var:
            target.bounds = None, None
        else:
            target.deactivate()
    ends = []
    for shift in (step, -step, 0.0):
        row.set_value(output == network + shift)
        solve(m, options={"tol": 1e-10})
        ends.append([target() for target in targets])
    effects = next(block.effects for block in found.blocks if block.name == name)
    return effects[label].to_numpy(), np.subtract(*ends[:2]) / (2 * step)


def assert_finds(m, decisions):
    """A stream's variable has several names, so the effects are compared."""
    ours, given = (
        np.array([b.effects for b in analyse(m, held).blocks]) for held in ([], decisions)
    )
    assert given.any() and np.allclose(ours, given, rtol=1e-6, atol=1e-9 * abs(given).max())


def recycle(sense=pyo.minimize):
    m = square()
    m.b.unfix()
    m.limit.set_value(m.out["y"] * m.w <= 1.5)
    m.limit.activate()
    m.cost.set_value(int(sense) * (m.out["x"] ** 2 + (m.b - 3) ** 2 + m.w * m.a))
    m.cost.sense = sense
    m.cost.activate()
    solve(m)
    return m


@pytest.mark.parametrize("label", OUTPUTS)
@pytest.mark.parametrize("sense", [pyo.minimize, pyo.maximize])
def test_effects_through_a_recycle_are_those_of_solving_again(label, sense):
    m = recycle(sense)
    assert [var.name for var in analyse(m).decisions] == ["b"]
    ours, theirs = resolved(m, "s", label, 1e-4)
    assert len(ours) == 2 and ours == pytest.approx(theirs, abs=1e-5)


def test_the_power_cycles_decisions_are_found_and_its_effects_are_those_of_solving_again():
    power_cycle.simulate(m := power_cycle.build(power_cycle.carbon_dioxide()))
    solve(m)
    assert_finds(m, power_cycle.decisions(m))
    inlet = m.fs.compressor.control_volume.properties_in[0].network.name
    ours, theirs = resolved(m, inlet, "h", 1.0)
    assert len(ours) == 2 and ours == pytest.approx(theirs, rel=1e-3)


def chain():
    m = pyo.ConcreteModel()
    m.first, m.second = SurrogateBlock(), SurrogateBlock()
    for block in m.first, m.second:
        block.build_model(surrogate_of(lambda b, x: b.scale(x, 2.0, 0.0), {"x": (0.0, 4.0)}))
    m.added = pyo.Var(within=pyo.NonNegativeReals)
    m.link = pyo.Constraint(expr=m.second.inputs["x"] == m.first.outputs["y"] + m.added)
    m.second.outputs["y"].setub(5.0)
    m.gain = pyo.Objective(expr=m.second.outputs["y"] - (m.added - 1) ** 2, sense=pyo.maximize)
    solve(m)
    return m


def test_an_error_passes_down_a_chain_to_a_bound_unless_the_user_holds_the_link():
    m = chain()
    first, second = sensitivities(m)
    assert list(first.effects.index) == ["gain", "second.outputs[y]"]
    assert list(first.effects.y) == pytest.approx([2, 2])
    assert list(second.effects.y) == pytest.approx([1, 1])
    held = analyse(m, [m.second.inputs["x"]]).blocks[0].effects.y
    assert list(held) == pytest.approx([0, 0], abs=1e-5)


def test_an_integer_is_held():
    m = chain()
    m.count = pyo.Var(within=pyo.Integers, initialize=3)
    m.each = pyo.Var(bounds=(0, 2), initialize=m.second.outputs["y"].value / 3)
    m.shared = pyo.Constraint(expr=m.count * m.each == m.second.outputs["y"])
    m.gain.set_value(m.each)
    assert sensitivities(m)[1].effects.y["gain"] == pytest.approx(1 / 3)


@pytest.mark.parametrize("options", [{"formulation": "full_space"}, {"formulation": "minlp"}])
def test_equations_count_as_their_network(options):
    found = []
    for given in {}, options:
        m = with_block(**given)
        m.s.inputs["b"].fix(1.0)
        m.back = pyo.Constraint(expr=m.s.inputs["a"] == 0.2 + 0.5 * m.s.outputs["y"])
        m.cost = pyo.Objective(expr=m.s.outputs["x"])
        solve(m)
        found.append(sensitivities(m)[0].effects.to_numpy())
    assert found[1] == pytest.approx(found[0], abs=1e-6) and found[0][0, 1]


def test_a_scaled_model_has_the_effects_in_its_own_units():
    m = recycle()
    m.scaling_factor = pyo.Suffix(direction=pyo.Suffix.EXPORT)
    m.scaling_factor.update([(m.a, 10), (m.out["y"], 100), (m.s.network_rows["y"], 7), (m.cost, 3)])
    scaled = pyo.TransformationFactory("core.scale_model").create_using(m)
    (plain,), (ours,) = sensitivities(m), sensitivities(scaled)
    assert list(ours.point) == pytest.approx(list(plain.point))
    assert ours.effects.to_numpy() == pytest.approx(plain.effects.to_numpy() * [[3], [1]])


def _in_a_disjunct(m):
    m.on, m.off = Disjunct(), Disjunct()
    m.on.s = SurrogateBlock()
    m.on.s.build_model(small())
    m.choice = Disjunction(expr=[m.on, m.off])


def _repeated(m):
    m.p, m.q = pyo.Var(initialize=1.0), pyo.Var(initialize=m.out["x"].value - 1)
    m.twice = pyo.Constraint([1, 2], rule=lambda _, k: k * (m.p + m.q) == k * m.out["x"])


def _overdetermined(m):
    m.pinned = pyo.Constraint([1, 2], rule=lambda _, k: m.w**k == m.w.value**k)


FAULTS = {
    "has no value": lambda m: m.w.set_value(None),
    "is off by": lambda m: m.a.set_value(0.0),
    "singular": _repeated,
    "more equations": _overdetermined,
    "several active objectives": lambda m: m.add_component("other", pyo.Objective(expr=m.a)),
    "in a disjunct": _in_a_disjunct,
    "no free input": lambda m: [var.fix() for var in (m.a, m.b, m.out["x"])],
    "not a number": lambda m: m.cost.set_value(pyo.sqrt(m.a - 9)),
}


@pytest.mark.parametrize("reason", FAULTS)
def test_the_reason_is_given_where_there_are_none(reason):
    solve(m := design())
    FAULTS[reason](m)
    with pytest.raises(NoSensitivities, match=reason):
        sensitivities(m)
