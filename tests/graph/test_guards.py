"""The intervals that prove a guard hold every value, and a malformed guard is refused."""

import numpy as np
import pytest
from graphs import CASES, make

from idaes_tnn.graph import evaluate
from idaes_tnn.graph.guards import Guard, ranges


@pytest.mark.parametrize("name", CASES)
def test_ranges_hold_every_value_also_in_endless_boxes(name):
    graph, rng = make(name)[0], np.random.default_rng(0)
    for width in (0.0, 1e-3, 1.0, 3.0):
        lower = rng.normal(size=graph.n_inputs)
        upper = lower + width
        values = evaluate(
            graph, lower + width * rng.uniform(-0.3, 1.3, (40, lower.size)).clip(0, 1)
        )
        if width > 1:
            lower[0], upper[1] = -np.inf, np.inf
        low, high = ranges(graph, lower, upper)
        assert ((low <= values) & (values <= high)).all()


def test_a_guard_needs_a_finite_limit_and_three_sides_for_each_output():
    graph = make(next(iter(CASES)))[0]
    limit, allowed = np.zeros(graph.n_outputs), np.ones((3, graph.n_outputs), bool)
    for wrong in ((limit + np.nan, allowed), (limit, allowed[:2]), (limit[:0], allowed)):
        with pytest.raises(ValueError, match="Malformed"):
            Guard(graph, *wrong, "a check")
