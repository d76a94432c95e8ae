"""``idaes-tnn validate``: a saved surrogate against a data file."""

from __future__ import annotations

from argparse import Namespace

import idaes_tnn
from idaes_tnn.cli import data
from idaes_tnn.cli.outcome import Exit, Reply, check_targets, doing
from idaes_tnn.common.choices import listing
from idaes_tnn.validation import ValidationReport, agreement, validate


def run(options: Namespace) -> Reply:
    check_targets([options.report], [options.surrogate, options.data], options.overwrite)
    surrogate = idaes_tnn.TransformerSurrogate.load_from_file(options.surrogate)
    with doing(f"Reading {options.data}", options.quiet):
        wide = data.for_surrogate(options, surrogate.input_labels(), surrogate.output_labels())
    formulations = () if options.no_equations else agreement.FORMULATIONS
    with doing("Validating", options.quiet):
        report = validate(surrogate, wide, formulations=formulations)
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
    if options.report:
        with doing("Drawing the report", options.quiet):
            report.to_html(options.report)
    return Reply(
        "\n\n".join([str(report), *(f"FAILED: {failure}" for failure in failures)]),
        {"status": "failed" if failures else "ok", "failures": failures} | tables(report),
        Exit.FAILED if failures else Exit.OK,
    )


def tables(report: ValidationReport) -> dict[str, object]:
    """The parts of a validation report that ``--json`` prints."""
    names = ("errors", "by_channel", "equations", "coverage")
    return {"rows": len(report.data)} | {name: getattr(report, name) for name in names}
