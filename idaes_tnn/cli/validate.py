"""``idaes-tnn validate``: a saved surrogate against a data file."""

from __future__ import annotations

from argparse import Namespace
from dataclasses import replace
from pathlib import Path

import pandas as pd

import idaes_tnn
from idaes_tnn.cli import data
from idaes_tnn.cli.outcome import Exit, Reply, check_targets, doing
from idaes_tnn.common.choices import listing
from idaes_tnn.common.labels import point_labels
from idaes_tnn.validation import ValidationReport, agreement, validate


def run(options: Namespace) -> Reply:
    given = options.surrogate, options.data, options.training_data
    files = {name: path for name, path in zip(("Surrogate", "Data", "Training"), given) if path}
    check_targets([options.report], list(files.values()), options.overwrite)
    surrogate = idaes_tnn.TransformerSurrogate.load_from_file(options.surrogate)
    wide = _read(options.data, options, surrogate)
    training = _read(options.training_data, options, surrogate) if options.training_data else None
    formulations = () if options.no_equations else agreement.FORMULATIONS
    with doing("Validating", options.quiet):
        report = validate(surrogate, wide, training_data=training, formulations=formulations)
    named = {key: f"{Path(path).name}. {report.about[key]}" for key, path in files.items()}
    report = replace(report, about=report.about | named)
    errors, equations = report.errors, report.equations
    faults = {"The equations differ from the network": equations[equations.status == "failed"]}
    if (least := options.min_r2) is not None:
        if errors.r2.isna().all():
            raise ValueError("--min-r2 cannot be checked: no output varies in this data.")
        faults[f"R2 is below {least:g}"] = errors[errors.r2 < least]
    if (most := options.max_relative_rmse) is not None:
        within = (errors.relative_rmse <= most) | (errors.rmse == 0)
        faults[f"The relative RMS error is above {most:g}"] = errors[~within]
    failures = [f"{why} for {listing(rows.index)}." for why, rows in faults.items() if len(rows)]
    if options.strict and report.flags:
        failures.append("The report has warnings, which --strict does not allow.")
    if options.report:
        with doing("Drawing the report", options.quiet):
            report.to_html(options.report)
    return Reply(
        "\n\n".join([str(report), *(f"FAILED: {failure}" for failure in failures)]),
        {"status": "failed" if failures else "ok", "failures": failures} | tables(report),
        Exit.FAILED if failures else Exit.OK,
    )


def _read(path: str, options: Namespace, surrogate: idaes_tnn.TransformerSurrogate) -> pd.DataFrame:
    labels = surrogate.input_labels(), point_labels(surrogate.output_labels())
    with doing(f"Reading {path}", options.quiet):
        return data.for_surrogate(Namespace(**vars(options) | {"data": path}), *labels)


def tables(report: ValidationReport) -> dict[str, object]:
    """The parts of a validation report that ``--json`` prints."""
    names = (
        *("verdict", "flags", "about", "linear_model", "errors", "by_channel", "baselines"),
        *("quantiles", "intervals", "hot_spots", "free_run", "autocorrelation"),
        *("equations", "coverage"),
    )
    responses = report.step_responses.reset_index().to_dict("records")
    found = {name: getattr(report, name) for name in names}
    return {"rows": len(report.data)} | found | {"step_responses": responses}
