"""The loop around a refined reactor, against the same loop from first principles.

The whole refinement is in ``benchmarks/bench_loop.py``.
"""

import re

import pytest

from idaes_tnn.flowsheets import refined_loop


def test_the_first_rounds_near_the_first_principles_optimum(capsys):
    assert refined_loop.main(["--epochs", "100", "--max-runs", "3"]) == 1
    text = capsys.readouterr().out
    assert "Did not converge after 3 runs" in text
    first, _, violation = map(float, re.search(r"(?m)^0 +1 +(\S+) +(\S+) +(\S+)", text).groups())
    promised, earned, best = map(float, re.findall(r"([\d.]+) \$/h", text))
    assert best == pytest.approx(933.13, abs=0.01)
    assert abs(promised - best) < abs(first - best) / 2 and 0.98 * best < earned < best
    assert violation < 1e-6  # The truth is taken at the same purge, which stays in its range.
