"""No interval rule loses a point, not even by one rounding."""

import numpy as np
import pytest
from exact import apply, exact

from idaes_tnn.maths import intervals

SHAPE = (120, 3)
MASK = np.array([True, False, True])
MATRIX = np.array([[0.1, 0.0], [-0.7, 0.0], [1 / 3, 2.0]])


def drawn(rng, powers):
    """Intervals, half of them single points, with zero and endless ends; and a point of each."""
    x = rng.normal(size=SHAPE) * 10.0 ** rng.choice(powers, SHAPE) * (rng.random(SHAPE) < 0.95)
    room = abs(x) * rng.choice([0, 0, 0, 0, 0, 1e-15, 1.0, 3.0], (2, *SHAPE))
    room[rng.random(room.shape) < 0.02] = np.inf
    return (x - room[0], x + room[1]), exact(x)


def log_sum(x):
    return apply("log", apply("exp", x).sum(-1, keepdims=True))


def column(a):
    return a[0][..., None], a[1][..., None]


RULES = {
    "add": (intervals.add, np.add),
    "subtract": (intervals.subtract, np.subtract),
    "multiply": (intervals.multiply, np.multiply),
    "divide": (lambda a, b: intervals.divide(intervals.multiply(a, b), b), lambda x, y: x),
    "total": (lambda a, b: intervals.total(a), lambda x, y: x.sum(-1)),
    "middle": (lambda a, b: intervals.around(*intervals.middle(*a)), lambda x, y: x),
    "linear": (lambda a, b: intervals.linear(a, MATRIX), lambda x, y: x @ exact(MATRIX)),
    "matmul": (
        lambda a, b: intervals.matmul((a[0][:, None], a[1][:, None]), column(b)),
        lambda x, y: x[:, None] @ y[..., None],
    ),
    "log_sum": (lambda a, b: intervals.log_sum(a, MASK), lambda x, y: log_sum(x[:, MASK])),
    "log_sum_of_others": (
        lambda a, b: intervals.log_sum_of_others(a, MASK),
        lambda x, y: np.hstack([x[:, 2:], log_sum(x[:, MASK]), x[:, :1]]),
    ),
}


@pytest.mark.parametrize("name", RULES)
@pytest.mark.parametrize("powers", [[0], [-8, 0, 3], [-320, -170, 0, 170, 307]])
def test_the_exact_result_is_inside(name, powers):
    rng, (rule, truth) = np.random.default_rng(0), RULES[name]
    (a, x), (b, y) = (drawn(rng, [p for p in powers if p < 9 or "log" not in name]) for _ in "ab")
    with np.errstate(all="ignore"):
        low, high = intervals.known(*rule(a, b))
    result = truth(x, y)
    assert ((low <= result) & (result <= high)).all()
    if powers == [0]:
        assert (high - low < 1e-11).mean() > 0.005


def test_zero_times_anything_is_exactly_zero():
    zero, anything = (np.zeros(1),) * 2, (np.array([-np.inf]), np.array([np.inf]))
    with np.errstate(all="ignore"):
        assert intervals.multiply(zero, anything) == (0, 0)
