"""What the trainers share: checked tables, and bounds for every input."""

from __future__ import annotations

from collections.abc import Sequence

import pandas as pd
from idaes.core.surrogate.base.surrogate_base import SurrogateTrainer

from idaes_tnn.common.labels import (
    GivenBounds,
    checked_bounds,
    checked_labels,
    checked_mapping,
    columns,
    data_bounds,
)
from idaes_tnn.graph import Array, Graph
from idaes_tnn.surrogate.evidence import Evidence
from idaes_tnn.surrogate.transformer import TransformerSurrogate

GIVEN = "the held-out rows were given, as validation_dataframe"


class TableTrainer(SurrogateTrainer):
    """Holds each table as finite numbers, with the inputs' columns before the outputs'."""

    def __init__(
        self,
        input_labels: Sequence[str],
        output_labels: Sequence[str],
        training_dataframe: pd.DataFrame,
        validation_dataframe: pd.DataFrame | None = None,
        input_bounds: GivenBounds | None = None,
        **settings: object,
    ) -> None:
        inputs = checked_labels(input_labels, "input_labels")
        outputs = checked_labels(output_labels, "output_labels")
        self._training = _table(training_dataframe, inputs + outputs, "training_dataframe")
        self._validation = None
        if validation_dataframe is not None:
            self._validation = _table(
                validation_dataframe, inputs + outputs, "validation_dataframe"
            )
        bounds = checked_bounds(input_bounds, inputs, data_bounds(training_dataframe, inputs))
        self._bounded = set(checked_mapping(input_bounds, "input_bounds"))  # by the user
        super().__init__(
            inputs, outputs, training_dataframe, validation_dataframe, bounds, **settings
        )

    def _surrogate(self, graph: Graph, nonnegative: Sequence[str] = ()) -> TransformerSurrogate:
        labels = self.input_labels(), self.output_labels()
        return TransformerSurrogate(graph, *labels, self.input_bounds(), nonnegative=nonnegative)

    def _evidence(
        self,
        fitted: pd.DataFrame,
        held_out: pd.DataFrame | None,
        split: str,
        start: TransformerSurrogate | None = None,
    ) -> Evidence:
        """A row that ``start`` was trained on is not held out, wherever this split puts it."""
        inputs, outputs = self.input_labels(), self.output_labels()
        if start is None or (earlier := start.evidence) is None:
            return Evidence.of(fitted, held_out, inputs, outputs, split)
        if held_out is not None and (seen := earlier.seen(held_out)).any():
            fitted = pd.concat([fitted[inputs + outputs], held_out.loc[seen, inputs + outputs]])
            held_out = held_out[~seen]
            split += f"; {seen.sum()} that start_from was trained on count as fitted"
        return Evidence.of(fitted, held_out, inputs, outputs, split).after(earlier)


def _table(frame: pd.DataFrame, labels: list[str], what: str) -> Array:
    if not len(values := columns(frame, labels, what)):
        raise ValueError(f"{what} has no rows.")
    return values
