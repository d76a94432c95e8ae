"""The membrane: its physics against closed forms, and its certificate against its physics."""

import re
from functools import cache

import numpy as np
import pandas as pd
import pytest
from scipy.integrate import quad
from scipy.optimize import minimize

from idaes_tnn.flowsheets import hydrogen_recovery as recovery
from idaes_tnn.physics import membrane

PURGE = np.array([*membrane.PURGE.values()])
PERMEANCES = membrane.permeances(np.array([330.0]))[:, 0]


def outlets(flows=PURGE, low=6.0, area=700.0, temperature=330.0):
    case = pd.DataFrame([[*flows, temperature, 60, low, area]], columns=membrane.INPUTS)
    return membrane.evaluate(case).to_numpy().reshape(2, -1)


def true_optimum():
    """SciPy's, on first principles, with the heater and the compressor in closed form."""
    price = recovery.PRICES
    least, most = np.array([membrane.BOUNDS[k] for k in ("P_permeate", "area", "T")]).T

    @cache
    def loss_and_purity(*shares):
        low, area, t = least + np.array(shares) * (most - least)
        permeate, _ = outlets(PURGE, low, area, t)
        power = permeate.sum() * 29.9 * t * ((30 / low) ** (8.314 / 29.9) - 1) / 0.75
        energy = 3.6e-6 * (price["power"] * power + price["heating"] * 100 * 31.4 * (t - 313))
        loss = energy + price["area"] * area - 3.6 * price["hydrogen"] * permeate[0]
        return loss, permeate[0] / permeate.sum()

    pure = {"type": "ineq", "fun": lambda x: 100 * loss_and_purity(*x)[1] - 92}
    found = minimize(
        lambda x: loss_and_purity(*x)[0], [0.5] * 3, bounds=[(0, 1)] * 3, constraints=pure, tol=1e-3
    )
    assert found.success
    return -found.fun


def test_into_a_vacuum_each_gas_decays_by_its_permeance():
    permeate, retentate = outlets(low=1e-9)
    decay = np.log(retentate / PURGE) / PERMEANCES
    assert decay == pytest.approx(np.full(5, decay[0]), rel=1e-7)
    assert (permeate / PERMEANCES).sum() == pytest.approx(60 * 700, rel=1e-8)


def test_two_gases_follow_rayleigh_s_equation():
    _, left = outlets([70, 0, 0, 30, 0])
    selectivity, ratio = PERMEANCES[0] / PERMEANCES[3], 6 / 60

    def local_permeate(x):
        a = ratio * (selectivity - 1)
        return min(np.roots([a, -(1 + a + (selectivity - 1) * x), selectivity * x]))

    integral, _ = quad(lambda x: 1 / (local_permeate(x) - x), 0.7, left[0] / left.sum())
    assert left.sum() == pytest.approx(100 * np.exp(integral), rel=1e-7)


@pytest.mark.parametrize("case", [{"low": 70}, {"low": 0}, {"area": 1e6}, {"area": -1}])
def test_a_case_with_only_one_outlet_is_refused(case):
    with pytest.raises(ValueError, match="must cross the membrane, but not all"):
        outlets(**case)


def test_the_network_conserves_each_gas():
    cases = membrane.simulate(20, seed=5)
    flows = recovery.load().evaluate_surrogate(cases).to_numpy().reshape(20, 2, 5)
    assert flows.sum(axis=1) == pytest.approx(cases.iloc[:, :5].to_numpy(), rel=1e-12)


def test_the_case_study_is_certified_and_confirmed(capsys):
    assert recovery.main(["--gap", "0.01"]) == 0
    text = capsys.readouterr().out
    optimum, bound = map(float, re.findall(r"([\d.]+) \$/h", text)[-2:])
    assert optimum <= bound <= 1.0101 * optimum
    for name in ("purity", "recovery"):
        ours, true = re.search(rf"^{name} +([\d.]+) +([\d.]+)", text, re.MULTILINE).groups()
        assert float(ours) == pytest.approx(float(true), abs=0.001)
    assert true_optimum() == pytest.approx(optimum, rel=0.003)
