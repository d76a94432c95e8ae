"""``validate``, which measures a surrogate on data."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np
import pandas as pd

from idaes_tnn.common.labels import columns, point_labels
from idaes_tnn.surrogate import TransformerSurrogate
from idaes_tnn.surrogate.evidence import Evidence
from idaes_tnn.training.base import GIVEN
from idaes_tnn.validation import (
    agreement,
    baselines,
    dynamics,
    errors,
    identity,
    residuals,
    verdict,
)
from idaes_tnn.validation.logs import Steps, find_log
from idaes_tnn.validation.result import ValidationReport

__all__ = ["ValidationReport", "validate"]


def validate(
    surrogate: TransformerSurrogate,
    dataframe: pd.DataFrame,
    *,
    training_data: pd.DataFrame | None = None,
    formulations: str | Iterable[str] = agreement.FORMULATIONS,
    max_terms: float = agreement.MAX_TERMS,
) -> ValidationReport:
    """Measure a surrogate, beside simple models, on rows that it was not trained on.

    No solver runs.

    Args:
        surrogate: The surrogate.
        dataframe: A column for every label but the ends of intervals. Other columns are ignored.
        training_data: The rows that it was trained on, to fit the linear model to and to check
            ``dataframe`` against. The default is the sample that a trained surrogate keeps.
        formulations: Those whose equations are checked against the network. ``()`` checks none.
        max_terms: That check is skipped for a network with more terms, because it would be slow.
    """
    if not isinstance(surrogate, TransformerSurrogate):
        raise TypeError(
            f"validate takes a TransformerSurrogate and then a DataFrame, not a "
            f"{type(surrogate).__name__} first. Read a file by TransformerSurrogate.load_from_file."
        )
    steps = Steps(surrogate.input_labels(), point_labels(surrogate.output_labels()))
    data, predictions = errors.compared(surrogate, dataframe)
    inputs, points = data[steps.inputs], predictions[steps.outputs]
    table, predicted, log = data.to_numpy(), points.to_numpy(), find_log(data, steps)
    training, records = _training(surrogate, training_data, steps, log is not None)
    equations = agreement.check_equations(surrogate, inputs.to_numpy(), formulations, max_terms)
    with np.errstate(all="ignore"):
        outputs, channels = errors.by_output(data, points), errors.by_channel(data, points)
        simple, compared, method = baselines.compare(steps, log, table, predicted, training)
        sizes, intervals = residuals.misses(data, points), residuals.intervals(data, predictions)
        hot_spots = residuals.hot_spots(inputs, sizes)
        trace = free_run = correlation = responses = pd.DataFrame()
        feedback = dynamics.Feedback(surrogate, steps)
        if log:
            trace, free_run = dynamics.trace(feedback, log, table, predicted)
            correlation = dynamics.autocorrelation(steps, log, table, predicted)
        if log or steps.states:
            responses = dynamics.step_responses(feedback, table)
        straight = baselines.is_linear(surrogate, inputs, points)
        trained, flags, use = identity.reuse(records, data, steps, log)
    outputs["p95"] = np.quantile(sizes, 0.95, axis=0, method="inverted_cdf")

    judgement = verdict.verdict(compared, len(data))
    if straight:
        judgement += " Among these rows the surrogate is itself linear."
    if flags:
        judgement = f"This is no fair test: the surrogate has seen these data. {judgement}"
    # Windows that share a forecast's samples share its luck.
    independent = len(data) / (max(steps.horizon / log.stride, 1) if log else 1)
    flags += verdict.accuracy_flags(channels, compared, len(data))
    flags += verdict.free_run_flags(free_run) if len(free_run) else ()
    flags += verdict.interval_flags(intervals, surrogate.level, independent)
    failed = equations.index[equations.status == "failed"]
    flags += [f"The equations of {name!r} differ from the network." for name in failed]
    return ValidationReport(
        errors=outputs.join(simple.add_suffix("_rmse")),
        by_channel=channels,
        by_step=errors.by_step(outputs),
        equations=equations,
        coverage=_coverage(surrogate, data),
        data=data,
        predictions=predictions,
        verdict=judgement,
        flags=flags,
        about=identity.describe(surrogate, data, steps, log) | {"Split": use},
        trained_on=pd.Series(trained, data.index, name="trained_on"),
        baselines=compared,
        linear_model=method,
        quantiles=residuals.quantiles(sizes),
        level=surrogate.level,
        intervals=intervals,
        hot_spots=hot_spots,
        trace=trace,
        free_run=free_run,
        step_responses=responses,
        autocorrelation=correlation,
    )


def _training(
    surrogate: TransformerSurrogate, given: pd.DataFrame | None, steps: Steps, on_a_log: bool
) -> tuple[baselines.Training | None, list[Evidence]]:
    """The rows to fit a linear model to, and all that is known of the rows that were trained on."""
    labels, evidence = steps.inputs + steps.outputs, surrogate.evidence
    records = [] if evidence is None else [evidence]
    if given is not None:
        if not len(table := columns(given, labels, "training_data")):
            raise ValueError("training_data has no rows. Give some, or leave it out.")
        records.append(Evidence.of(given, None, steps.inputs, steps.outputs, "given"))
        return baselines.Training(table, len(table)), records
    if evidence is None or not len(kept := evidence.fitted) or not set(labels) <= set(kept):
        return None, records
    count = evidence.n_fitted
    if on_a_log and not evidence.split.startswith(GIVEN):
        # There the trainer fits its own linear path to the rows that it held out too.
        held = evidence.held_out[: round(evidence.n_held_out * len(kept) / count)]
        kept, count = pd.concat([kept, held]), count + evidence.n_held_out
        return baselines.Training(kept[labels].to_numpy(), count, "training and held-out"), records
    return baselines.Training(kept[labels].to_numpy(), count), records


def _coverage(surrogate: TransformerSurrogate, data: pd.DataFrame) -> pd.DataFrame:
    rows = []
    for name in surrogate.domains:
        share = surrogate.domain_coverage(data, name)
        rows.append((round(share * len(data)), len(data), share, surrogate.domain_margin(name)))
    index = pd.Index(list(surrogate.domains), name="domain")
    return pd.DataFrame(rows, index, ["inside", "rows", "coverage", "margin"])
