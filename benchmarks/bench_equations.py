"""SCIP on the MINLP with each choice of enhancements, like Hallsworth (2024), tables 4.3 to 4.5."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

from benchmarks.bench_verification import problem
from benchmarks.harness import Row, Settings, reference
from idaes_tnn import TransformerSurrogate, compare_formulations
from idaes_tnn.flowsheets.trajectory import build

PRESETS = ("auto", "All", "No_MC", "I_only", "LN_only", "Prop_MC", "LN_prop", "None")
VISION_PRESETS = ("auto", "All", "No_MC", "LN_prop")
VISION_SIZES = ((6, 1), (12, 1), (18, 1), (6, 2), (12, 2))
GAP = {"limits/gap": 1e-4}  # as tnn_global's and Gurobi's defaults


def run(settings: Settings) -> Iterator[Row]:
    folder = reference("trajectory")
    network = TransformerSurrogate.from_keras(folder / "TNN_traj_enc_2.keras")
    network.output_bounds(dict.fromkeys(network.input_labels(), (0.0, 1e-3)))  # Compiles kernels.
    targets = json.loads((folder / "case.json").read_bytes())["targets"]
    yield from _cases(settings, "trajectory", partial(build, network, targets), PRESETS)
    for width, depth in VISION_SIZES:
        make = partial(problem, width, depth, 1e-4, "l1")
        yield from _cases(settings, f"width {width}, depth {depth}", make, VISION_PRESETS)


def _cases(
    settings: Settings, name: str, make: Callable[..., Any], presets: Iterable[str]
) -> Iterator[Row]:
    for preset in presets:
        if settings.wants(case := f"{name}, {preset}"):
            chosen = {"formulation": "minlp", "enhancements": preset}
            yield compared(case, make, chosen, "tnn_scip", settings.limit, GAP)
    if settings.wants(case := f"{name}, reduced space"):
        yield compared(case, make, {}, "tnn_global", settings.limit)


def compared(
    case: str,
    make: Callable[..., Any],
    chosen: dict[str, Any],
    solver: str,
    limit: float,
    options: dict[str, Any] | None = None,
) -> Row:
    """One configuration's row, with enough digits to compare objectives."""
    table = compare_formulations(
        make, {case: chosen}, solver=solver, time_limit=limit, options=options
    )
    (row,) = table.to_dict("records")
    digits = {key: f"{row[key]:.8g}" for key in ("objective", "bound")}
    return {"case": case, "solver": solver, **row, **digits}
