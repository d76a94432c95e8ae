"""The table that ``train`` fits: several files as one, in which runs that were added count most."""

from __future__ import annotations

import warnings
from argparse import Namespace
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from scipy.spatial import KDTree

from idaes_tnn.cli import data
from idaes_tnn.common.choices import listing
from idaes_tnn.common.labels import Bounds, data_bounds, point_labels
from idaes_tnn.graph import Array
from idaes_tnn.learning.splitting import Windows
from idaes_tnn.refinement.retraining import added_weight
from idaes_tnn.surrogate import TransformerSurrogate
from idaes_tnn.surrogate.evidence import Evidence
from idaes_tnn.training.transformer import TransformerTrainer

_SAME = 1e-4  # Of the inputs' standard deviations: well above the rounding of the evidence.
_LACKING = 0.1  # Of the earlier fitted rows. Fewer may have been struck out as wrong.
_MANY = 200  # Added rows. More, if they are also the most, are a new table with rows to spare.


@dataclass
class Material:
    """``table`` has every label, and ``data.WEIGHT`` if the rows have weights."""

    table: pd.DataFrame
    inputs: list[str]
    outputs: list[str]
    files: Array  # Each row's file, by its place on the command line.
    left_out: list[data.Unfinished] = field(default_factory=list)
    held_out: pd.DataFrame | None = None
    bounds: Bounds | None = None
    added: int = 0
    recalled: int = 0

    def trainer(self, settings: dict[str, Any]) -> TransformerTrainer:
        table = self.table.drop(columns=data.WEIGHT, errors="ignore")
        if data.WEIGHT in self.table:
            settings = settings | {"weights": self.table[data.WEIGHT].to_numpy()}
        return TransformerTrainer(
            self.inputs, self.outputs, table, self.held_out, self.bounds, **settings
        )


def gather(options: Namespace, start: TransformerSurrogate | None) -> Material:
    """Read every data file. With a ``start``, unfinished runs are left out with a warning."""
    left_out: list[data.Unfinished] = []
    gaps = None if start is None else left_out
    if start is None:
        first, inputs, outputs = data.for_training(options)
    else:
        labels = start.input_labels(), point_labels(start.output_labels())
        if options.inputs or options.outputs:
            first, inputs, outputs = data.like(options, *labels, gaps)
        else:
            first, (inputs, outputs) = data.results(options, options.data, *labels, gaps), labels
    parts = [first, *(data.results(options, name, inputs, outputs, gaps) for name in options.more)]
    if options.weights and not any(data.WEIGHT in part for part in parts):
        raise ValueError(f"{options.data} has no column {options.weights!r}, for --weights.")
    for run in left_out:
        warnings.warn(f"Left out: {run}", stacklevel=1)
    files = np.repeat(np.arange(len(parts)), list(map(len, parts)))
    material = Material(_joined(parts), inputs, outputs, files, left_out)
    if start is not None and not options.forget:
        labels = start.input_labels(), point_labels(start.output_labels())
        if (set(inputs), set(outputs)) == tuple(map(set, labels)):  # Or else the trainer refuses.
            _continue(material, start, options)
    return material


def _joined(parts: list[pd.DataFrame]) -> pd.DataFrame:
    """Runs of different files are different runs. A file with no weights has the others' mean."""
    if len(parts) == 1:
        return parts[0]
    table = pd.concat(parts, ignore_index=True)
    if any(part.index.nlevels == 2 for part in parts):
        places = [
            (f"{number} {key[0]}", key[1]) if part.index.nlevels == 2 else (f"{number} {key}", 0)
            for number, part in enumerate(parts)
            for key in part.index
        ]
        table.index = pd.MultiIndex.from_tuples(places, names=["run", "position"])
    if data.WEIGHT in table:
        table[data.WEIGHT] = table[data.WEIGHT].fillna(table[data.WEIGHT].mean())
    return table


def _continue(material: Material, start: TransformerSurrogate, options: Namespace) -> None:
    """Hold out only earlier rows, and weigh the added ones up, as ``refine`` does."""
    table, inputs, evidence = material.table, material.inputs, start.evidence
    if not (table.get(data.WEIGHT, pd.Series([1.0])) >= 0).all():
        return  # The trainer refuses it, by the row.
    table = table.assign(**{data.WEIGHT: table.get(data.WEIGHT, 1.0)})
    if evidence is None and not options.more:
        warnings.warn(
            f"{options.start_from} keeps none of its earlier runs, so the result knows only these "
            "rows and their range. If they are only the latest, give the earlier file first.",
            stacklevel=1,
        )
    added, held = material.files > 0, None
    sliding = table.index.nlevels == 2 and table.index.get_level_values(0).has_duplicates
    if evidence is not None and not sliding:
        table, added, held = _by_evidence(material, table, evidence)
    used = table[data.WEIGHT].to_numpy() > 0
    old, added = np.flatnonzero(used & ~added), used & added
    if not (added.any() or material.recalled) or len(old) < 2 or added.sum() > max(len(old), _MANY):
        return
    fitted = added.copy()
    if held is None or not (held & used).any() or options.validation_share:
        labels, rows = inputs + material.outputs, table.iloc[old]
        share = options.validation_share or TransformerTrainer.CONFIG.validation_share
        windows = Windows(rows[labels].to_numpy(), labels, len(inputs), rows.index)
        kept, apart = windows.split(share, options.seed or TransformerTrainer.CONFIG.seed)
        fitted[old[kept]], held = True, np.isin(np.arange(len(table)), old[apart])
    else:
        fitted[old] = ~held[old]
    weights = table[data.WEIGHT].to_numpy(copy=True)
    weights[added] *= added_weight(int((fitted & ~added).sum()), int(added.sum()) or 1)
    material.table = table.assign(**{data.WEIGHT: weights})[fitted]
    material.held_out, material.added = (
        table[held & used].drop(columns=data.WEIGHT),
        int(added.sum()),
    )
    earlier = start.input_bounds() or {}
    material.bounds = {
        label: (min(low, *earlier.get(label, (low,))), max(high, *earlier.get(label, (high,))))
        for label, (low, high) in data_bounds(table, inputs).items()
    }


def _by_evidence(
    material: Material, table: pd.DataFrame, evidence: Evidence
) -> tuple[pd.DataFrame, Array, Array | None]:
    """The table, and whether each row was added and whether it was held out, as far as is known.

    A table that has only the results is completed with the earlier rows that the surrogate keeps.
    """
    held = _among(table, evidence.held_out, evidence)
    kept = pd.concat([evidence.fitted, evidence.held_out], ignore_index=True)
    absent = ~_among(kept, table, evidence)
    was_held = np.arange(len(kept)) >= len(evidence.fitted)
    # Added runs are never held out, so a table with no held-out row lacks the first runs' file.
    few = (~evidence.seen(table)).sum() < evidence.n_fitted
    lacks = not held.any() and absent[~was_held].sum() > _LACKING * len(evidence.fitted)
    if few and lacks and set(material.outputs) <= set(evidence.outputs):
        material.recalled = int(absent.sum())
        recalled = kept[absent].assign(**{data.WEIGHT: table[data.WEIGHT].mean()})
        added = np.concatenate([~held, np.zeros(len(recalled), bool)])
        return pd.concat([table, recalled], ignore_index=True), added, np.r_[held, was_held[absent]]
    if len(evidence.held_out) < evidence.n_held_out:  # An unseen row may be an earlier one.
        return table, material.files > 0, None
    first = np.isin(material.files, material.files[held])
    return table, ~held & ~(first & evidence.seen(table)), held


def _among(rows: pd.DataFrame, others: pd.DataFrame, evidence: Evidence) -> Array:
    """Whether each row's inputs are those of one of the others."""
    if others.empty:
        return np.zeros(len(rows), bool)
    tree = KDTree(evidence.coordinates(others))
    return tree.query(evidence.coordinates(rows), distance_upper_bound=_SAME)[0] < np.inf


def summary(material: Material, options: Namespace) -> str:
    """What became of the rows, where that is not the usual."""
    lines = []
    if material.added:
        lines.append(f"{material.added:,} added runs were all fitted, and none was held out.")
    if material.recalled:
        lines.append(
            f"The data lack the earlier runs, so {material.recalled:,} that {options.start_from} "
            "keeps were used too. Give their file to use them all, or --forget to use none."
        )
    if runs := material.left_out:
        where = [f"{run.file}, row {run.row}" for run in runs]
        lines.append(f"{len(runs):,} unfinished runs were left out: {listing(where)}.")
    return "".join(f"{line}\n" for line in lines)
