"""Which surrogate, data and split a report is about, and whether the data were trained on."""

from __future__ import annotations

import hashlib

import numpy as np
import pandas as pd
from scipy.spatial import KDTree

from idaes_tnn.graph import Array, Graph
from idaes_tnn.modeling.inputs import surrogate_bounds
from idaes_tnn.surrogate import TransformerSurrogate
from idaes_tnn.surrogate.evidence import Evidence
from idaes_tnn.validation.logs import Log, Steps

_SAME = 1e-5  # standard deviations: a surrogate keeps its rows in single precision


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def describe(
    surrogate: TransformerSurrogate, data: pd.DataFrame, steps: Steps, log: Log | None
) -> dict[str, str]:
    """The surrogate, the data and the training's split, in words."""
    facts = [counted(len(steps.inputs), "input"), counted(len(steps.outputs), "output")]
    if steps.states:
        facts.append(f"a horizon of {counted(steps.horizon, 'step')}")
    if surrogate.level is not None:
        facts.append(f"{100 * surrogate.level:g}% intervals")
    if surrogate.deviation is not None:
        facts.append("distilled")
    shape = "of a table"
    if log:
        shape = f"of a log, at a stride of {log.stride}"
        shape += f", in {log.gaps + 1:,} parts" if log.gaps else ""
    if surrogate.input_bounds():
        lower, upper = np.array(surrogate_bounds(surrogate)).T
        inputs = data[steps.inputs].to_numpy()
        if (share := ((inputs < lower) | (inputs > upper)).any(axis=1).mean()) >= 0.1:
            shape += f". Of these, {share:.0%} lie outside the surrogate's input bounds"
    rows = np.sort(pd.util.hash_pandas_object(data, index=False).to_numpy())
    split = "Not recorded: the surrogate keeps nothing of its training data."
    if (evidence := surrogate.evidence) is not None:
        counts = f"{evidence.n_fitted:,} fitted, " * bool(evidence.n_fitted)
        split = (
            f"{evidence.split[:1].upper()}{evidence.split[1:].rstrip('.')}. Rows: {counts}"
            f"{evidence.n_held_out:,} held out. Digest {evidence.digest}."
        )
    return {
        "Surrogate": f"{', '.join(facts)}. Digest {_digest(surrogate.graph)}.",
        "Data": f"{counted(len(data), 'window' if log else 'row')} {shape}. Digest "
        f"{hashlib.sha256(rows.astype('<u8').tobytes()).hexdigest()[:16]}.",
        "Training": split,
    }


def _digest(graph: Graph) -> str:
    digest = hashlib.sha256()
    for node in graph.nodes:
        digest.update(f"{node.op} {list(map(int, node.args))}".encode())
        for _, value in sorted(node.params.items()):
            digest.update(value.encode() if isinstance(value, str) else np.float64(value).tobytes())
    return digest.hexdigest()[:16]


def reuse(
    records: list[Evidence], data: pd.DataFrame, steps: Steps, log: Log | None
) -> tuple[Array, list[str], str]:
    """Which rows were trained on, the flags that follow, and what else is known of their use."""

    def seen(frame: pd.DataFrame) -> Array:
        return np.any([np.zeros(len(frame), bool), *(own.seen(frame) for own in records)], axis=0)

    trained = seen(data)
    if count := trained.sum():
        which = f"At least {count:,} of these {len(data):,} rows were"
        if trained.all():
            which = "All of these rows were"
        flag = f"{which} trained on, so the errors are too low. Validate on other rows."
        return trained, [flag], f"{which} trained on."
    for shift in {1, log.stride} if log else ():
        assert log is not None
        between = pd.DataFrame(log.between(data.to_numpy(), steps, shift), columns=data.columns)
        if len(between) and seen(between).any():
            flag = (
                "These windows lie among those that were trained on, and share their samples, so "
                "the errors are too low. Cut the log in two before making windows."
            )
            return trained, [flag], "These windows overlap those that were trained on."
    words = "None of these rows is among those that were trained on."
    if not any(own.n_fitted for own in records):
        words = "Whether these rows were trained on cannot be checked: give the training data."
    if any(_were_held_out(own, data) for own in records):
        words += (
            " They include rows that were held out to stop the training or to calibrate "
            "intervals, so the figures are hopeful."
        )
    return trained, [], words


def _were_held_out(evidence: Evidence, data: pd.DataFrame) -> bool:
    if not len(held := evidence.held_out):
        return False
    kept, given = evidence.coordinates(held), evidence.coordinates(data)
    given = given[np.isfinite(given).all(axis=1)]
    distances = KDTree(kept).query(given, p=np.inf, distance_upper_bound=_SAME)[0]
    return bool(np.isfinite(distances).any())
