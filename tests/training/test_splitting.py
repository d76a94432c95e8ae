"""No held-out window shares a sample with a training window."""

import numpy as np
import pandas as pd
import pytest

from idaes_tnn.tables import from_log, labels_of
from idaes_tnn.training.splitting import split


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
    found = split(table[inputs + outputs].to_numpy(), inputs + outputs, len(inputs), index, 0.2, 0)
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
    training, held = split(table, ["x", "y"], 1, pd.RangeIndex(90), 0.15, 0)
    assert not set(table[training, 0]) & set(table[held, 0])
    assert len(held) == 14 and len(training) == 75


def test_runs_that_start_alike_are_not_taken_for_windows():
    table = np.random.default_rng(0).random((100, 4))
    table[:, 0] = 1.0
    training, held = split(table, ["y[0]", "s", "y[1]", "y[2]"], 2, pd.RangeIndex(100), 0.2, 0)
    assert (len(training), len(held)) == (80, 20)
