"""Reads the trainer's ``weights``."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from idaes_tnn.common.labels import columns
from idaes_tnn.graph import Array


def row_weights(given: Any, frame: pd.DataFrame) -> Array:
    """One for each row of ``frame``, from a column's name, a Series with its index, or a list."""
    if given is None:
        return np.ones(len(frame))
    if isinstance(given, str):
        weights = columns(frame, [given], "training_dataframe, for weights,")[:, 0]
    else:
        if isinstance(given, pd.Series) and not given.index.equals(frame.index):
            if not (given.index.is_unique and frame.index.isin(given.index).all()):
                raise ValueError(
                    "weights is a Series, whose index must name each row of the table once. To "
                    "match them by position, pass weights.to_numpy()."
                )
            given = given.reindex(frame.index)
        if np.shape(given) != (len(frame),):
            raise ValueError(
                f"weights needs one number for each of the {len(frame)} training rows, but has "
                f"the shape {np.shape(given)}."
            )
        table = pd.DataFrame({"weights": list(given)}, frame.index)
        weights = columns(table, ["weights"], "The trainer's setting")[:, 0]
    if (weights < 0).any():
        row = frame.index[weights.argmin()]
        raise ValueError(f"weights cannot be negative, but is {weights.min():g} in the row {row}.")
    if not weights.any():
        raise ValueError("weights is 0 in every row, which leaves nothing to train on.")
    return weights
