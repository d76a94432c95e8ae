import math

import pyomo.environ as pyo
import pytest

from idaes_tnn.cli.expressions import expression, relations


@pytest.fixture
def labels():
    values = {"T[-1]": 2, "T[1]": 3, "T[10]": 5, "Heat duty": 7, "Heat": 11, "A/B": 13, "2nd": 17}
    m = pyo.ConcreteModel()
    m.x = pyo.Var(list(values), initialize=values)
    yield dict(m.x.items())


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("T[-1]-T[1]-T[10]", -6),
        ("Heat duty + Heat*A/B", 150),
        ("-T[1]^2 + 2**3**2", 503),
        ("12/T[1]/T[-1] * (1 − 2nd)", -32),
        ("1e-1*'Heat' + .5", 1.6),
        ("log(T[1])^2 + abs(-T[10]) + sqrt(4)", math.log(3) ** 2 + 7),
        ("T[-1]^-1", 0.5),
    ],
)
def test_arithmetic(labels, text, value):
    assert pyo.value(expression(text, labels)) == pytest.approx(value)


def test_a_chain_gives_a_relation_for_each_sign(labels):
    found = relations("1 <= T[1] ≤ 2", labels) + relations("T[1] = T[-1] + 1", labels)
    assert [pyo.value(relation) for relation in found] == [True, False, True]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("T[2]", "Did you mean"),
        ("print(1)", "Unknown"),
        ("T[1] or Heat", "expected an operator"),
        ("(T[1] <= 1)", r"expected '\)'"),
        ("T[1].value", "expected an operator"),
        ("2 T[1]", "expected an operator"),
        ("0,5*T[1]", "with a point"),
        ("(T[1]", r"expected '\)'"),
        ("", "at its end"),
        ("T[1]/0", "finite"),
        ("9^9^9", "finite"),
        ("(-1)^0.5", "finite"),
        ("T[1] <= 1", "--limit"),
        pytest.param("(" * 2000, "too deeply", id="nested"),
        pytest.param("-" * 2000 + "Heat", "too deeply", id="signs"),
        pytest.param("abs(" * 101 + "Heat" + ")" * 101, "too deeply", id="functions"),
        pytest.param("^".join(["Heat"] * 2000), "too deeply", id="powers"),
        pytest.param("/".join(["Heat"] * 2000), "too deeply", id="quotients"),
        pytest.param("(" * 60 + "Heat" + "*Heat*Heat+1)" * 60, "too deeply", id="both"),
        pytest.param("1+" * 60_000 + "Heat", "limit of 100,000 characters", id="long"),
    ],
)
def test_mistakes(labels, text, message):
    with pytest.raises(ValueError, match=message):
        expression(text, labels)


@pytest.mark.parametrize("label", ["(a)", "or", "add", "log", "exp(y)", "it's", "a<b", "温度", ")"])
def test_a_label_may_be_any_text_even_pythons(label):
    m = pyo.ConcreteModel()
    m.x = pyo.Var(initialize=3)
    text = f'{label} - 2*{label}^2/abs("{label}")'
    assert pyo.value(expression(text, {label: m.x})) == -3


def test_expressions_up_to_the_limits_are_read(labels):
    assert pyo.value(expression("abs(" * 100 + "Heat" + ")" * 100, labels)) == 11
    assert pyo.value(expression("-".join(["2*Heat*T[1]"] * 3000), labels)) == -2998 * 66
    assert pyo.value(expression("1+" * 49_000 + "Heat", labels)) == 49_011
