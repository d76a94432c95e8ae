"""First principles contradict the optimum in the box, and confirm the one in the hull."""

import pytest

from idaes_tnn.flowsheets import trusted_domain


def test_the_case_study(tmp_path, capsys):
    reactor = trusted_domain.load()
    optima = trusted_domain.optimise(reactor, rel_gap=1e-2, threads=1)
    box, hull = optima.loc["box"], optima.loc["convex_hull"]
    assert box["network"] > 1.5 * box["first principles"]
    assert hull["network"] == pytest.approx(hull["first principles"], rel=0.01)
    text = capsys.readouterr().out
    assert text.index("outside the domain") < text.index("domain='convex_hull'\n")
    trusted_domain.plot(reactor, optima, tmp_path / "plot.png")
    assert (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")
