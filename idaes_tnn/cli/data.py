"""From the flags that describe a data file to a wide table and its labels."""

from __future__ import annotations

import re
from argparse import Namespace
from collections.abc import Hashable, Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import pandas as pd

from idaes_tnn.common.labels import checked_labels, split_label
from idaes_tnn.tables import labels_of
from idaes_tnn.tables.reading import Table
from idaes_tnn.tables.spelling import as_label, matches
from idaes_tnn.tables.windows import cut

Labelled = tuple[pd.DataFrame, list[str], list[str]]
WEIGHT = "\0weight"  # The wide table's column for --weights. No header can have this name.


class Unfinished(NamedTuple):
    """A run that lacks an output. ``cell`` is the text in the first such column."""

    file: str
    row: int
    column: str
    cell: str

    def __str__(self) -> str:
        what = f"is {self.cell!r}" if self.cell else "is blank"
        return f"{self.file}, row {self.row}, where {self.column!r} {what}."


Gaps = list[Unfinished] | None  # If a list, a wide table's unfinished runs go there.


def is_stepped(options: Namespace) -> bool:
    """Whether the file is long or a log. Raises ``ValueError`` if a flag would have no effect."""
    stepped = bool(options.position or options.time or options.log)
    if options.position and not options.run:
        raise ValueError("A long table needs --run with --position. For one log, use --time.")
    if options.static and not options.position:
        raise ValueError("--static is for a long table, with --run and --position.")
    if stepped and (options.inputs or options.outputs):
        raise ValueError("--inputs and --outputs are for a wide table. Use --channels instead.")
    for flag in () if stepped else ("channels", "history", "horizon", "stride", "delay"):
        if getattr(options, flag):
            raise ValueError(
                f"--{flag} needs --run and --position for a long table, or --time or --log for a "
                "log. A wide table takes --inputs and --outputs."
            )
    return stepped


def open_table(options: Namespace, wanted: Sequence[str] = ()) -> Table:
    wanted = [*wanted, *filter(None, [options.weights])]
    settings = {flag: getattr(options, flag) for flag in ("sheet", "decimal", "encoding")}
    return Table(options.data, wanted, names=options.names or None, **settings)


def for_training(options: Namespace, gaps: Gaps = None) -> Labelled:
    """The wide table, with its input and output labels."""
    if is_stepped(options):
        if not options.channels:
            raise ValueError("Name the columns to forecast with --channels.")
        if not (options.position or options.horizon):
            raise ValueError("A log needs --horizon, the number of steps to forecast.")
        names = {role: renamed(options, role) for role in ("channels", "controls", "static")}
        wide = _windows(options, names, options.history or 1, options.horizon)
        return wide, *labels_of(wide)
    table = open_table(options, [*options.inputs, *options.outputs])
    stepped = _stepped_labels(table)
    if options.weights:
        stepped = [label for label in stepped if not matches(options.weights, [label])]
    for name in options.controls:
        if name not in (split_label(label)[0] for label in stepped):
            raise ValueError(f"{table.name} has no column such as '{name}[1]' for --controls.")
    if options.inputs and options.outputs:
        inputs = _chosen(table, stepped, options.inputs, options.outputs, future=False)
        outputs = _chosen(table, stepped, options.outputs, options.inputs, future=True)
    elif stepped:
        inputs, outputs = labels_of(pd.DataFrame(columns=stepped), options.controls)
        inputs = _chosen(table, inputs, options.inputs, (), future=False) or inputs
        outputs = _chosen(table, outputs, options.outputs, (), future=True) or outputs
    else:
        raise ValueError(
            f"No column of {table.name} has a step, as 'T[0]' does. Give --inputs and --outputs, "
            "or --channels for a long table or a log. 'idaes-tnn info' lists the columns."
        )
    labels = checked_labels(inputs + outputs, "The inputs and outputs")
    return _wide(_finished(table, outputs, gaps), labels, options), inputs, outputs


def like(options: Namespace, inputs: list[str], outputs: list[str], gaps: Gaps) -> Labelled:
    """As ``for_training``, with an earlier surrogate's labels where the flags name none."""
    named = {"inputs": options.inputs or inputs, "outputs": options.outputs or outputs}
    return for_training(Namespace(**vars(options) | named), gaps)


def results(
    options: Namespace, name: str, inputs: list[str], outputs: list[str], gaps: Gaps
) -> pd.DataFrame:
    """As ``for_surrogate``, for one of several files that need not have one layout.

    One that has a column for every label, as ``suggest`` writes, is wide whatever the flags say.
    """
    own, labels = Namespace(**vars(options) | {"data": name}), inputs + outputs
    flags = options.sheet, options.decimal, options.encoding, options.names, options.run
    if options.more and (is_stepped(options) or options.weights or any(flags)):
        for table in _readings(own, labels):
            if all(map(table.has, labels)):
                for flag in ("run", "weights"):
                    if not table.has(getattr(own, flag) or ""):
                        setattr(own, flag, None)
                return _wide(_finished(table, outputs, gaps), labels, own)
    return for_surrogate(own, inputs, outputs, gaps)


def _readings(options: Namespace, labels: list[str]) -> Iterator[Table]:
    """The file with the flags that describe it, and with none: they may be meant for another."""
    readers = [lambda: open_table(options, labels), lambda: Table(options.data, labels)]
    # Names would take the place of any header, so the file's own comes first.
    for reader in readers[::-1] if options.names else readers:
        with suppress(ValueError):
            yield reader()


def for_surrogate(
    options: Namespace, inputs: list[str], outputs: list[str], gaps: Gaps = None
) -> pd.DataFrame:
    """The wide table of a surrogate's labels, which set the channels, history and horizon."""
    labels = inputs + outputs
    if not is_stepped(options):
        table = open_table(options, labels)
        for label in labels:
            if not table.has(label) and table.has(split_label(label)[0]):
                raise ValueError(
                    f"{table.name} has no column {label!r}. For a long table, give --run and "
                    "--position; for a log, --time or --log."
                )
        return _wide(_finished(table, outputs, gaps), labels, options)
    parts = [split_label(label) for label in labels]
    steps = [step for _, step in parts if step is not None]
    if max(steps, default=0) < 1:
        raise ValueError("The surrogate forecasts no steps, so it needs a wide table.")
    moved = {name for name, step in parts[: len(inputs)] if step is not None and step > 0}
    names: dict[str, dict[str, str]] = {"channels": {}, "controls": {}, "static": {}}
    given = {name: column for role in names for name, column in renamed(options, role).items()}
    if unknown := sorted(set(given) - {name for name, _ in parts}):
        raise ValueError(f"The surrogate has no channel or control called {unknown[0]!r}.")
    for name, step in parts:
        role = "static" if step is None else "controls" if name in moved else "channels"
        names[role][name] = given.get(name, name)
    if names["static"] and not options.position:
        raise ValueError("The surrogate has labels with no step, so it needs a wide or long table.")
    window = {"history": max(1 - min(steps), 1), "horizon": max(steps)}
    for flag, own in window.items():
        if getattr(options, flag) not in (None, own):
            raise ValueError(f"The surrogate's {flag} is {own}. Leave out --{flag}.")
    return _windows(options, names, **window)[labels + [WEIGHT] * bool(options.weights)]


def _stepped_labels(table: Table) -> list[str]:
    """The headers with a step. Spellings that differ in case and share no step are one channel."""
    parts = [split_label(as_label(header)) for header in table.headers]
    parts = [(name, step) for name, step in parts if step is not None]
    labels = []
    for name, step in parts:
        alike = [part for part in parts if part[0].casefold() == name.casefold()]
        one_channel = len({k for _, k in alike}) == len(alike)
        labels.append(f"{alike[0][0] if one_channel else name}[{step}]")
    return labels


def renamed(options: Namespace, role: str) -> dict[str, str]:
    """The column of each name that a flag such as ``--channels`` gives."""
    pairs = [[part.strip() for part in word.split("=", 1)] for word in getattr(options, role)]
    checked_labels([pair[0] for pair in pairs], f"--{role}")
    return {pair[0]: pair[-1] for pair in pairs}


def _windows(
    options: Namespace, names: dict[str, dict[str, str]], history: int, horizon: int | None
) -> pd.DataFrame:
    weights = {WEIGHT: options.weights} if options.weights else {}
    wide = cut(
        open_table(options, [column for group in names.values() for column in group.values()]),
        run=options.run,
        order=options.position or options.time,
        channels=names["channels"] | weights,
        controls=names["controls"],
        static=names["static"] if options.position else None,
        history=history,
        horizon=horizon,
        stride=options.stride or 1,
        delay=options.delay or 0,
    )
    if not weights:
        return wide
    # The least, so that a sample of weight 0 takes out every window that holds it.
    steps = [label for label in wide.columns if split_label(label)[0] == WEIGHT]
    return wide.drop(columns=steps).assign(**{WEIGHT: wide[steps].min(axis=1)})


def _chosen(
    table: Table, stepped: list[str], names: Sequence[str], others: Sequence[str], future: bool
) -> list[str]:
    """Labels for ``names``. A channel stands for its steps, split at 0 if ``others`` has it too."""
    labels = []
    for name in names:
        if table.has(name):
            labels.append(name)
            continue
        found = [stepped[i] for i in matches(name, [split_label(label)[0] for label in stepped])]
        own = [label for label in found if label not in others]
        if name in others:
            own = [label for label in own if ((split_label(label)[1] or 0) > 0) == future]
        labels += own or [name]  # An unknown name is reported when its column is read.
    return labels


def _finished(table: Table, outputs: list[str], gaps: Gaps) -> Table:
    """Less the rows in which an output is blank or a word such as "failed", if ``gaps`` takes them.

    A cell that starts with a digit, such as 47O, is more likely a slip, and stays to be refused.
    """
    if gaps is None:
        return table
    found: dict[int, Unfinished] = {}
    for label in outputs:
        column = table.column(label)
        numbers = pd.to_numeric(column, errors="coerce").to_numpy(dtype=float)
        for place in np.flatnonzero(~np.isfinite(numbers)).tolist():
            cell = "" if pd.isna(column.iloc[place]) else str(column.iloc[place])
            if not re.match(r"[-+−(.,]*\d", cell):
                found.setdefault(
                    place, Unfinished(table.name, int(table.index[place]), label, cell)
                )
    if len(found) == len(table.index):
        raise ValueError(f"No run has all its outputs, starting with {found[0]} Fill them in.")
    gaps += [found[place] for place in sorted(found)]
    return Table(table.frame.drop(table.index[list(found)])) if found else table


def _wide(table: Table, labels: list[str], options: Namespace) -> pd.DataFrame:
    """The labels' columns, in an order that does not depend on that of the file's rows."""
    wide = table.select(labels)
    if options.weights:
        wide[WEIGHT] = table.numbers(options.weights)
    if run := options.run:
        seen: dict[Hashable, int] = {}
        for place, key in enumerate(table.keys(run)):
            if seen.setdefault(key, place) != place:
                earlier = wide.index[seen[key]]
                raise table.fault(
                    place, run, f"run {key!r} is also in row {earlier}. Remove or rename one."
                )
    if list(table.headers[:2]) == ["run", "position"]:  # as DataFrame.to_csv saves windows
        wide.index = pd.MultiIndex.from_arrays([table.keys("run"), table.numbers("position")])
    return wide.iloc[np.lexsort(wide.to_numpy().T[::-1])]
