"""Executors that fail, checkpoints and full memory: no box is lost, and bounds stay valid."""

import dataclasses
import multiprocessing
import os
import signal
import threading
from concurrent.futures import Executor, Future, ProcessPoolExecutor

import numpy as np
import pyomo.environ as pyo
import pytest
from searches import GRID, assert_certified, ending, network, single, solve

from idaes_tnn.graph import evaluate
from idaes_tnn.search import nodes
from idaes_tnn.search.tree import Search


class Flaky(Executor):
    """Loses or fails two tasks in three, and later breaks."""

    calls = 0

    def submit(self, function, *arguments):
        self.calls += 1
        if self.calls > 6:
            raise RuntimeError("broken")
        future = Future()
        if self.calls % 3 == 1:
            future.cancel()
        elif self.calls % 3 == 2:
            future.set_exception(OSError("lost"))
        else:
            future.set_result(function(*arguments))
        return future


def test_an_executor_that_fails_loses_no_box(caplog):
    graph, executor = network(pitch=2.0), Flaky()
    assert_certified(single(graph)[0], evaluate(graph, GRID)[:, 0], executor=executor)
    assert executor.calls == 7 and "executor failed" in caplog.text


def test_a_pool_of_processes(caplog):
    graph = network()
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        assert_certified(single(graph)[0], evaluate(graph, GRID)[:, 0], executor=pool)
    assert "executor failed" not in caplog.text


def test_a_dask_cluster_with_a_worker_killed_mid_solve(caplog):
    distributed = pytest.importorskip("distributed", reason="needs the dask extra")
    graph, killed = network(pitch=2.0), []
    settings = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with distributed.LocalCluster(2, **settings) as cluster, distributed.Client(cluster) as client:
        pool = client.get_executor(pure=False)

        class Killing(Executor):
            calls = 0

            def submit(self, *task):
                self.calls += 1
                if self.calls != 4:
                    return pool.submit(*task)
                # The task goes to the worker that is about to die, and cannot have finished.
                address, process = next(iter(client.run(os.getpid).items()))
                os.kill(process, signal.SIGSTOP)
                doomed = client.get_executor(
                    pure=False, workers=[address], allow_other_workers=True
                )
                future = doomed.submit(*task)
                threading.Timer(0.5, os.kill, [process, signal.SIGKILL]).start()
                killed.append(future)
                return future

        assert_certified(
            single(graph)[0], evaluate(graph, GRID)[:, 0], executor=Killing(), threads=2
        )
        assert len(killed) == 1 and killed[0].result()
    assert "executor failed" not in caplog.text


@pytest.fixture
def interrupt_every(monkeypatch):
    """Press Ctrl-C at every so many nodes."""

    def arrange(count):
        process = Search._process

        def pressing(search, node):
            if search.nodes % count == count - 1:
                signal.raise_signal(signal.SIGINT)
            process(search, node)

        monkeypatch.setattr(Search, "_process", pressing)

    return arrange


def test_a_solve_goes_on_from_its_checkpoint(tmp_path, interrupt_every):
    graph, path = network(pitch=4.0), tmp_path / "search.npz"
    least, stages = evaluate(graph, GRID)[:, 0].min(), []
    interrupt_every(8)
    while not stages or ending(stages[-1]) == "userInterrupt":
        stages.append(solve(single(graph)[0], checkpoint=path))
        assert stages[-1].problem.lower_bound <= least and len(stages) < 200
    bounds = [stage.problem.lower_bound for stage in stages]
    assert len(stages) > 2 and ending(stages[-1]) == "optimal" and bounds == sorted(bounds)
    assert stages[-1].problem.upper_bound <= least + 1e-4 * abs(least)
    again = assert_certified(single(graph)[0], least, checkpoint=path)
    assert again.solver.nodes == stages[-1].solver.nodes
    closer = solve(single(graph)[0], checkpoint=path, rel_gap=1e-6)
    assert ending(closer) in ("optimal", "userInterrupt") and closer.problem.lower_bound <= least
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler


@pytest.mark.parametrize("change", ["weights", "bound", "sense", "truncated", "foreign"])
def test_another_problems_checkpoint_is_refused_and_kept(tmp_path, change, interrupt_every):
    path = tmp_path / "search.npz"
    interrupt_every(3)
    solve(single(network())[0], checkpoint=path)
    m, a, *_ = single(network(size=1.0 + 1e-12 * (change == "weights")))
    if change == "bound":
        a.setub(0.5)
    m.goal.sense = pyo.maximize if change == "sense" else pyo.minimize
    contents = {"truncated": path.read_bytes()[:-40], "foreign": b"notes"}.get(change)
    path.write_bytes(before := contents or path.read_bytes())
    with pytest.raises(ValueError, match="not a whole" if contents else "another problem"):
        solve(m, checkpoint=path)
    assert path.read_bytes() == before


def test_a_full_queue_stops_growing(monkeypatch):
    """Visit a whole binary tree, whose bounds make best-first search breadth-first."""
    root = nodes.Subproblem(np.zeros(1), np.ones(1), 0.0, [], np.empty((0, 1)))
    monkeypatch.setattr(nodes, "MEMORY", 20 * root.size)
    queue, depth, visited = nodes.OpenNodes(), 12, 0
    queue.push(root)
    while queue:
        assert len(queue) <= 20 + depth and queue.least == min(node.bound for node in queue)
        node, visited = queue.pop(), visited + 1
        for _ in range(2 * (node.bound < depth)):
            queue.push(dataclasses.replace(node, bound=node.bound + 1))
    assert visited == 2 ** (depth + 1) - 1


def test_a_certificate_holds_with_the_queue_full(monkeypatch):
    monkeypatch.setattr(nodes, "MEMORY", 20_000)
    graph = network(pitch=4.0)
    assert_certified(single(graph)[0], evaluate(graph, GRID)[:, 0])
