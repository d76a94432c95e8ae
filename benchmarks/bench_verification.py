"""The vision transformers of Hallsworth (2024), beside its times and alpha-CROWN's bounds."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator
from functools import partial

import pyomo.environ as pyo

from benchmarks.harness import Row, Settings, reference, timed_solve
from idaes_tnn.flowsheets.verification import build, load_classifier

# By width and depth: the best time in its tables 4.4 and 4.5, with Gurobi on six cores.
THESIS = {(6, 1): "10 s", (12, 1): "44 s", (18, 1): "171 s", (12, 2): "23 min"}
THESIS[6, 2] = "no feasible point in 12 h"
# Width, depth, l-infinity radius: the bound and the seconds of auto_LiRPA 0.7.1, lightly tuned.
CROWN = {
    (6, 1, 1e-3): (-12.256, 18),
    (6, 1, 1e-2): (-3.69, 20),
    (12, 2, 1e-3): (-9.142, 69),
    (24, 4, 1e-3): (12.7, 158),
}


def published(width: int, depth: int) -> Callable[..., pyo.Model]:
    """From a radius and a norm, the problem on the thesis's image and one of its networks."""
    folder = reference("vit")
    case = json.loads((folder / "case.json").read_text())
    network = load_classifier(folder / f"vit_{width}_{depth}_6_12.safetensors")
    return partial(build, network, case["image"], case["label"], case["adversarial_label"])


def problem(width: int, depth: int, radius: float, norm: str, **options: object) -> pyo.Model:
    return published(width, depth)(radius, norm, **options)


def run(settings: Settings) -> Iterator[Row]:
    timed_solve(problem(6, 1, 1e-4, "l1"), "tnn_global")  # Compiles the kernels.
    for width in (6, 12, 18, 24):
        for depth in (1, 2, 4):
            if settings.wants(case := f"width {width}, depth {depth}, l1 1e-4"):
                model = problem(width, depth, 1e-4, "l1")
                found = timed_solve(model, "tnn_global", time_limit=settings.limit)
                yield {"case": case, **found, "peer": THESIS.get((width, depth), "")}
    for (width, depth, radius), (bound, seconds) in CROWN.items():
        if settings.wants(case := f"width {width}, depth {depth}, l-infinity {radius:g}"):
            model = problem(width, depth, radius, "linf")
            found = timed_solve(model, "tnn_global", time_limit=0.09 * seconds)
            yield {"case": case, **found, "peer": f"alpha-CROWN: {bound} in {seconds} s"}
