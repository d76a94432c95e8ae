"""Assertions on surrogates, for your own test suite.

A surrogate that falls short raises ``AssertionError`` with the figures. A check that cannot be made
raises ``ValueError``, and never passes.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from typing import Any

import pandas as pd

from idaes_tnn.common.choices import check_known
from idaes_tnn.common.labels import columns, point_labels, split_label
from idaes_tnn.domains.base import Domain
from idaes_tnn.surrogate import TransformerSurrogate
from idaes_tnn.validation import agreement, errors

__all__ = ["assert_accurate", "assert_covered", "assert_equations_agree"]

Limit = float | Mapping[str, float] | None
_SHOWN = 20


def assert_accurate(
    surrogate: TransformerSurrogate,
    dataframe: pd.DataFrame,
    *,
    rmse: Limit = None,
    relative_rmse: Limit = None,
    max_error: Limit = None,
    r2: Limit = None,
) -> None:
    """Assert that each output's errors are at most these limits, and its R2 at least ``r2``.

    A limit is one number for all outputs, or ``{label or channel: number}`` for some. A channel's
    applies at each step that has none of its own. Where the data is constant there is no R2, so a
    limit on it fails.
    """
    __tracebackhide__ = True
    given = {"rmse": rmse, "relative_rmse": relative_rmse, "max_error": max_error, "r2": r2}
    labels = point_labels(surrogate.output_labels())
    limits = [
        (measure, label, limit)
        for measure, chosen in given.items()
        for label, limit in _by_label(chosen, labels, measure).items()
    ]
    if not limits:
        raise ValueError(f"Give a limit on at least one of {', '.join(given)}.")
    table = errors.by_output(*errors.compared(surrogate, dataframe))
    faults = []
    for measure, label, limit in limits:
        found = table.at[label, measure]
        if math.isnan(found):
            faults.append(f"{label}: the data is constant, so limit rmse in place of {measure}")
        elif found < limit if measure == "r2" else found > limit:
            faults.append(f"{label}: {measure} is {found:.6g}, and the limit is {limit:g}")
    if faults:
        heading = f"The surrogate misses {len(faults)} of {len(limits)} limits:"
        raise AssertionError("\n  ".join([heading, *faults[:_SHOWN]]))


def assert_equations_agree(
    surrogate: TransformerSurrogate,
    dataframe: pd.DataFrame,
    *,
    formulations: str | Iterable[str] = agreement.FORMULATIONS,
    tolerance: float = agreement.TOLERANCE,
    **options: Any,
) -> None:
    """Assert that the network's forward passes satisfy its equations, whatever its size.

    ``dataframe`` needs the inputs only. ``options`` go to ``build_model``.
    """
    __tracebackhide__ = True
    if not len(inputs := columns(dataframe, surrogate.input_labels(), "The dataframe")):
        raise ValueError("The dataframe has no rows.")
    table = agreement.check_equations(
        surrogate, inputs, formulations, math.inf, tolerance, **options
    )
    if table.empty:
        raise ValueError("Name at least one formulation.")
    for name, reason in table.reason[table.status == "skipped"].items():
        raise ValueError(f"The formulation {name!r} cannot be checked. {reason}")
    if (table.status != "ok").any():
        figures = table[agreement.MEASURES].to_string()
        raise AssertionError(f"The equations miss the network by over {tolerance:g}:\n{figures}")


def assert_covered(
    surrogate: TransformerSurrogate,
    dataframe: pd.DataFrame,
    domain: str | Domain = "box",
    *,
    share: float = 0.95,
) -> None:
    """Assert that a domain admits at least ``share`` of the rows, which need the inputs only."""
    __tracebackhide__ = True
    if not 0 < share <= 1:
        raise ValueError(f"share must be above 0 and at most 1, such as 0.95, not {share!r}.")
    if (found := surrogate.domain_coverage(dataframe, domain)) < share:
        raise AssertionError(
            f"The domain {domain!r} admits {found * len(dataframe):.0f} of {len(dataframe)} rows, "
            f"which is {found:.1%}. The limit is {share:.1%}."
        )


def _by_label(limit: Limit, labels: list[str], measure: str) -> dict[str, float]:
    if limit is None:
        return {}
    channels = [split_label(label)[0] for label in labels]
    given = limit if isinstance(limit, Mapping) else dict.fromkeys(labels, limit)
    check_known(given, list(dict.fromkeys(channels + labels)), measure)
    if not all(map(math.isfinite, given.values())):
        raise ValueError(f"The limits on {measure} must be finite numbers.")
    names = {label: label if label in given else name for label, name in zip(labels, channels)}
    return {label: given[name] for label, name in names.items() if name in given}
