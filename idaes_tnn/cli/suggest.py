"""``idaes-tnn suggest``: the next runs of a simulator, as a table to fill in."""

from __future__ import annotations

import shlex
from argparse import Namespace

import pandas as pd

from idaes_tnn import TransformerSurrogate, suggest_samples
from idaes_tnn.cli import optimize
from idaes_tnn.cli.outcome import Exit, Reply, check_targets, shown
from idaes_tnn.common.labels import point_labels
from idaes_tnn.refinement.suggestions import MAX_COUNT
from idaes_tnn.tables import read_table
from idaes_tnn.tables.writing import write_table

_SHOWN = 20  # rows


def run(options: Namespace) -> Reply:
    read = [options.surrogate, *options.avoid, *filter(None, [options.fix_from])]
    check_targets([options.out], read, options.overwrite)
    surrogate = TransformerSurrogate.load_from_file(options.surrogate)
    inputs, outputs = surrogate.input_labels(), point_labels(surrogate.output_labels())
    if (options.count or 0) > MAX_COUNT:
        raise ValueError(f"--count is past the limit of {MAX_COUNT:,} runs.")
    avoided = [read_table(name, inputs, decimal=options.decimal) for name in options.avoid]
    m = optimize.build(surrogate, options)
    solved = optimize.solve(m, options)
    result: dict[str, object] = {"optimum": solved.data, "table": None, "runs": []}
    if solved.data["inputs"] is None or solved.code == Exit.INTERRUPTED:
        text = f"{solved.text}\nNo table was written."
        if solved.code != Exit.INTERRUPTED:
            text += " The runs go around a solution: loosen the limits, or allow more time."
        return Reply(text, {"status": solved.data["status"], **result}, solved.code)

    free = sum(
        not var.fixed and not (var.has_lb() and var.lb == var.ub)
        for var in m.surrogate.inputs.values()
    )
    runs = suggest_samples(
        m,
        options.count or 2 * free + 1,
        avoid=pd.concat(avoided) if avoided else None,
        **{k: v for k in ("radius", "seed") if (v := getattr(options, k)) is not None},
    )
    table = runs.reindex(columns=inputs + outputs)
    write_table(table, options.out, overwrite=options.overwrite, decimal=options.decimal or ".")
    out, start = shlex.quote(options.out), shlex.quote(options.surrogate)
    text = (
        f"Status: {solved.data['status']}. The surrogate promises an objective of "
        f"{solved.data['objective']:.10g}.\n"
        f"Saved {options.out}: {len(runs):,} runs, the most useful first.\n\n"
        f"{shown(runs[:_SHOWN].set_axis(range(1, min(len(runs), _SHOWN) + 1)))}\n\n"
        "Fill in the outputs, leaving those of a failed run blank. Then continue with\n"
        f"  idaes-tnn train EARLIER_DATA {out} --start-from {start} -o NEW_SURROGATE"
    )
    return Reply(
        text, {"status": "ok", **result, "table": options.out, "runs": runs.to_dict("records")}
    )
