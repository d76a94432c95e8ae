"""The share of rows that each input domain admits."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from idaes_tnn.formulations.inputs import surrogate_bounds


def coverage(surrogate: Any, data: pd.DataFrame) -> pd.DataFrame:
    """One row for each domain that the surrogate has."""
    inside = {}
    if surrogate.input_bounds():
        lower, upper = np.array(surrogate_bounds(surrogate)).T
        inputs = data[surrogate.input_labels()].to_numpy()
        inside["box"] = ((lower <= inputs) & (inputs <= upper)).all(axis=1)
    rows = [(int(mask.sum()), len(mask), mask.mean()) for mask in inside.values()]
    index = pd.Index(list(inside), name="domain")
    return pd.DataFrame(rows, index, ["inside", "rows", "coverage"])
