"""Long tables and plant logs, cut into rows of ``channel[step]`` columns."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd

from idaes_tnn.labels import checked_labels, listing, split_label, step_labels
from idaes_tnn.tables.reading import Source, Table

Columns = Sequence[str] | Mapping[str, str]
Runs = dict[Any, np.ndarray]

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
    return _cut(table, run, position, channels, controls, static, history, horizon, stride, delay)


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
    return _cut(table, run, time, channels, controls, (), history, horizon, stride, delay)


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


def _cut(
    source: Source,
    run: str | None,
    order: str | None,
    channels: Columns,
    controls: Columns,
    static: Columns,
    history: int,
    horizon: int | None,
    stride: int,
    delay: int,
) -> pd.DataFrame:
    counts = {"history": history, "horizon": horizon, "stride": stride, "delay": delay}
    for what, count in counts.items():
        least = int(what != "delay")
        whole = isinstance(count, Integral) and count >= least
        if not whole and (what, count) != ("horizon", None):
            raise ValueError(f"{what} must be a whole number, {least} or more, not {count!r}.")
    ys, us, fixed = map(_named, (channels, controls, static), ("channels", "controls", "static"))
    if not ys:
        raise ValueError("channels is empty: name at least one column to forecast.")
    checked_labels([*ys, *us, *fixed], "The names of channels, controls and static columns")
    used = [*ys.values(), *us.values(), *fixed.values()]
    table = Table(source, [*filter(None, (run, order)), *used])
    values = np.column_stack([table.numbers(column) for column in used])
    runs = _runs(table, run, order)
    for column in fixed.values():
        _check_constant(table, runs, column)
    lead = history - 1 + (delay if us else 0)  # Samples that a window needs before step 0.
    if horizon is None:
        horizon = max(_common_length(table, runs, str(run)) - lead - 1, 1)
    steps = np.arange(1 - history, horizon + 1)
    index, windows, moves = [], [], []
    for key, rows in runs.items():
        if len(rows) <= lead + horizon:
            where = f", row {table.frame.index[rows[0]]}: run {key!r}" if run else ""
            raise ValueError(
                f"{table.name}{where} has {len(rows)} rows, but one window needs "
                f"{lead + horizon + 1}. Shorten the history or the horizon, or give more rows."
            )
        origins = np.arange(lead, len(rows) - horizon, stride)
        index += [(key, origin) for origin in origins.tolist()]
        windows.append(rows[origins[:, None] + steps])
        moves.append(rows[origins[:, None] + steps - (delay if us else 0)])
    at, moved = np.vstack(windows), np.vstack(moves)
    y, u, s = np.split(values, [len(ys), len(ys) + len(us)], axis=1)
    blocks = y[at[:, :history]], u[moved], s[at[:, 0]], y[at[:, history:]]
    wide = pd.DataFrame(
        np.hstack([block.reshape(len(at), -1) for block in blocks]),
        index=pd.MultiIndex.from_tuples(index, names=["run", "position"]),
        columns=[
            *step_labels(list(ys), steps[:history]),
            *step_labels(list(us), steps),
            *fixed,
            *step_labels(list(ys), steps[history:]),
        ],
    )
    wide.attrs = {"controls": list(us), "static": list(fixed)}
    return wide


def _named(columns: Columns, what: str) -> dict[str, str]:
    names = checked_labels(columns, what)
    return dict(columns) if isinstance(columns, Mapping) else dict(zip(names, names))


def _runs(table: Table, run: str | None, order: str | None) -> Runs:
    """Each run's rows, evenly spaced and in order. Runs are sorted, with 'r2' before 'r10'."""
    groups: dict[Any, list[int]] = {}
    for place, key in enumerate(table.keys(run) if run else [0] * len(table.frame)):
        groups.setdefault(key, []).append(place)
    runs = {key: np.array(groups[key]) for key in sorted(groups, key=_natural)}
    if order is None:
        return runs
    times = table.times(order)
    runs = {key: rows[np.argsort(times[rows], kind="stable")] for key, rows in runs.items()}
    before = np.concatenate([rows[:-1] for rows in runs.values()])
    after = np.concatenate([rows[1:] for rows in runs.values()])
    gaps = times[after] - times[before]
    for at in np.flatnonzero(gaps == 0)[:1]:
        twice = f"run {table.keys(run)[after[at]]!r} has" if run else "the log has"
        raise table.fault(
            after[at],
            order,
            f"{twice} {table.column(order).iloc[after[at]]} twice, here and in row "
            f"{table.frame.index[before[at]]}. Remove a duplicate, or give each run its own name.",
        )
    usual = np.sort(gaps)[(len(gaps) - 1) // 2] if len(gaps) else 0.0
    for at in np.flatnonzero(abs(gaps - usual) > _JITTER * usual)[:1]:
        raise table.fault(
            after[at],
            order,
            f"the step from row {table.frame.index[before[at]]} is {gaps[at]:g}, but the usual "
            f"step is {usual:g}. Add the missing rows, resample to even steps, or make separate "
            "runs of the two parts.",
        )
    return runs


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
