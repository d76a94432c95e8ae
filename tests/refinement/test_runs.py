"""The record of the true model's runs, and the design of those around a point."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest

from idaes_tnn.refinement import design
from idaes_tnn.refinement.runs import Runs

POINTS = np.arange(6.0)[:, None] / 3


def runs(simulate, **changes):
    settings = {"budget": 100, "executor": None, "batch_size": 6, "path": None} | changes
    return Runs(simulate, ["x"], ["y"], **settings)


def doubled(inputs):
    return pd.DataFrame({"y": 2 * inputs["x"]})


def test_rows_are_matched_by_index_and_bad_ones_are_recorded(tmp_path):
    def simulate(inputs):
        found = doubled(inputs).astype(object)
        found.loc[[1, 2, 3], "y"] = [np.nan, np.inf, "diverged"]
        return found.drop(4)[::-1]

    (record := runs(simulate, path=tmp_path / "runs.csv")).run(POINTS)
    assert record.table.to_numpy().tolist() == [[0, 0], [5 / 3, 10 / 3]]
    assert ["no row" in why for why in record.failures.failure] == [False, False, False, True]
    again = runs(simulate, path=tmp_path / "runs.csv")
    pd.testing.assert_frame_equal(again.table, record.table, check_exact=True)
    pd.testing.assert_frame_equal(again.failures, record.failures, check_exact=True)


@pytest.mark.parametrize(("budget", "kept"), [(100, 5), (9, 2), (2, 0)])
def test_a_batch_that_raises_keeps_its_good_rows_within_the_budget(budget, kept):
    given = []

    def simulate(inputs):
        given.extend(inputs["x"])
        assert 1 / 3 not in inputs["x"].tolist()
        return doubled(inputs)

    (record := runs(simulate, budget=budget)).run(POINTS)
    assert len(record.table) == kept
    assert record.spent == len(given) <= budget


def test_runs_that_an_executor_has_begun_survive_an_interrupt():
    begun, stopped = threading.Event(), threading.Event()

    def simulate(inputs):
        if inputs.index[0]:
            begun.set()
        assert (stopped if inputs.index[0] else begun).wait(30)
        return doubled(inputs)

    def interrupt(count):
        if not stopped.is_set():
            stopped.set()
            raise KeyboardInterrupt

    with ThreadPoolExecutor(2) as executor, pytest.raises(KeyboardInterrupt):
        record = runs(simulate, executor=executor, batch_size=1)
        record.on_run = interrupt
        record.run(POINTS)
    assert len(record.table) == record.spent >= 2


@pytest.mark.parametrize(
    ("simulate", "message"),
    [
        (lambda inputs: inputs.to_numpy(), "must return a DataFrame"),
        (lambda inputs: inputs, "one column for each output"),
        (lambda inputs: doubled(inputs).set_axis(list("abcdef")), "under the index"),
    ],
)
def test_an_answer_of_the_wrong_form_is_refused(simulate, message):
    with pytest.raises((TypeError, ValueError), match=message):
        runs(simulate).run(POINTS)


def test_another_file_is_not_overwritten(tmp_path):
    (path := tmp_path / "data.csv").write_text("x,y\n1,2\n")
    with pytest.raises(ValueError, match="does not hold runs"):
        runs(doubled, path=path)
    assert path.read_text() == "x,y\n1,2\n"


def test_steps_keep_to_the_bounds_avoid_failures_and_are_shared():
    site = design.Site(np.array([0, 0.5, 0.3]), np.array([0, 0, 0.3]), np.array([1, 1, 0.3]))
    width, known, failed = np.ones(3), site.point[None], np.array([[0, 0.6, 0.3]])
    steps = design.around([site, site], width, 0.1, known, failed, np.random.default_rng(0))
    np.testing.assert_allclose(steps, [[0.1, 0.5, 0.3], [0, 0.4, 0.3]])
    assert design.is_measured([site], width, 0.1, steps)
    assert not design.is_measured([site], width, 0.1, steps[:1])
