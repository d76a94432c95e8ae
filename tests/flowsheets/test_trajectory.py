"""The trajectory case study from end to end, on our network and on the thesis's."""

import json
import re
from pathlib import Path

import numpy as np
import pytest

from idaes_tnn import TransformerSurrogate
from idaes_tnn.flowsheets import trajectory
from idaes_tnn.graph import evaluate

THESIS = Path(__file__).resolve().parents[3] / "shared" / "reference" / "trajectory"
NETWORK = THESIS / "TNN_traj_enc_2.keras"
needs_thesis = pytest.mark.skipif(not THESIS.is_dir(), reason="the thesis's network is absent")


def certified(tmp_path, capsys, *arguments):
    assert trajectory.main(["--plot", str(tmp_path / "plot.png"), *arguments]) == 0
    optimum, bound, physics = map(float, re.findall(r"(\S+) m2", capsys.readouterr().out))
    assert optimum * (1 - 1.01e-4) <= bound <= optimum
    assert (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")
    return optimum, physics


def test_our_network_finds_the_optimum_of_the_equations_of_motion(tmp_path, capsys):
    optimum, physics = certified(tmp_path, capsys)
    assert optimum == pytest.approx(physics, rel=0.1)


@needs_thesis
def test_the_thesis_s_network_gives_its_recorded_predictions():
    case = json.loads((THESIS / "case.json").read_bytes())
    points, expected = (np.reshape(case[k], (-1, 4)) for k in ("keras_inputs", "keras_outputs"))
    graph = TransformerSurrogate.from_keras(NETWORK).graph
    assert evaluate(graph, points) == pytest.approx(expected, abs=2e-6)


@needs_thesis
def test_the_thesis_s_problem_is_certified(tmp_path, capsys):
    """Its table 4.3 has 2.06e-4, which the network does not attain. 3.30e-4 is as published."""
    optimum, physics = certified(tmp_path, capsys, "--network", str(NETWORK))
    assert optimum == pytest.approx(3.8956e-4, rel=1e-4)
    assert physics == pytest.approx(3.30e-4, abs=5e-7)


def test_bad_targets_are_named(tmp_path, capsys):
    (tmp_path / "targets.json").write_text('{"targets": [[0, 0]]}')
    with pytest.raises(SystemExit):
        trajectory.main(["--targets", str(tmp_path / "targets.json")])
    assert "three finite (x, y)" in capsys.readouterr().err
