"""The tables that training is judged on, each with rows to fit and rows to test."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache, partial
from importlib.resources import files
from types import ModuleType
from typing import Any, NamedTuple

import pandas as pd
from sklearn.metrics import r2_score

from benchmarks import williams_otto
from benchmarks.harness import Row, reference
from idaes_tnn import TransformerTrainer
from idaes_tnn.common.labels import Bounds
from idaes_tnn.physics import batch
from idaes_tnn.surrogates import train_cstr, train_reactor
from idaes_tnn.tables import from_log, labels_of, read_table

METHANOL = "CH3OH[8]"


class Data(NamedTuple):
    training: pd.DataFrame
    test: pd.DataFrame
    inputs: list[str]
    outputs: list[str]
    bounds: Bounds | None = None
    product: str | None = None  # the output that an objective would be about
    is_log: bool = False  # The rows are windows of a history and a horizon.

    def trainer(self, **options: Any) -> TransformerTrainer:
        labels = self.inputs, self.outputs
        return TransformerTrainer(
            *labels, self.training, input_bounds=self.bounds, progress=False, **options
        )

    def accuracy(self, found: pd.DataFrame) -> Row:
        """How well ``found`` matches the test rows."""
        scores = r2_score(self.test[self.outputs], found[self.outputs], multioutput="raw_values")
        row: Row = {"least R²": f"{scores.min():.5f}"}
        if self.product:
            errors = found[self.product] / self.test[self.product] - 1
            row["product (% RMS)"] = 100 * errors.pow(2).mean() ** 0.5
        return row


@cache
def simulated(process: ModuleType) -> Data:
    """Runs of a module that has ``simulate``, ``INPUTS``, ``OUTPUTS`` and ``BOUNDS``."""
    tables = process.simulate(4096, seed=0), process.simulate(512, seed=1)
    product = METHANOL if process is train_reactor else process.PRODUCT
    return Data(*tables, process.INPUTS, process.OUTPUTS, process.BOUNDS, product)


def _windows(training: pd.DataFrame, test: pd.DataFrame) -> Data:
    return Data(training, test, *labels_of(training), is_log=True)


def _cut(log: pd.DataFrame, rows: int, **layout: Any) -> Data:
    """The log is cut before any window is made, so no sample is on both sides."""
    return _windows(from_log(log.iloc[:rows], **layout), from_log(log.iloc[rows:], **layout))


def debutanizer() -> Data:
    """Fortuna's measured column: the butane in the bottoms, from seven readings."""
    readings = [f"u{k}" for k in range(1, 8)]
    path = reference("debutanizer") / "data.txt"
    log = pd.read_csv(path, sep=r"\s+", skiprows=2, names=[*readings, "y"], dtype=float)
    return _cut(log, 1600, channels=["y"], controls=readings, history=4, horizon=10)


def tclab() -> Data:
    """APMonitor's temperature control lab: two temperatures a second apart, and two heaters."""
    log = read_table(reference("tclab") / "data.txt")
    return _cut(
        log,
        len(log) * 4 // 5,
        channels={f"T{k}": f"Temperature {k} (degC)" for k in (1, 2)},
        controls={f"Q{k}": f"Heater {k} (%)" for k in (1, 2)},
        history=5,
        horizon=20,
        delay=1,  # A row's heater setting is made after its reading, and first moves the next row.
    )


def tank() -> Data:
    return _windows(train_cstr.windows(8000, seed=0), train_cstr.windows(2000, seed=1))


def reformer() -> Data:
    """IDAES's autothermal reformer, whose labels have no steps."""
    table = pd.read_csv(str(files("idaes") / "core/surrogate/plotting/tests/reformer-data.csv"))
    test = table.sample(frac=0.2, random_state=0)
    return Data(table.drop(test.index), test, list(table.columns[:2]), list(table.columns[2:]))


DATA: dict[str, Callable[[], Data]] = {
    "debutanizer": debutanizer,
    "tclab": tclab,
    "stirred tank": tank,
    "methanol reactor": partial(simulated, train_reactor),
    "batch reactor": partial(simulated, batch),
    "Williams-Otto": partial(simulated, williams_otto),
    "reformer": reformer,
}
