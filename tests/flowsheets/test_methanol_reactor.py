"""The first-principles reactor against its publication, and the case study from end to end."""

import math
import re

import numpy as np
import pytest

from idaes_tnn.flowsheets import methanol_reactor
from idaes_tnn.physics.reactor import CHANNELS, NOMINAL, Tube
from idaes_tnn.surrogates import trained_reactor
from idaes_tnn.surrogates.train_reactor import methanol_errors, simulate


def test_the_published_case():
    """Vanden Bussche and Froment (1996), table 3; the outlet is read from their figure 5."""
    fractions = np.array([0.04, 0.03, 0.82, 0, 0, 0, 0.11])
    molar_mass = fractions @ [28.01e-3, 44.01e-3, 2.016e-3, 0, 0, 0, 28.01e-3]
    catalyst = 0.0348 / (0.15 * math.pi * 0.016**2 / 4)
    tube = Tube(0.15, 0.016, catalyst, heat_transfer=0.0, pressure_drop=0.0)
    temperature, _, *flows = tube.profile([493.2, 50.0, *fractions * 2.8e-5 / molar_mass])[-1]
    co, co2, _, _, methanol, water, _ = 100 * np.array(flows) / sum(flows)
    assert temperature == pytest.approx(551, abs=2)
    assert [co, methanol, co2, water] == pytest.approx([2.9, 2.35, 2.08, 1.05], abs=0.1)


def test_the_tube_conserves_atoms():
    atoms = np.array([[1, 1, 0, 1, 1, 0, 0], [0, 0, 2, 4, 4, 2, 0], [1, 2, 0, 0, 1, 1, 0]])
    inlet = np.array([NOMINAL[channel] for channel in CHANNELS])
    assert atoms @ Tube().profile(inlet)[-1, 2:] == pytest.approx(atoms @ inlet[2:], rel=1e-12)


def test_the_shipped_surrogate_follows_the_tube_on_unseen_inlets():
    rms, _ = methanol_errors(trained_reactor(), simulate(32, seed=2))
    assert rms < 0.05


@pytest.mark.parametrize("flags", [[], ["--reference"]])
def test_the_case_study_is_certified_and_confirmed(flags, tmp_path, capsys):
    assert methanol_reactor.main([*flags, "--plot", str(tmp_path / "plot.png")]) == 0
    text = capsys.readouterr().out
    found = np.array(re.findall(r"(0\.\d{8}) mol/s", text), dtype=float).reshape(-1, 3)
    assert len(found) == (1 if flags else 2)  # The shipped network also with nine inputs.
    for optimum, bound, physics in found:
        assert optimum <= bound <= optimum * (1 + 1.01e-4)
        assert physics == pytest.approx(optimum, rel=0.005 if flags else 0.0005)
    assert (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")
