"""Verdicts agree with attacks on the network, and the published networks are certified."""

import json
from pathlib import Path

import numpy as np
import pyomo.environ as pyo
import pytest
import torch

from idaes_tnn.flowsheets import verification
from idaes_tnn.graph import evaluate
from idaes_tnn.surrogates import FOLDER
from idaes_tnn.surrogates.vision import load_weights

PUBLISHED = Path(__file__).parents[3] / "shared" / "reference" / "vit"
IMAGE = np.array([int(digit) for digit in verification.SEVEN.replace(" ", "")]) / 8


@pytest.fixture(scope="module")
def classifier():
    return verification.load_classifier(FOLDER / "digits.json")


@pytest.mark.parametrize(("norm", "radius"), [("linf", 0.005), ("l1", 0.01)])
def test_a_small_ball_is_robust_and_no_sample_beats_the_bounds(classifier, norm, radius):
    verdict = verification.verify(classifier, IMAGE, 7, radius, norm)
    assert verdict.answer == "robust" and verdict.bound < 0
    signs = np.random.default_rng(0).choice([-1, 1], (500, 64))
    changes = signs if norm == "linf" else np.vstack([np.eye(64), -np.eye(64)])
    logits = evaluate(classifier.graph, np.clip(IMAGE + radius * changes, 0, 1))
    for rival, (seen, bound) in verdict.margins.items():
        assert max(seen, (logits[:, rival] - logits[:, 7]).max()) <= bound


@pytest.mark.parametrize(("norm", "order", "radius"), [("linf", np.inf, 0.3), ("l1", 1, 8.0)])
def test_a_counterexample_is_in_the_ball_and_changes_the_class(classifier, norm, order, radius):
    verdict = verification.verify(classifier, IMAGE, 7, radius, norm, time_limit=300)
    assert verdict.answer == "counterexample"
    assert np.linalg.norm(verdict.worst - IMAGE, order) <= radius + 1e-6
    assert evaluate(classifier.graph, [verdict.worst]).argmax() != 7


def test_with_no_time_the_answer_is_unknown(classifier):
    verdict = verification.verify(classifier, IMAGE, 7, 0.05, time_limit=0)
    assert verdict.answer == "unknown" and verdict.bound > 0


def test_the_command_reports_and_plots(tmp_path, capsys):
    assert verification.main(["--radius", "0.001", "--plot", str(tmp_path / "a.png")]) == 0
    assert capsys.readouterr().out.startswith("robust")
    assert (tmp_path / "a.png").read_bytes().startswith(b"\x89PNG")
    (tmp_path / "a.safetensors").write_text("not weights")
    with pytest.raises(SystemExit):
        verification.main(["--network", str(tmp_path / "a.safetensors")])
    assert "not a vision transformer" in capsys.readouterr().err


@pytest.mark.skipif(not PUBLISHED.is_dir(), reason="the published networks are absent")
@pytest.mark.parametrize("name", ["vit_6_2_6_12", "vit_24_4_6_12"])
def test_published_networks_are_certified(name):
    case = json.loads((PUBLISHED / "case.json").read_text())
    network, expected = load_weights(PUBLISHED / f"{name}.safetensors"), case["networks"][name]
    logits = network(torch.tensor([case["image"]], dtype=torch.float64))[0].detach()
    assert logits.tolist() == pytest.approx(expected["logits"], abs=1e-10)
    results = pyo.SolverFactory("tnn_global").solve(
        verification.build(network.surrogate(), case["image"], 7, 1, 1e-4)
    )
    assert pyo.check_optimal_termination(results)
    assert results.problem.upper_bound >= expected["best_known"]
    assert results.problem.lower_bound == pytest.approx(expected["best_known"], rel=1e-4)
