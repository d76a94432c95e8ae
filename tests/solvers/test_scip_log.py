"""A log longer than a pipe's buffer does not hang tnn_scip."""

import subprocess
import sys

SCRIPT = """
import pyomo.environ as pyo
import idaes_tnn

m = pyo.ConcreteModel()
m.x = pyo.Var(range(25), domain=pyo.Binary, initialize=0)
m.odd = pyo.Constraint(expr=sum((2000 + 2 * k) * m.x[k] for k in m.x) == 24_289)
options = {"display/freq": 1, "limits/nodes": 2000, "presolving/maxrounds": 0}
options |= {"separating/maxroundsroot": 0, "separating/maxrounds": 0, "conflict/enable": False}
pyo.SolverFactory("tnn_scip").solve(m, tee=True, options=options, load_solutions=False)
"""


def test_a_long_log_is_drained():
    done = subprocess.run([sys.executable, "-c", SCRIPT], capture_output=True, timeout=300)
    assert done.returncode == 0 and len(done.stdout) > 2**17
