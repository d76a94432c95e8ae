"""``idaes-tnn train``: from a data file to a saved surrogate."""

from __future__ import annotations

from argparse import Namespace
from pathlib import Path

import idaes_tnn
from idaes_tnn.cli import continuation
from idaes_tnn.cli.arguments import training_settings
from idaes_tnn.cli.outcome import Reply, check_targets, doing

_HELD_OUT = "The figures below are for the held-out rows, which also chose when to stop."
_ON_A_LOG = (
    "The figures below are for the held-out rows. On a log the linear model can be fitted to "
    "those too, so the figures are hopeful: validate on a later log."
)
_RETRAINED = " The surrogate of --start-from may have been fitted to some of them."


def run(options: Namespace) -> Reply:
    starts = [options.start_from] if options.start_from else []
    files = [options.data, *options.more]
    if len({Path(name).resolve() for name in files}) < len(files):
        raise ValueError("A data file is named twice. Give each once.")
    if options.forget and not starts:
        raise ValueError("--forget is for --start-from.")
    check_targets([options.out, options.report], files, options.overwrite)
    check_targets([options.report], starts, options.overwrite)
    if options.export is not None:
        _check_export(options)
    settings = training_settings(options)
    with doing(f"Reading {options.data}", options.quiet):
        if starts:
            settings["start_from"] = idaes_tnn.TransformerSurrogate.load_from_file(*starts)
        material = continuation.gather(options, settings.get("start_from"))

    from idaes_tnn.cli.validate import tables

    trainer = material.trainer(settings)
    if options.export is not None:
        _check_stock_form(trainer)
    surrogate = trainer.train_surrogate()
    surrogate.save_to_file(options.out, overwrite=options.overwrite)
    if options.export is not None:
        with doing("Exporting", options.quiet):
            trainer.export_huggingface(options.export)
    assert trainer.training_rows is not None and trainer.validation_rows is not None
    with doing("Validating", options.quiet):
        report = idaes_tnn.validate(surrogate, trainer.validation_rows, formulations=())
        if options.report:
            report.to_html(options.report)
    result = {
        "status": "ok",
        "surrogate": options.out,
        "inputs": material.inputs,
        "outputs": material.outputs,
        "parameters": trainer.n_parameters,
        "training_rows": len(trainer.training_rows),
        "added_rows": material.added,
        "recalled_rows": material.recalled,
        "left_out": [run._asdict() for run in material.left_out],
    }
    total = len(material.files) + material.recalled
    text = (
        f"Saved {options.out}: {trainer.n_parameters:,} parameters, from "
        f"{result['training_rows']:,} training rows of {total:,}.\n"
        f"{continuation.summary(material, options)}"
        f"{_ON_A_LOG if trainer._on_a_log else _HELD_OUT}{_RETRAINED * len(starts)}\n\n{report}"
    )
    if trainer.tradeoff is not None:
        from idaes_tnn.learning.certifiable import summary

        table = trainer.tradeoff.to_string(index=False, float_format="{:.5g}".format)
        result["tradeoff"] = trainer.tradeoff.to_dict("records")
        result["summary"] = summary(trainer.tradeoff)
        text += f"\n\nAccuracy against the bound:\n{table}\n\n{result['summary']}"
    return Reply(text, result | tables(report))


def _check_stock_form(trainer: idaes_tnn.TransformerTrainer) -> None:
    if lacked := trainer._lacked_by_huggingface():
        what, setting, value = lacked
        flag = f"--{setting.replace('_', '-')} {'none' if value is False else value}"
        raise ValueError(f"HuggingFace has no {what}. Leave out --export, or train with {flag}.")


def _check_export(options: Namespace) -> None:
    folder = Path(options.export).resolve()
    ours = [Path(name).resolve() for name in (options.out, options.report) if name]
    if any(path.is_relative_to(folder) for path in ours):
        raise ValueError("--export needs a folder of its own, apart from --out and --report.")
    if not folder.exists():
        check_targets([str(folder)], [], overwrite=False)
    elif not folder.is_dir() or any(folder.iterdir()):
        raise ValueError(f"--export needs a new or an empty folder, and {options.export} is not.")
