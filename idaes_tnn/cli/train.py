"""``idaes-tnn train``: from a data file to a saved surrogate."""

from __future__ import annotations

from argparse import Namespace
from pathlib import Path

from idaes_tnn.cli import data
from idaes_tnn.cli.arguments import TRAINING
from idaes_tnn.cli.outcome import Reply, check_targets


def run(options: Namespace) -> Reply:
    check_targets([options.out, options.report], [options.data], options.overwrite)
    if options.export is not None:
        _check_export(options)
    wide, inputs, outputs = data.for_training(options)

    from idaes_tnn import TransformerTrainer, validate
    from idaes_tnn.cli.validate import tables

    settings = {name: given for name in TRAINING if (given := getattr(options, name)) is not None}
    progress = False if options.quiet else None
    trainer = TransformerTrainer(inputs, outputs, wide, progress=progress, **settings)
    surrogate = trainer.train_surrogate()
    surrogate.save_to_file(options.out, overwrite=options.overwrite)
    if options.export is not None:
        trainer.export_huggingface(options.export)
    assert trainer.training_rows is not None and trainer.validation_rows is not None
    report = validate(surrogate, trainer.validation_rows, formulations=())
    if options.report:
        report.to_html(options.report)
    result = {
        "status": "ok",
        "surrogate": options.out,
        "inputs": inputs,
        "outputs": outputs,
        "parameters": trainer.n_parameters,
        "training_rows": len(trainer.training_rows),
    }
    text = (
        f"Saved {options.out}: {trainer.n_parameters:,} parameters, fitted to "
        f"{result['training_rows']:,} of {len(wide):,} rows.\n"
        f"The figures below are for the held-out rows, which also chose when to stop.\n\n{report}"
    )
    return Reply(text, result | tables(report))


def _check_export(options: Namespace) -> None:
    folder = Path(options.export).resolve()
    if options.ot_steps:
        raise ValueError("HuggingFace has no OT-Transformer. Leave out --export or --ot-steps.")
    ours = [Path(name).resolve() for name in (options.out, options.report) if name]
    if any(path.is_relative_to(folder) for path in ours):
        raise ValueError("--export needs a folder of its own, apart from --out and --report.")
    if not folder.exists():
        check_targets([str(folder)], [], overwrite=False)
    elif not folder.is_dir() or any(folder.iterdir()):
        raise ValueError(f"--export needs a new or an empty folder, and {options.export} is not.")
