"""The memory and time that reading a plant log of a million rows takes.

The peer is plain ``pandas.read_csv``, which checks nothing and leaves the time stamps as text.
"""

from __future__ import annotations

import multiprocessing
import re
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.harness import Row, Settings, Unavailable
from idaes_tnn.tables import from_log, from_long, read_table

ROWS = 1_000_000
TAGS = ["T", "P", "F", "L", "Q", "V"]
READERS: dict[str, Callable[[Path], pd.DataFrame]] = {
    "pandas.read_csv": pd.read_csv,
    "read_table": read_table,
    "read_table, two columns": lambda path: read_table(path, TAGS[:2]),
    "from_log, 1 + 1 steps of one channel": lambda path: from_log(
        path, time="Time", channels=TAGS[:1], history=1, horizon=1
    ),
    "from_log, 4 + 4 steps of all": lambda path: from_log(
        path, time="Time", channels=TAGS[:4], controls=TAGS[4:], history=4, horizon=4
    ),
    "from_long, 100,000 runs of 10 rows": lambda path: from_long(
        path.with_name("runs.csv"), run="Run", position="Step", channels=TAGS[:2]
    ),
}
STATUS = Path("/proc/self/status")


def held(field: str) -> float:
    """This process's memory in MB. ``ru_maxrss`` would include that of its parent."""
    return int(re.findall(rf"{field}:\s*(\d+)", STATUS.read_text())[0]) * 1024 / 1e6


def measure(reader: str, path: Path) -> Row:
    baseline, started = held("VmRSS"), time.process_time()
    frame = READERS[reader](path)
    seconds, peak = time.process_time() - started, held("VmHWM") - baseline
    read = path.with_name("runs.csv") if reader.startswith("from_long") else path
    file, result = read.stat().st_size / 1e6, float(frame.memory_usage(deep=True).sum()) / 1e6
    sizes = {"file, MB": file, "result, MB": result, "peak, MB": peak}
    return {"reader": reader, **sizes, "ratio": peak / max(file, result), "CPU s": seconds}


def run(settings: Settings) -> Iterator[Row]:
    if not STATUS.exists():
        raise Unavailable("it reads the peak memory from Linux's /proc")
    values = np.random.default_rng(0).normal(300, 20, (ROWS, len(TAGS))).round(3)
    stamps = pd.date_range("2024-01-01", periods=ROWS, freq="10s", name="Time")
    with tempfile.TemporaryDirectory() as folder:
        pd.DataFrame(values, stamps, TAGS).to_csv(path := Path(folder) / "log.csv")
        runs = pd.MultiIndex.from_product(
            [[f"run{n}" for n in range(ROWS // 10)], range(10)], names=["Run", "Step"]
        )
        pd.DataFrame(values[:, :2], runs, TAGS[:2]).to_csv(path.with_name("runs.csv"))
        for reader in filter(settings.wants, READERS):
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
                yield fresh.submit(measure, reader, path).result()
