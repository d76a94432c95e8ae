"""A model is cloned, copied or sent to another process with any block in it."""

import copy
import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pyomo.environ as pyo
import pytest
from models import BOUNDS, FIRST, SECOND, surrogate_of, with_block

from idaes_tnn import check_solution
from idaes_tnn.domains import Box, ConvexHull
from idaes_tnn.modeling.equations.settings import PRESETS

RELU = lambda b, x: b.elementwise("relu", b.affine(x, FIRST, np.array([-1.0, -1.5, 1.0])))  # noqa: E731
SOFTMAX = lambda b, x: b.softmax(b.layer_norm(b.affine(x, FIRST), 0.1))  # noqa: E731
GELU = lambda b, x: b.elementwise("gelu", b.affine(x, FIRST))  # noqa: E731
DOMAINS = [None, "convex_hull", "ellipsoid", "clusters", Box(0.1, 5), ConvexHull(penalty=5)]
CASES = [
    *((RELU, {"relu": relu}) for relu in ("big_m", "partition", "complementarity", "relu_plus")),
    *((SOFTMAX, {"enhancements": preset}) for preset in PRESETS),
    (SOFTMAX, {"formulation": "full_space"}),
    (GELU, {"gelu": "tanh"}),
    *((SOFTMAX, {"domain": domain}) for domain in DOMAINS),
]
CHILD = """
import pickle, sys
models = pickle.load(sys.stdin.buffer)
import pyomo.environ as pyo
for m in models:
    pyo.assert_optimal_termination(pyo.SolverFactory("tnn_local").solve(m))
with open(sys.argv[1], "wb") as file:
    pickle.dump(models, file)
"""


def model(layer, options):
    surrogate = surrogate_of(lambda b, x: b.affine(layer(b, x), abs(SECOND[:1])), BOUNDS)
    rows = np.random.default_rng(0).uniform([0, 1], [1.5, 2.5], (20, 2))
    m = with_block(surrogate.fit_domains(pd.DataFrame(rows, columns=list(BOUNDS))), **options)
    m.s.inputs["a"].fix(0.8)
    m.s.inputs["b"].fix(1.6)
    m.cost = pyo.Objective(expr=m.s.outputs["y"])
    return m


def rows(m):
    return [(row.name, str(row.expr)) for row in m.component_data_objects(pyo.Constraint)]


@pytest.mark.parametrize(("layer", "options"), CASES)
def test_a_copy_has_the_same_rows_on_variables_of_its_own(layer, options):
    m = model(layer, options)
    before = [var.value for var in m.component_data_objects(pyo.Var)]
    for twin in (m.clone(), copy.deepcopy(m), pickle.loads(pickle.dumps(m))):
        assert rows(twin) == rows(m)
        if (equations := twin.s.component("equations")) is not None:
            equations.initialize()
            assert equations.is_whole() and check_solution(twin, 1e-3).ok
            equations.rebuild(use_fixed=True)
    assert [var.value for var in m.component_data_objects(pyo.Var)] == before


def test_another_process_solves_them_and_sends_them_back(tmp_path):
    models = [model(*case) for case in CASES]
    command = [sys.executable, "-c", CHILD, str(tmp_path / "solved")]
    subprocess.run(command, input=pickle.dumps(models), check=True)
    assert not any(check_solution(m, 1e-3).ok for m in models)
    assert all(check_solution(m, 1e-3).ok for m in pickle.loads((tmp_path / "solved").read_bytes()))
