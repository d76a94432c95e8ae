"""An exact projection of a forecast onto linear balances, written into its graph."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np
from scipy.linalg import qr, solve_triangular

from idaes_tnn.common.choices import check_known, listing
from idaes_tnn.common.labels import checked_mapping, is_finite_number, split_label
from idaes_tnn.graph import Array, Graph, GraphBuilder, evaluate, inline
from idaes_tnn.modeling.blocks import GraphSurrogate
from idaes_tnn.modeling.inputs import surrogate_bounds

_SAMPLES = 128
_ROUNDING = 1e-13
_LEAST_SCALE = 1e-8  # of the largest, so that a constant channel can still be corrected


def conserving_graph(
    surrogate: GraphSurrogate,
    balances: Mapping[str, Mapping[str, float]],
    scales: Mapping[str, float] | None,
) -> Graph:
    """The surrogate's graph, with each step moved the least that restores the balances."""
    inputs = {split_label(label): k for k, label in enumerate(surrogate.input_labels())}
    steps: dict[int | None, dict[str, int]] = {}
    for position, label in enumerate(surrogate.output_labels()):
        name, step = split_label(label)
        steps.setdefault(step, {})[name] = position
    forecast = [name for step, found in steps.items() if step is not None for name in found]
    channels, matrix = _matrix(balances, list(dict.fromkeys(forecast)))
    balanced = [k for k, found in steps.items() if k is not None and found.keys() & set(channels)]
    missing = [f"{name}[0]" for name in channels if (name, 0) not in inputs]
    missing += [f"{name}[{k}]" for k in balanced for name in channels if name not in steps[k]]
    if missing:
        raise ValueError(
            f"The balances need {listing(missing)}, which the surrogate lacks. Each of their "
            "channels must be an input at step 0, and an output wherever another of them is."
        )
    start = [inputs[name, 0] for name in channels]
    places = [[steps[step][name] for name in channels] for step in balanced]
    keep = _projector(matrix, _scales(surrogate, channels, places, scales))

    builder = GraphBuilder(surrogate.n_inputs())
    raw, parts = inline(builder, surrogate.graph, builder.input), []
    with builder.scope("balances"):
        # A step at a time: bounds lose what relates the channels once all steps are joined.
        for step, found in steps.items():
            part = builder.gather(raw, [list(found.values())])
            if step in balanced:
                rows = [list(found).index(name) for name in channels]
                own, fed = np.eye(len(found)), np.zeros((len(found), surrogate.n_inputs()))
                own[np.ix_(rows, rows)] = keep
                fed[np.ix_(rows, start)] = np.eye(len(rows)) - keep
                part = builder.add(builder.affine(part, own), builder.affine(builder.input, fed))
            parts.append(part)
        order = np.argsort([position for found in steps.values() for position in found.values()])
        return builder.build(builder.gather(builder.concatenate(parts, -1), order))


def _matrix(
    balances: Mapping[str, Mapping[str, float]], known: list[str]
) -> tuple[list[str], Array]:
    """The channels that the balances name, and a row of coefficients for each balance."""
    rows = []
    for name, given in checked_mapping(balances, "balances").items():
        terms = checked_mapping(given, f"The balance {name!r}")
        check_known(terms, known, f"the balance {name!r}")
        if not all(map(is_finite_number, terms.values())) or not any(terms.values()):
            raise ValueError(
                f"The balance {name!r} needs finite coefficients, not all zero. It has {terms}."
            )
        rows.append(terms)
    if not rows:
        raise ValueError("balances is empty. Give one such as {'C': {'CO': 1, 'CO2': 1}}.")
    channels = [name for name in known if any(row.get(name) for row in rows)]
    return channels, np.array([[row.get(name, 0) for name in channels] for row in rows], float)


def _scales(
    surrogate: GraphSurrogate,
    channels: list[str],
    places: list[list[int]],
    given: Mapping[str, float] | None,
) -> Array:
    """Each channel's scale: as given, or else its standard deviation over the input bounds."""
    scales = checked_mapping(given, "scales")
    check_known(scales, channels, "scales")
    if wrong := [name for name, x in scales.items() if not (is_finite_number(x) and x > 0)]:
        raise ValueError(f"scales must be positive numbers. Check {listing(wrong)}.")
    if lacking := [name for name in channels if name not in scales]:
        lower, upper = np.array(surrogate_bounds(surrogate)).T
        if not np.isfinite(upper - lower).all():
            raise ValueError(
                f"The surrogate has unbounded inputs, so the scales of {listing(lacking)} are "
                "unknown. Give it input bounds, or pass scales={channel: its typical error}."
            )
        points = np.random.default_rng(0).uniform(lower, upper, (_SAMPLES, len(lower)))
        spread = evaluate(surrogate.graph, points)[:, places].std(axis=(0, 1))
        scales = dict(zip(channels, spread)) | scales
    found = np.array([scales[name] for name in channels], dtype=float)
    return np.maximum(found / (found.max() or 1.0), _LEAST_SCALE)


def _projector(matrix: Array, scales: Array) -> Array:
    """The projection onto the null space of ``matrix`` that is orthogonal in units of ``scales``.

    It is a basis of that space times a fit, so the balances close however uneven the scales are.
    """
    _, upper, order = qr(matrix / abs(matrix).max(axis=1, keepdims=True), pivoting=True)
    rank = int((abs(upper.diagonal()) > _ROUNDING).sum())
    basis = np.zeros((len(scales), len(scales) - rank))
    basis[order[rank:]] = np.eye(len(scales) - rank)
    basis[order[:rank]] = -solve_triangular(upper[:rank, :rank], upper[:rank, rank:])
    basis[abs(basis) < _ROUNDING / 100] = 0.0  # so that an inert is its input, exactly
    return basis @ (np.linalg.pinv(basis / scales[:, None]) / scales)
