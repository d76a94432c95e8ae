"""First principles contradict the optimum in the box, and confirm the one in the hull."""

import numpy as np
import pandas as pd
import pytest

from idaes_tnn.flowsheets import trusted_domain as study


def test_the_best_point_in_the_box_is_contradicted():
    reactor = study.load()
    bounds = reactor.input_bounds()
    mesh = np.meshgrid(*(np.linspace(*bounds[label], 21) for label in study.FREE))
    grid = pd.DataFrame({label: values.ravel() for label, values in zip(study.FREE, mesh)})
    grid = pd.DataFrame({label: grid.get(label, ends[0]) for label, ends in bounds.items()})
    profit = reactor.evaluate_surrogate(grid)[study.METHANOL] - study.HYDROGEN_PRICE * grid["H2[0]"]
    best = grid.loc[[profit.idxmax()]]
    assert profit.max() > 1.1 * study.true_profit(best)[0]
    assert reactor.domain_coverage(best) == 0


def test_the_certified_optimum_in_the_hull_is_confirmed(tmp_path):
    reactor = study.load()
    optima = study.optimise(reactor, ["convex_hull"], rel_gap=1e-2, threads=1)
    assert optima["network"].item() == pytest.approx(optima["first principles"].item(), rel=0.01)
    study.plot(reactor, optima, tmp_path / "plot.png")
    assert (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")
