"""Long tables and plant logs, cut into rows of ``channel[step]`` columns."""

from __future__ import annotations

import re
import warnings
from collections import Counter
from collections.abc import Mapping, Sequence
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd

from idaes_tnn.common.choices import listing
from idaes_tnn.common.labels import checked_labels, split_label, step_labels
from idaes_tnn.tables.reading import Source, Table
from idaes_tnn.tables.times import DAY, unwrapped

Columns = Sequence[str] | Mapping[str, str]
Runs = dict[Any, np.ndarray]

_BLOCK = 50_000  # Windows that are filled at one time.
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
    runs = _runs(table, run)
    if order is None:
        _check_unbroken(table, runs)
    else:
        _put_in_order(table, runs, run, order, is_log=static is None)
    for column in fixed.values():
        _check_constant(table, runs, column)
    lead = history - 1 + (delay if us else 0)  # Samples that a window needs before step 0.
    if horizon is None:
        horizon = max(_common_length(table, runs, str(run)) - lead - 1, 1)
    steps = np.arange(1 - history, horizon + 1)
    for key, rows in runs.items():
        if len(rows) <= lead + horizon:
            where = f", row {table.index[rows[0]]}: run {key!r}" if run else ""
            raise ValueError(
                f"{table.name}{where} has {len(rows)} rows, but one window needs "
                f"{lead + horizon + 1}. Shorten the history or the horizon, or give more rows."
            )
    values = {column: table.numbers(column) for column in used}
    del table  # The file's text is as large as all that follows.
    spans = [range(lead, len(rows) - horizon, stride) for rows in runs.values()]
    positions = np.concatenate([np.arange(s.start, s.stop, s.step, dtype=np.int32) for s in spans])
    codes = np.repeat(np.arange(len(runs), dtype=np.int32), list(map(len, spans)))
    ordered = np.concatenate(list(runs.values()))
    starts = np.cumsum([0, *map(len, runs.values())])
    sources = [  # each label's column, and its row counted from that of step 0
        *((column, step) for step in steps[:history] for column in ys.values()),
        *((column, step - delay) for step in steps for column in us.values()),
        *((column, 0) for column in fixed.values()),
        *((column, step) for step in steps[history:] for column in ys.values()),
    ]
    cells = np.empty((len(sources), len(codes)))
    for first in range(0, len(codes), _BLOCK):
        part = slice(first, first + _BLOCK)
        at = starts[codes[part]] + positions[part]
        for target, (column, step) in zip(cells, sources):
            target[part] = values[column][ordered[at + step]]
    del values
    wide = pd.DataFrame(
        cells.T,
        index=pd.MultiIndex(
            [list(runs), range(lead, max(span.stop for span in spans), stride)],
            [codes, (positions - lead) // min(stride, len(ordered))],
            names=["run", "position"],
            verify_integrity=False,
        ),
        columns=[
            *step_labels(list(ys), steps[:history]),
            *step_labels(list(us), steps),
            *fixed,
            *step_labels(list(ys), steps[history:]),
        ],
        copy=False,
    )
    wide.attrs = {"controls": list(us), "static": list(fixed)}
    return wide


def _named(columns: Columns, what: str) -> dict[str, str]:
    names = checked_labels(columns, what)
    return dict(columns) if isinstance(columns, Mapping) else dict(zip(names, names))


def _runs(table: Table, run: str | None) -> Runs:
    """Each run's rows, in the table's order. Runs are sorted, with 'r2' before 'r10'."""
    if not run:
        return {0: np.arange(len(table.index), dtype=np.int32)}
    codes, keys = table.runs(run)
    rows = np.argsort(codes, kind="stable").astype(np.int32)
    groups = dict(zip(keys, np.split(rows, np.cumsum(np.bincount(codes))[:-1])))
    return {key: groups[key] for key in sorted(groups, key=_natural)}


def _check_unbroken(table: Table, runs: Runs) -> None:
    """Without times, nothing tells an empty row from a sample that is missing."""
    holes = np.sort(table.attrs.get("empty_rows", ()))
    for rows in runs.values() if len(holes) and table.index.name == "row" else ():
        ends = table.index[rows[[0, -1]]]
        for hole in holes[(ends.min() < holes) & (holes < ends.max())][:1]:
            raise ValueError(
                f"{table.name}, row {hole}: an empty row inside the log may be a missing sample. "
                "Name the column of times, fill the row, or make separate runs of the two parts. "
                "If no sample is missing, delete it."
            )


def _put_in_order(table: Table, runs: Runs, run: str | None, order: str, is_log: bool) -> None:
    """Sort each run's rows, and check that they are evenly spaced."""
    times, kind = table.times(order)
    moved = {}  # the first row that is out of order, in each run that is neither way round
    for key, rows in runs.items():
        if kind == "clock":
            times[rows] = unwrapped(times[rows])
        own = times[rows]
        if (falls := own[1:] < own[:-1]).any():
            runs[key] = rows[np.argsort(own, kind="stable")]
            if not falls.all():
                moved[key] = rows[falls.argmax() + 1]
    del own
    gaps = np.concatenate([np.diff(times[rows]) for rows in runs.values()])

    def ends(at: int) -> list[int]:
        return [np.concatenate([r[s] for r in runs.values()])[at] for s in np.s_[:-1, 1:]]

    for before, after in map(ends, np.flatnonzero(gaps == 0)[:1]):
        twice = f"run {table.keys(run)[after]!r} has" if run else "the log has"
        raise table.fault(
            after,
            order,
            f"{twice} {table.column(order).iloc[after]} twice, here and in row "
            f"{table.index[before]}. Remove a duplicate, or give each run its own name.",
        )
    usual = np.quantile(gaps, 0.5, method="lower") if len(gaps) else 0.0
    for at in np.flatnonzero((gaps > usual + _JITTER * usual) | (gaps < usual - _JITTER * usual))[
        :1
    ]:
        before, after = ends(at)
        raise table.fault(
            after,
            order,
            f"the step from row {table.index[before]} is {gaps[at]:g}, but the usual "
            f"step is {usual:g}. Add the missing rows, resample to even steps, or make separate "
            "runs of the two parts.",
        )
    for key, place in moved.items() if kind == "clock" else ():
        turns = (np.ptp(times[runs[key]]) + usual) / (DAY / 2)
        if round(turns) and abs(turns - round(turns)) * DAY / 2 <= _JITTER * usual:
            raise table.fault(
                place,
                order,
                "the times go once round the clock and are out of order, so the first is not "
                "known. Add the dates, or write elapsed times.",
            )
    if moved and is_log and kind != "date":
        text = (
            "the time goes back, so the rows were sorted. If it wraps round, count it on instead."
        )
        warnings.warn(str(table.fault(min(moved.values()), order, text)), stacklevel=4)


def _natural(key: Any) -> Any:
    if not isinstance(key, str):
        return key
    return [int(part) if i % 2 else part for i, part in enumerate(re.split(r"(\d+)", key))], key


def _common_length(table: Table, runs: Runs, run: str) -> int:
    lengths = Counter(map(len, runs.values()))
    usual = max(lengths, key=lambda length: (lengths[length], length))
    for key, rows in runs.items():
        if len(rows) != usual:
            raise table.fault(
                rows[0],
                run,
                f"run {key!r} has {len(rows)} rows, but others have {usual}. Complete or remove "
                "it, or give a horizon to cut runs of any length into windows.",
            )
    return usual


def _check_constant(table: Table, runs: Runs, column: str) -> None:
    values = table.numbers(column)
    for key, rows in runs.items():
        for place in rows[values[rows] != values[rows[0]]][:1]:
            raise table.fault(
                place, column, f"a static column changes within run {key!r}. Make it a control."
            )
