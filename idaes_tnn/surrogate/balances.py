"""Reads the balances that ``conserve`` is given, as equations in a surrogate's own labels."""

from __future__ import annotations

import logging
import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from idaes_tnn.common.choices import check_known, listing
from idaes_tnn.common.labels import checked_mapping, is_finite_number, split_label
from idaes_tnn.domains.regions import Region
from idaes_tnn.graph import Array, evaluate
from idaes_tnn.modeling.blocks import GraphSurrogate
from idaes_tnn.modeling.inputs import surrogate_bounds

_log = logging.getLogger(__name__)
_SAMPLES = 128


class Equation(NamedTuple):
    """``sum(coefficient * label) == total``, over inputs and outputs, from the named balance."""

    balance: str
    terms: dict[str, float]
    total: float
    at_each_step: bool


def read_balances(
    surrogate: GraphSurrogate,
    balances: Mapping[str, Mapping[str, float]],
    totals: Mapping[str, float] | None,
    hull: Region | None,
) -> list[Equation]:
    """One equation for a balance of labels, and one at each step for a balance of channels."""
    balances, totals = checked_mapping(balances, "balances"), checked_mapping(totals, "totals")
    if not balances:
        raise ValueError("balances is empty. Give one such as {'C': {'CO': 1, 'CO2': 1}}.")
    check_known(totals, balances, "totals")
    if wrong := [name for name, total in totals.items() if not is_finite_number(total)]:
        raise ValueError(f"totals must be finite numbers. Check {listing(wrong)}.")
    inputs, outputs = surrogate.input_labels(), surrogate.output_labels()
    steps: dict[str, list[int]] = {}
    for channel, step in map(split_label, outputs):
        if step is not None:
            steps.setdefault(channel, []).append(step)
    equations = []
    for name, given in balances.items():
        terms = checked_mapping(given, f"The balance {name!r}")
        check_known(terms, dict.fromkeys([*steps, *outputs, *inputs]), f"the balance {name!r}")
        if not all(map(is_finite_number, terms.values())) or not any(terms.values()):
            raise ValueError(
                f"The balance {name!r} needs finite coefficients, not all zero. It has {terms}."
            )
        terms = {term: float(x) for term, x in terms.items() if x}
        fed = {term: x for term, x in terms.items() if term in inputs and term not in steps}
        own = {term: x for term, x in terms.items() if term not in fed}
        rows = _output_terms(name, own, steps, outputs)
        total = totals.get(name)
        if total is None and fed:
            if len({x > 0 for x in terms.values()}) == 1:  # what comes in, and what goes out
                fed = {label: -x for label, x in fed.items()}
            total = 0.0
        elif total is None and any(term in steps and f"{term}[0]" in inputs for term in own):
            fed, total = {f"{channel}[0]": -x for channel, x in own.items()}, 0.0
            if missing := [label for label in fed if label not in inputs]:
                raise ValueError(
                    f"The balance {name!r} needs {listing(missing)}, which the surrogate lacks. "
                    "Each of its channels must be an input at step 0, unless totals has its value."
                )
        elif total is None:
            total = _constant(surrogate, name, rows, hull)
        equations += [
            Equation(name, row | fed, float(total), own.keys() <= steps.keys()) for row in rows
        ]
    return equations


def box_samples(surrogate: GraphSurrogate) -> Array | None:
    """Seeded points within the input bounds, or ``None`` if an input is unbounded."""
    lower, upper = np.array(surrogate_bounds(surrogate)).T
    if not np.isfinite(upper - lower).all():
        return None
    return np.random.default_rng(0).uniform(lower, upper, (_SAMPLES, len(lower)))


def _output_terms(
    name: str, terms: dict[str, float], steps: Mapping[str, list[int]], outputs: list[str]
) -> list[dict[str, float]]:
    """The terms by output label, for each step at which the balance holds."""
    if not terms:
        raise ValueError(f"The balance {name!r} names only inputs. Add the outputs that it holds.")
    labels = [term for term in terms if term not in steps]
    if len(labels) == len(terms):
        return [terms]
    if labels:
        raise ValueError(
            f"The balance {name!r} mixes channels with the single outputs {listing(labels)}. "
            "Name channels, for every step, or else name each output by its label."
        )
    balanced = dict.fromkeys(step for channel in terms for step in steps[channel])
    rows = [{f"{channel}[{step}]": x for channel, x in terms.items()} for step in balanced]
    if missing := [label for row in rows for label in row if label not in outputs]:
        raise ValueError(
            f"The balance {name!r} needs {listing(missing)}, which the surrogate lacks. Each of "
            "its channels must be an output wherever another of them is."
        )
    return rows


def _constant(
    surrogate: GraphSurrogate, name: str, rows: list[dict[str, float]], hull: Region | None
) -> float:
    """The value that the surrogate shows a sum of outputs to keep, on its data or in its bounds."""
    remedy = (
        f"State its value, as in totals={{{name!r}: 1}}, or name the inputs that it equals among "
        "its terms."
    )
    points = box_samples(surrogate) if hull is None else _vertices(hull)
    if points is None:
        raise ValueError(f"The balance {name!r} has no total, and an input is unbounded. {remedy}")
    values = dict(zip(surrogate.output_labels(), evaluate(surrogate.graph, points).T))
    terms = np.array([[x * values[label] for label, x in row.items()] for row in rows])
    sums = terms.sum(axis=1)
    size, mean, error = abs(terms).sum(axis=1).mean(), float(sums.mean()), sums.std()
    # A network's error is small beside what the terms vary by, and no plane follows it.
    plane = np.column_stack([np.ones(len(points)), points - points.mean(axis=0)])
    unexplained = (sums.T - plane @ np.linalg.lstsq(plane, sums.T)[0]).std()
    follows_inputs = len(points) > 2 * plane.shape[1] and error > 0.01 * size + 5 * unexplained
    varied = math.sqrt(terms.var(axis=(0, 2)).sum())
    if follows_inputs or not error <= min(0.1 * size, 0.3 * varied) + 1e-9 * size:
        raise ValueError(
            f"The balance {name!r} has no total, and the surrogate does not keep it constant: it "
            f"goes from {sums.min():.4g} to {sums.max():.4g}. {remedy}"
        )
    simplest = [0.0, math.copysign(10.0 ** round(math.log10(abs(mean) or 1)), mean)]
    simplest += [float(f"{mean:.{digits}g}") for digits in range(1, 18)]
    reach = min(5 * error, 0.1 * size) + 1e-7 * size  # The weights may be single precision.
    total = next(x for x in simplest if abs(x - mean) <= reach)
    _log.warning(
        "The balance %r is taken to total %.12g, since the surrogate gives %.6g with a standard "
        "deviation of %.2g. Pass totals to state it.",
        *(name, total, mean, error),
    )
    return total


def _vertices(hull: Region) -> Array:
    """The training rows that span the convex hull."""
    frame = hull.frame
    return np.vstack(hull.shape.arrays()) * frame.extent @ frame.axes.T * frame.scale + frame.centre
