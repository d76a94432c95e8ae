"""The ammonia loop: its physics, and its certificate with flows by phase."""

import re

import pandas as pd
import pytest

from idaes_tnn.flowsheets import ammonia_loop
from idaes_tnn.physics import ammonia


def test_a_slow_feed_reaches_the_published_equilibrium():
    """At 450 °C, tables give 16.2% of ammonia at 100 atm, and 25.3% at 200 (OCR, 2013)."""
    inlet = pd.DataFrame([[723.15, 1.0, 3.0, 0.2, 0.0]], columns=ammonia.INPUTS)
    outlet = ammonia.evaluate(inlet).iloc[0]
    assert outlet["NH3[1]"] / outlet.sum() == pytest.approx(0.206, abs=0.01)  # at 148 atm
    assert 2 * outlet["N2[1]"] + outlet["NH3[1]"] == pytest.approx(2.2)


def test_the_case_study_is_certified_and_confirmed(capsys):
    assert ammonia_loop.main(["--gap", "0.01"]) == 0
    text = capsys.readouterr().out
    optimum, bound = map(float, re.findall(r"([\d.]+) \$/h", text)[-2:])
    assert optimum <= bound <= 1.0101 * optimum
    ours, true = re.search(r"bed: ([\d.]+) mol/s; by first principles, (\d+\.\d+)", text).groups()
    assert float(ours) == pytest.approx(float(true), rel=0.003)
