"""Long tables and plant logs, cut into rows of ``channel[step]`` columns."""

from __future__ import annotations

import re
import warnings
from collections.abc import Hashable, Mapping, Sequence
from numbers import Integral

import numpy as np
import pandas as pd

from idaes_tnn.common.choices import listing
from idaes_tnn.common.labels import checked_labels, split_label, step_labels
from idaes_tnn.tables.reading import Source, Table
from idaes_tnn.tables.times import DAY, unwrapped

Columns = Sequence[str] | Mapping[str, str]

_JITTER = 0.25  # The share by which a step may differ from the usual one.


def from_long(
    table: Source,
    *,
    run: str,
    position: str,
    channels: Columns,
    controls: Columns = (),
    static: Columns = (),
    history: int = 1,
    horizon: int | None = None,
    stride: int = 1,
    delay: int = 0,
) -> pd.DataFrame:
    """The wide table of a long one, which has a row for each run and position.

    Each run gives one row: its first ``history`` positions are inputs and the rest are outputs.
    With a ``horizon``, runs may differ in length and are cut into windows as in :func:`from_log`.
    ``static`` columns are constant within a run, and become inputs without a step.
    """
    return cut(table, run, position, channels, controls, static, history, horizon, stride, delay)


def from_log(
    table: Source,
    *,
    channels: Columns,
    controls: Columns = (),
    history: int,
    horizon: int,
    time: str | None = None,
    stride: int = 1,
    delay: int = 0,
    run: str | None = None,
) -> pd.DataFrame:
    """The wide table of an evenly sampled log: a row for every ``stride``-th window.

    ``table`` is a DataFrame or a path. ``channels`` and ``controls`` are column names, or dicts
    from short names to column names. A window has ``history`` known steps (up to step 0) and
    ``horizon`` forecast steps; ``u[k]`` comes from ``delay`` rows before ``y[k]``. Rows are sorted
    by ``time``, if given. No window spans two values of the column ``run``.

    The columns are the inputs and then the outputs, in the surrogate's order (:func:`labels_of`).
    The index is ``(run, position)``, where the position counts the run's samples before step 0.
    """
    return cut(table, run, time, channels, controls, None, history, horizon, stride, delay)


def labels_of(wide: pd.DataFrame, controls: Sequence[str] = ()) -> tuple[list[str], list[str]]:
    """The input and output labels of a wide table, each in the surrogate's order.

    A table from :func:`from_long` or :func:`from_log` knows them. In any other, outputs are the
    columns with a step above 0 that are not ``controls``, and columns with no step are left out.
    """
    controls = [*checked_labels(controls, "controls"), *wide.attrs.get("controls", ())]
    parts = {label: split_label(label) for label in wide.columns if isinstance(label, str)}
    steps = {label: step for label, (_, step) in parts.items() if step is not None}
    names = list(dict.fromkeys(parts[label][0] for label in steps))
    ordered = sorted(steps, key=lambda label: (steps[label], names.index(parts[label][0])))
    moved = [label for label in ordered if parts[label][0] in controls]
    past = [label for label in ordered if steps[label] <= 0 and label not in moved]
    outputs = [label for label in ordered if steps[label] > 0 and label not in moved]
    if not outputs or not past + moved:
        raise ValueError(
            "The columns do not show which are inputs and which outputs, as 'T[0]' and 'T[1]' "
            f"would. Name the inputs and outputs among {listing(wide.columns)}."
        )
    static = [name for name in wide.attrs.get("static", ()) if name in parts]
    return past + moved + static, outputs


def cut(
    source: Source | Table,
    run: str | None,
    order: str | None,
    channels: Columns,
    controls: Columns,
    static: Columns | None,
    history: int,
    horizon: int | None,
    stride: int,
    delay: int,
) -> pd.DataFrame:
    """The windows of a long table, or of a log, for which ``static`` is None."""
    counts = {"history": history, "horizon": horizon, "stride": stride, "delay": delay}
    for what, count in counts.items():
        least = int(what != "delay")
        whole = isinstance(count, Integral) and count >= least
        if not whole and (what, count) != ("horizon", None):
            raise ValueError(f"{what} must be a whole number, {least} or more, not {count!r}.")
    groups = channels, controls, () if static is None else static
    ys, us, fixed = map(_named, groups, ("channels", "controls", "static"))
    if not ys:
        raise ValueError("channels is empty: name at least one column to forecast.")
    checked_labels([*ys, *us, *fixed], "The names of channels, controls and static columns")
    used = [*ys.values(), *us.values(), *fixed.values()]
    wanted = [*filter(None, (run, order)), *used]
    table = source if isinstance(source, Table) else Table(source, wanted)
    runs = _Runs(table, run)
    if order is None:
        runs.check_unbroken()
    else:
        runs.sort(order, is_log=static is None)
    for column in fixed.values():
        runs.check_constant(column)
    lead = history - 1 + (delay if us else 0)  # Samples that a window needs before step 0.
    if horizon is None:
        horizon = max(runs.common_length() - lead - 1, 1)
    steps = np.arange(1 - history, horizon + 1)
    for at in np.flatnonzero(runs.sizes <= lead + horizon)[:1]:
        where = f", row {table.index[runs.rows[runs.starts[at]]]}: run {runs.keys[at]!r}"
        raise ValueError(
            f"{table.name}{where if run else ''} has {runs.sizes[at]} rows, but one window needs "
            f"{lead + horizon + 1}. Shorten the history or the horizon, or give more rows."
        )
    values = {column: table.numbers(column) for column in used}
    keys, rows, starts, sizes = runs.keys, runs.rows, runs.starts, runs.sizes
    del table, runs  # The file's text is as large as all that follows.
    stride = min(stride, sizes.max())
    windows = (sizes - lead - horizon - 1) // stride + 1  # in each run
    codes = np.repeat(np.arange(len(keys), dtype=np.int32), windows)
    nth = (np.arange(len(codes)) - (windows.cumsum() - windows)[codes]).astype(np.int32)
    origins = (starts[codes] + lead + stride * nth).astype(np.int32)
    sources = [  # each label's column, and its row counted from that of step 0
        *((column, step) for step in steps[:history] for column in ys.values()),
        *((column, step - delay) for step in steps for column in us.values()),
        *((column, 0) for column in fixed.values()),
        *((column, step) for step in steps[history:] for column in ys.values()),
    ]
    cells = np.empty((len(sources), len(codes)))
    while values:  # Each column is freed once it is copied.
        name, own = values.popitem()
        for target, (column, step) in zip(cells, sources):
            if column == name:
                target[:] = own[rows[origins + int(step)]]
        del own
    positions = range(lead, lead + stride * windows.max(), stride)
    index = pd.MultiIndex(
        [keys, positions], [codes, nth], names=["run", "position"], verify_integrity=False
    )
    past, future = step_labels(list(ys), steps[:history]), step_labels(list(ys), steps[history:])
    labels = [*past, *step_labels(list(us), steps), *fixed, *future]
    wide = pd.DataFrame(cells.T, index, labels, copy=False)
    wide.attrs = {"controls": list(us), "static": list(fixed)}
    return wide


def last_rows(table: Table, time: str | None, count: int) -> Table:
    """The latest ``count`` samples of a log, oldest first. Without ``time``, they are the last."""
    if len(table.index) < count:
        raise ValueError(
            f"{table.name} has {len(table.index):,} rows, and the history needs {count:,}. Give "
            "more, or import the model with a shorter context."
        )
    if time is not None:
        runs = _Runs(table, None)
        runs.sort(time, is_log=True)
        return Table(table.frame.iloc[runs.rows[-count:]])
    latest = Table(table.frame.iloc[-count:])
    _Runs(latest, None).check_unbroken()
    return latest


def _named(columns: Columns, what: str) -> dict[str, str]:
    names = checked_labels(columns, what)
    return dict(columns) if isinstance(columns, Mapping) else dict(zip(names, names))


def _natural(key: Hashable) -> Hashable:
    """A key that sorts 'r2' before 'r10'."""
    if not isinstance(key, str):
        return key
    return re.sub(r"\d+", lambda digits: "\1" + digits[0].zfill(20), key) + "\0" + key


class _Runs:
    """A table's rows, grouped into runs that are sorted by name."""

    def __init__(self, table: Table, run: str | None) -> None:
        self.table, self.run = table, run or ""
        codes, keys = table.runs(run) if run else (np.zeros(len(table.index), np.int8), [0])
        ranked = np.argsort(np.array(list(map(_natural, keys)), dtype=object))
        self.keys = [keys[at] for at in ranked]
        self.codes = np.argsort(ranked).astype(np.min_scalar_type(len(keys)))[codes]  # of each row
        del codes
        self.rows = np.argsort(self.codes, kind="stable").astype(np.int32)
        self.sizes = np.bincount(self.codes)
        self.starts = self.sizes.cumsum() - self.sizes  # places in self.rows

    def check_unbroken(self) -> None:
        """Without times, nothing tells an empty row from a sample that is missing."""
        index, holes = self.table.index, np.sort(self.table.attrs.get("empty_rows", ()))
        if len(holes) and index.name == "row":
            ends = np.sort(
                index.to_numpy()[self.rows[[self.starts, self.starts + self.sizes - 1]]], 0
            )
            after, last = holes.searchsorted(ends)
            for at in after[after < last][:1]:
                raise ValueError(
                    f"{self.table.name}, row {holes[at]}: an empty row inside the log may be a "
                    "missing sample. Name the column of times, fill the row, or make separate runs "
                    "of the two parts. If no sample is missing, delete it."
                )

    def sort(self, order: str, is_log: bool) -> None:
        """Sort each run's rows, and check that they are evenly spaced."""
        table, (times, kind) = self.table, self.table.times(order)
        for start, size in zip(self.starts, self.sizes) if kind == "clock" else ():
            rows = self.rows[start : start + size]
            times[rows] = unwrapped(times[rows])
        inner = np.diff(self.codes[self.rows]) == 0  # the steps within a run
        fallen = self.rows[1:][inner & (np.diff(times[self.rows]) < 0)]
        if len(fallen):
            self.rows = np.lexsort((times, self.codes)).astype(np.int32)
        times = times[self.rows]
        gaps = np.diff(times)
        usual = np.quantile(
            gaps[inner] if inner.any() else [0.0], 0.5, method="lower", overwrite_input=True
        )
        for at in np.flatnonzero(inner & (gaps == 0))[:1]:
            before, after = self.rows[at : at + 2]
            twice = f"run {self.keys[self.codes[after]]!r}" if self.run else "the log"
            text = (
                f"{twice} has {table.column(order).iloc[after]} twice, here and in row "
                f"{table.index[before]}. Remove a duplicate, or give each run its own name."
            )
            raise table.fault(after, order, text)
        uneven = (gaps > usual + _JITTER * usual) | (gaps < usual - _JITTER * usual)
        for at in np.flatnonzero(inner & uneven)[:1]:
            text = (
                f"the step from row {table.index[self.rows[at]]} is {gaps[at]:g}, but the usual "
                f"step is {usual:g}. Add the missing rows, resample to even steps, or make "
                "separate runs of the two parts."
            )
            raise table.fault(self.rows[at + 1], order, text)
        # A run that falls throughout merely has its newest row first.
        mixed = np.bincount(self.codes[fallen], minlength=len(self.keys)) < self.sizes - 1
        moved = fallen[mixed[self.codes[fallen]]]
        spans = times[self.starts + self.sizes - 1] - times[self.starts] + usual
        whole = abs(spans - np.maximum(np.round(spans / (DAY / 2)), 1) * DAY / 2) <= _JITTER * usual
        for place in moved[whole[self.codes[moved]]][:1] if kind == "clock" else ():
            text = "the times go once round the clock and are out of order. Add the dates."
            raise table.fault(place, order, text)
        if len(moved) and is_log and kind != "date":
            text = "the time goes back, so the rows were sorted. If it wraps round, count it on."
            warnings.warn(str(table.fault(moved.min(), order, text)), stacklevel=4)

    def common_length(self) -> int:
        usual = int(pd.Series(self.sizes).mode().max())
        for at in np.flatnonzero(self.sizes != usual)[:1]:
            text = (
                f"run {self.keys[at]!r} has {self.sizes[at]} rows, but others have {usual}. "
                "Complete or remove it, or give a horizon to cut runs of any length into windows."
            )
            raise self.table.fault(self.rows[self.starts[at]], self.run, text)
        return usual

    def check_constant(self, column: str) -> None:
        values = self.table.numbers(column)[self.rows]
        for place in self.rows[values != values[self.starts].repeat(self.sizes)][:1]:
            text = f"a static column changes within run {self.keys[self.codes[place]]!r}."
            raise self.table.fault(place, column, text + " Make it a control.")
