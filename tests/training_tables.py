"""Small tables to train on."""

import numpy as np
import pandas as pd

from idaes_tnn.tables import from_log

TINY = {"width": 8, "epochs": 2}
LAYOUTS = {
    "plain": ("b a", "z y"),
    "constant history": ("z[0] y[0]", "y[1] z[1] y[2] z[2]"),
    "controls": ("u[2] y[-2] y[-1] y[0] u[-1] u[0] u[1] s", "y[2] y[1]"),
    "oldest control": ("y[-1] y[0] u[-1] u[0] u[1]", "y[1]"),
    "one-sided channels": ("x[-1] x[0] w[0] y[0] u[3]", "y[3] z[1] z[3] total"),
    "gaps": ("y[-5] y[0] u[4] u[20] y[2]", "y[8]"),
    "names that collide": ("y y[0] x[1] x[0]", "y[1] z[0] z[1] z x"),
}


def noise(labels, rows=40, drift=0.0):
    """With a drift, each row has a level of its own, as the windows of a log have."""
    rng = np.random.default_rng(0)
    values = rng.normal(size=(rows, len(labels))) + drift * rng.normal(size=(rows, 1))
    return pd.DataFrame(3e5 + 1e3 * values, columns=labels)


def tank(length, seed):
    """A tank that drains as the root of its level."""
    rng = np.random.default_rng(seed)
    feed, level = np.repeat(rng.uniform(0.3, 2, length // 10), 10), [1.0]
    for flow in feed[1:]:
        level.append(level[-1] + 0.1 * (flow - level[-1] ** 0.5))
    log = pd.DataFrame({"h": level, "q": feed})
    return from_log(log, channels=["h"], controls=["q"], history=2, horizon=3)


def curved(rows, seed=0):
    """A table with no steps, which no linear model fits."""
    table = pd.DataFrame(np.random.default_rng(seed).uniform(-1, 1, (rows, 3)), columns=[*"abc"])
    return table.eval("y = exp(a) + b * c").eval("z = sin(a + b)")
