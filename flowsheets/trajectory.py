"""Fire a projectile as close as possible to three targets, and prove that no shot is closer.

This is the problem of Hallsworth (2024), equations 4.1 and 4.2: a transformer, in place of the
equations of motion, gives the third position from the first two. The height under gravity is
``v t - g t**2 / 2``; equation 4.1c misplaces the square.
"""

from __future__ import annotations

import argparse
import json
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pyomo.environ as pyo
from idaes.core.surrogate.surrogate_block import SurrogateBlock
from numpy.typing import ArrayLike

from idaes_tnn import TransformerSurrogate, check_solution
from idaes_tnn.flowsheets.plotting import new_figure, save
from idaes_tnn.graph import Array, evaluate
from idaes_tnn.physics.projectile import TIMES, flight
from idaes_tnn.surrogates import FOLDER

LIMIT = 3.0  # m, on each coordinate
TARGETS = ((0.0, 0.0), (0.04, 0.075), (0.085, 0.105))  # m; no flight passes through all three


def best_velocity(targets: ArrayLike) -> Array:
    """The optimum under the equations of motion, which is a linear least-squares fit."""
    return TIMES @ (np.asarray(targets) - flight([0.0, 0.0], TIMES)) / (TIMES @ TIMES)


def build(
    network: TransformerSurrogate, targets: ArrayLike = TARGETS, **options: object
) -> pyo.ConcreteModel:
    """The problem. The network reads two ``(x, y)``, and its last two outputs are the third.

    ``options`` go to ``build_model``.
    """
    goal = np.asarray(targets, dtype=float)
    if goal.shape != (3, 2) or not np.isfinite(goal).all():
        raise ValueError(f"The targets must be three finite (x, y), not {goal.tolist()}.")
    if network.n_inputs() != 4 or network.n_outputs() < 2:
        raise ValueError(f"The network must map two (x, y) to a third, and this is a {network}.")
    m = pyo.ConcreteModel()
    m.position = pyo.Var(range(3), range(2), initialize=0.0, bounds=(-LIMIT, LIMIT))
    m.target = pyo.Param(range(3), range(2), initialize=dict(np.ndenumerate(goal)))
    m.position[0, :].fix()
    positions = list(m.position.values())
    m.unused = pyo.Var(range(network.n_outputs() - 2), initialize=0.0)
    m.network = SurrogateBlock()
    outputs = [*m.unused.values(), *positions[4:]]
    m.network.build_model(network, input_vars=positions[:4], output_vars=outputs, **options)
    m.miss = pyo.Objective(expr=sum((m.position[k] - m.target[k]) ** 2 for k in m.position))
    return m


def _points(component: pyo.Var | pyo.Param) -> Array:
    return np.reshape([pyo.value(entry) for entry in component.values()], (3, 2))


def plot(m: pyo.ConcreteModel, path: Path) -> None:
    """Save the optimal shot beside that of the equations of motion, and the objective around it."""
    figure = new_figure(figsize=(11, 4.5))
    shot, surface = figure.subplots(1, 2)
    positions, targets = _points(m.position), _points(m.target)
    physics = flight(best_velocity(targets), np.linspace(0, TIMES[-1], 41))
    shot.plot(*physics.T, "o-", markevery=20, label="Equations of motion")
    shot.plot(*positions.T, "s--", label="Network")
    shot.plot(*targets.T, "kx", markersize=10, label="Targets")
    shot.set(xlabel="x (m)", ylabel="y (m)", title="The best shot")
    shot.legend()

    x, y = np.meshgrid(*np.linspace(positions[1] - 0.1, positions[1] + 0.1, 201).T)
    inputs = np.column_stack([np.zeros((x.size, 2)), x.ravel(), y.ravel()])
    third = evaluate(m.network.surrogate.graph, inputs)[:, -2:]
    miss = np.square(np.hstack([inputs, third]) - targets.ravel()).sum(axis=1).reshape(x.shape)
    figure.colorbar(surface.contourf(x, y, np.log10(miss), 20), label="log10 of the objective (m²)")
    surface.plot(*positions[1], "r*", markersize=14)
    surface.set(xlabel="Second x (m)", ylabel="Second y (m)", title="Around the certified optimum")
    surface.locator_params(nbins=5)
    save(figure, path)


def _read(network: Path, targets: Path | None) -> tuple[TransformerSurrogate, ArrayLike]:
    keras = network.suffix == ".keras"
    read = TransformerSurrogate.from_keras if keras else TransformerSurrogate.load_from_file
    path = targets or network.with_name("case.json")
    if targets is None and not path.is_file():
        return read(network), TARGETS
    case = json.loads(path.read_bytes())
    if not isinstance(case, dict) or "targets" not in case:
        raise ValueError(f'{path} must hold {{"targets": [[x, y], [x, y], [x, y]]}}.')
    return read(network), case["targets"]


def main(arguments: Sequence[str] | None = None) -> int:
    """Solve, report and plot. Returns 0 for a certified optimum."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--network",
        type=Path,
        default=FOLDER / "trajectory.json",
        help="a .keras file or a saved surrogate",
    )
    parser.add_argument(
        "--targets",
        type=Path,
        help='JSON with three (x, y) under "targets"; by default, any case.json beside the network',
    )
    parser.add_argument("--plot", type=Path, default=Path("trajectory.png"))
    options = parser.parse_args(arguments)
    try:
        m = build(*_read(options.network, options.targets))
    except (ImportError, OSError, RuntimeError, TypeError, ValueError) as error:
        parser.error(str(error))

    results = pyo.SolverFactory("tnn_global").solve(m, tee=True)
    if not pyo.check_optimal_termination(results):
        return 1
    targets = _points(m.target)
    physics = np.square(flight(best_velocity(targets), TIMES) - targets).sum()
    print(
        f"\nTargets: {targets.round(5).tolist()}\n"
        f"Positions: {_points(m.position).round(5).tolist()}\n"
        f"Optimum: the squared misses sum to {pyo.value(m.miss):.6e} m2.\n"
        f"Certificate: no shot of the network's is below {results.problem.lower_bound:.6e} m2.\n"
        f"The best under the equations of motion: {physics:.6e} m2.\n",
        check_solution(m),
        sep="\n",
    )
    plot(m, options.plot)
    return 0


if __name__ == "__main__":
    raise SystemExit(main())
