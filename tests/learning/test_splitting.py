"""No held-out window shares a sample with a training window."""

import numpy as np
import pandas as pd
import pytest

from idaes_tnn.learning.splitting import Windows
from idaes_tnn.tables import from_log, labels_of


def parts(runs, length, stride=1, shuffled=False, decimals=12):
    """The samples, as (run, time), in the training windows and in the held-out ones."""
    rng = np.random.default_rng(0)
    log = pd.DataFrame(rng.normal(size=(runs * length, 2)), columns=["y", "u"]).round(decimals)
    log["run"] = np.repeat(range(runs), length)
    options = {"history": 3, "horizon": 4, "stride": stride, "run": "run"}
    table = from_log(log, channels=["y"], controls=["u"], **options)
    inputs, outputs = labels_of(table)
    table = table.sample(frac=1, random_state=0) if shuffled else table
    index = pd.RangeIndex(len(table)) if shuffled else table.index
    found = Windows(table[inputs + outputs].to_numpy(), inputs + outputs, len(inputs), index).split(
        0.2, 0
    )
    return [{(run, t + k) for run, t in table.index[rows] for k in range(-2, 5)} for rows in found]


@pytest.mark.parametrize("shuffled", [False, True])
@pytest.mark.parametrize(("stride", "decimals"), [(1, 12), (3, 12), (6, 12), (1, 1)])
def test_the_end_of_one_log_is_held_out(stride, decimals, shuffled):
    training, held = parts(1, 400, stride, shuffled, decimals)
    assert max(training) < min(held)
    assert len(training) > 300 and len(held) > 70


@pytest.mark.parametrize("shuffled", [False, True])
def test_whole_runs_are_held_out(shuffled):
    training, held = ({run for run, _ in part} for part in parts(10, 30, shuffled=shuffled))
    assert len(held) == 2 and training == set(range(10)) - held


def test_repeated_rows_stay_on_one_side():
    table = np.tile(np.random.default_rng(0).random((30, 2)), (3, 1))
    training, held = Windows(table, ["x", "y"], 1).split(0.15, 0)
    assert not set(table[training, 0]) & set(table[held, 0])
    assert len(held) == 14 and len(training) == 75


def test_runs_that_start_alike_are_not_taken_for_windows():
    table = np.random.default_rng(0).random((100, 4))
    table[:, 0] = 1.0
    training, held = Windows(table, ["y[0]", "s", "y[1]", "y[2]"], 2).split(0.2, 0)
    assert (len(training), len(held)) == (80, 20)


def test_rows_keep_their_side_as_a_table_grows():
    table = np.random.default_rng(0).random((440, 2))
    before, after = (set(Windows(table[:n], ["x", "y"], 1).split(0.2, 0)[1]) for n in (400, 440))
    assert len(before & after) >= len(before) - 8
    assert len(before & set(Windows(table[:400], ["x", "y"], 1).split(0.2, 1)[1])) < 40


@pytest.mark.parametrize(("runs", "length", "is_log"), [(1, 400, True), (200, 9, False)])
def test_a_log_is_told_from_many_runs_and_its_folds_share_no_sample(runs, length, is_log):
    log = pd.DataFrame({"y": np.arange(runs * length), "run": np.repeat(range(runs), length)})
    table = from_log(log, channels=["y"], history=3, horizon=4, run="run").to_numpy()
    windows = Windows(table, [f"y[{k}]" for k in range(-2, 5)], 3)
    folds = windows.folds(3, 0)
    assert windows.is_log == is_log
    assert sorted(np.concatenate([held for _, held in folds])) == list(range(len(table)))
    assert not any(np.isin(table[kept], table[held]).any() for kept, held in folds)
