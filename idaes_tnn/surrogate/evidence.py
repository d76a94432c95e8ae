"""What a surrogate keeps of its data, so that it can say how far off it is likely to be."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self
from weakref import WeakKeyDictionary

import numpy as np
import pandas as pd
from scipy.spatial.distance import cdist

from idaes_tnn.common.labels import Bounds, checked_labels, columns
from idaes_tnn.graph import Array, evaluate
from idaes_tnn.graph.serialise import decode_arrays, encode_array
from idaes_tnn.modeling.blocks import GraphSurrogate
from idaes_tnn.surrogate.error_model import ErrorModel, Errors

# Of the fitted rows, and again of the held-out: as many as hold _ENTRIES numbers, within _ROWS.
_ENTRIES, _ROWS = 8192, (128, 384)
_FINGERPRINTS = 2**15
_DIGITS = 36  # The bits by which a number is known again: a trip through a text file keeps them.
_INPUT_BITS, _OUTPUT_BITS = 40, 8
_LEAST_HELD_OUT = 4
_NEIGHBOURS = 3
_CHUNK = 512  # points at a time
_ABSURD = 1e100  # A larger number's square may overflow.
_MALFORMED = "its evidence is malformed"


@dataclass(frozen=True, eq=False, repr=False)
class Evidence:
    """A bounded sample of the fitted rows and of the held-out rows, with their true outputs.

    It holds no prediction, so it is right for any network that was made from those rows.
    """

    inputs: list[str]
    outputs: list[str]
    split: str  # how the rows were split, in words
    digest: str  # of all the rows, in any order
    n_fitted: int
    n_held_out: int
    _origin: Array  # A table is kept as single-precision multiples of _unit, from _origin.
    _unit: Array
    _fitted: Array
    _held_out: Array
    _fingerprints: Array  # of fitted rows, ascending

    @classmethod
    def of(
        cls,
        fitted: pd.DataFrame | None,
        held_out: pd.DataFrame | None,
        inputs: Sequence[str],
        outputs: Sequence[str],
        split: str,
    ) -> Self:
        """From tables with a column for each label. ``None`` is a table that is not known."""
        labels = [*inputs, *outputs]
        tables = [
            np.empty((0, len(labels))) if frame is None else columns(frame, labels, what)
            for frame, what in ((fitted, "The fitted table"), (held_out, "The held-out table"))
        ]
        if not (known := [table for table in tables if len(table)]):
            raise ValueError("Evidence needs at least one row.")
        origin = known[0].mean(axis=0)
        reach = np.max([np.maximum(t.max(0) - origin, origin - t.min(0)) for t in known], axis=0)
        unit = np.ldexp(1.0, np.frexp(reach)[1])
        marks = [_fingerprints(table, inputs, outputs) for table in tables]
        return cls(
            list(inputs),
            list(outputs),
            split,
            hashlib.sha256(np.sort(np.concatenate(marks)).astype("<i8").tobytes()).hexdigest()[:16],
            len(tables[0]),
            len(tables[1]),
            origin,
            unit,
            _packed(_sample(tables[0], marks[0]), origin, unit),
            _packed(_sample(tables[1], marks[1]), origin, unit),
            np.unique(marks[0])[:_FINGERPRINTS],
        )

    @property
    def fitted(self) -> pd.DataFrame:
        """The sample of the rows that were trained on."""
        return self._frame(self._fitted)

    @property
    def held_out(self) -> pd.DataFrame:
        """The sample of the rows that were not."""
        return self._frame(self._held_out)

    @property
    def output_spreads(self) -> Array:
        """Each output's standard deviation over the rows."""
        return (np.vstack([self._fitted, self._held_out]).std(0) * self._unit)[len(self.inputs) :]

    def seen(self, frame: pd.DataFrame) -> Array:
        """For each row, whether it was trained on. The outputs count too, if ``frame`` has all.

        Of more than 32,768 fitted rows, only that many are known again, and they are a random few.
        """
        whole = set(self.outputs) <= set(getattr(frame, "columns", ()))
        outputs = self.outputs if whole else []
        table = columns(frame, self.inputs + outputs, "The dataframe")
        marks, ignored = _fingerprints(table, self.inputs, outputs), 0 if whole else _OUTPUT_BITS
        return np.isin(marks >> ignored, self._fingerprints >> ignored)

    def with_held_out(self, frame: pd.DataFrame) -> Self:
        """With more rows whose outputs are true. One that it has, or was fitted to, is left out."""
        table = columns(frame, self.inputs + self.outputs, "The dataframe")[~self.seen(frame)]
        both = np.vstack([self._held_out, _packed(table, self._origin, self._unit)])
        both = np.unique(both[np.isfinite(both).all(axis=1)], axis=0)
        held = _sample(both, _fingerprints(both, self.inputs, self.outputs))
        count = self.n_held_out + len(both) - len(np.unique(self._held_out, axis=0))
        return replace(self, _held_out=held, n_held_out=count)

    def after(self, earlier: Evidence) -> Self:
        """For a network that continues from one with ``earlier``, and so has seen its rows too."""
        marks = np.union1d(self._fingerprints, earlier._fingerprints)
        return replace(self, _fingerprints=marks[:_FINGERPRINTS])

    def within(self, box: Bounds) -> Self | None:
        """The rows that lie in a box of the inputs, or ``None`` if too few held-out ones do."""
        count = len(self.inputs)
        ends = np.array([box[label] for label in self.inputs]).T
        lower, upper = (ends - self._origin[:count]) / self._unit[:count] + [[-1e-6], [1e-6]]
        fitted, held = (
            rows[((lower <= rows[:, :count]) & (rows[:, :count] <= upper)).all(axis=1)]
            for rows in (self._fitted, self._held_out)
        )
        if len(held) < min(_LEAST_HELD_OUT, len(self._held_out)) or not len(held) + len(fitted):
            return None
        return replace(self, _fitted=fitted, _held_out=held)

    def coordinates(self, points: pd.DataFrame | Array) -> Array:
        """Inputs, by label or in order, in standard deviations of the data from its mean."""
        if isinstance(points, pd.DataFrame):
            points = columns(points, self.inputs, "The points")
        count = len(self.inputs)
        return (np.atleast_2d(points) - self._origin[:count]) / self._spread

    def sparsity(self, points: pd.DataFrame | Array) -> Array:
        """Each point's distance to the nearest fitted rows, over that of a typical one of those.

        It is about 1 among the data, and grows in a gap or outside them.
        """
        return _nearness(self.coordinates(points), self._places) / self._spacing

    @cached_property
    def _spread(self) -> Array:
        """An input that never varied is measured by its size, so that a change in it is far."""
        count = len(self.inputs)
        spread = np.vstack([self._fitted, self._held_out])[:, :count].std(axis=0)
        size = 0.01 * abs(self._origin[:count])
        spread = spread * self._unit[:count]
        return np.where(spread > 1e-10 * size, spread, np.where(size > 0, size, 1.0))

    @cached_property
    def _places(self) -> Array:
        return np.unique(
            self.coordinates(self.fitted if len(self._fitted) else self.held_out), axis=0
        )

    @cached_property
    def _spacing(self) -> float:
        """A high quantile, so that a cluster of runs at an optimum does not make the rest thin."""
        if len(self._places) < 2:
            return 1.0
        return float(np.quantile(_nearness(self._places, self._places, skip=1), 0.75)) or 1.0

    def _frame(self, rows: Array) -> pd.DataFrame:
        return pd.DataFrame(self._origin + rows * self._unit, columns=self.inputs + self.outputs)

    def encode(self) -> dict[str, Any]:
        steps = np.diff(self._fingerprints, prepend=0)  # They compress better than their sums.
        arrays = self._origin, self._unit, self._fitted, self._held_out, steps
        return {
            "inputs": self.inputs,
            "outputs": self.outputs,
            "split": self.split,
            "digest": self.digest,
            "counts": [self.n_fitted, self.n_held_out],
            "arrays": list(map(encode_array, arrays)),
        }

    @classmethod
    def decode(cls, data: dict[str, Any], inputs: list[str], outputs: list[str]) -> Self:
        """Undo ``encode``, for a surrogate with these labels."""
        own = [
            checked_labels(data[side], f"its evidence's {side}") for side in ("inputs", "outputs")
        ]
        if own[0] != inputs or not own[1] or not set(own[1]) <= set(outputs):
            raise ValueError("its evidence has other labels")
        *numbers, steps = decode_arrays(data["arrays"])
        origin, unit, fitted, held = (array.astype(float) for array in numbers)
        words, (n_fitted, n_held_out) = (data["split"], data["digest"]), data["counts"]
        counts = n_fitted, n_held_out
        if not (
            origin.shape == unit.shape == fitted.shape[1:] == held.shape[1:]
            and origin.shape == (len(own[0] + own[1]),)
            and 0 < max(len(fitted), len(held)) <= _ROWS[1]
            and all(np.isfinite(array).all() for array in numbers)
            and (unit > 0).all()
            and (steps.dtype.kind, steps.ndim) == ("i", 1)
            and all(isinstance(text, str) for text in words)
            and list(map(type, counts)) == [int, int]
            and min(counts) >= 0
        ):
            raise ValueError(_MALFORMED)
        return cls(own[0], own[1], *words, *counts, origin, unit, fitted, held, steps.cumsum())

    def __repr__(self) -> str:
        return f"Evidence({self.n_fitted:,} rows fitted, {self.n_held_out:,} held out)"


def likely_errors(surrogate: GraphSurrogate, points: pd.DataFrame) -> pd.DataFrame | None:
    """The root-mean-square error to expect of each output at each point, in its own units.

    It is an estimate, and no bound. ``None`` if the surrogate has no held-out rows.
    """
    if (evidence := getattr(surrogate, "evidence", None)) is None:
        return None
    values, likely = columns(points, evidence.inputs, "The points"), []
    for part in np.split(values, range(_CHUNK, len(values), _CHUNK)):
        if (errors := errors_at(surrogate, part)) is None:
            return None
        likely.append(errors.likely)
    return pd.DataFrame(np.vstack(likely), points.index, evidence.outputs)


_MODELS: WeakKeyDictionary[GraphSurrogate, tuple[Evidence, ErrorModel]] = WeakKeyDictionary()


def errors_at(surrogate: GraphSurrogate, points: Array) -> Errors | None:
    """The errors of ``evidence.outputs``, with how they go together from point to point."""
    evidence: Evidence | None = getattr(surrogate, "evidence", None)
    if evidence is None or not len(held_out := evidence.held_out):
        return None
    positions = pd.Index(surrogate.output_labels()).get_indexer(evidence.outputs)
    with np.errstate(all="ignore"):
        if surrogate not in _MODELS or _MODELS[surrogate][0] is not evidence:
            rows = np.vstack([evidence.fitted, held_out])
            inputs, truth = np.hsplit(rows, [len(evidence.inputs)])
            predicted = evaluate(surrogate.graph, inputs)[:, positions]
            usable = abs(truth - predicted).max(axis=1) < _ABSURD
            if not (held := int(usable[-len(held_out) :].sum())):
                return None
            places = evidence.coordinates(inputs[usable])
            model = ErrorModel(places, truth[usable], predicted[usable], held)
            _MODELS[surrogate] = evidence, model
        predicted = evaluate(surrogate.graph, points)[:, positions]
        places = evidence.coordinates(points).clip(-(_ABSURD**0.5), _ABSURD**0.5)
        return _MODELS[surrogate][1].at(places, predicted)


def _fingerprints(table: Array, inputs: Sequence[str], outputs: Sequence[str]) -> Array:
    """A row's inputs give the high bits and its outputs the low, in any order of the labels."""
    marks = np.zeros(len(table), np.int64)
    for labels, first, bits in (inputs, 0, _INPUT_BITS), (outputs, len(inputs), _OUTPUT_BITS):
        mixed = np.zeros(len(table), np.uint64)
        for position in np.argsort(list(labels)):
            fraction, exponent = np.frexp(table[:, first + position])
            rounded = np.ldexp(np.round(fraction * 2.0**_DIGITS), exponent - _DIGITS) + 0.0
            mixed = pd.util.hash_array(mixed + pd.util.hash_array(rounded) + np.uint64(1))
        marks = marks << bits | (mixed >> np.uint64(64 - bits)).astype(np.int64)
    return marks


def _sample(table: Array, marks: Array) -> Array:
    """Distinct rows at random. The choice does not depend on their order."""
    count = int(np.clip(_ENTRIES // table.shape[1], *_ROWS))
    return table[np.unique(marks, return_index=True)[1][:count]]


def _packed(table: Array, origin: Array, unit: Array) -> Array:
    with np.errstate(over="ignore", under="ignore"):
        return ((table - origin) / unit).astype(np.float32).astype(float)


def _nearness(points: Array, places: Array, skip: int = 0) -> Array:
    """The mean distance to the nearest few places, after the first ``skip``."""
    parts = np.split(points, range(_CHUNK, len(points), _CHUNK))
    nearest = [np.sort(cdist(part, places))[:, skip : skip + _NEIGHBOURS] for part in parts]
    return np.vstack(nearest).mean(axis=1)
