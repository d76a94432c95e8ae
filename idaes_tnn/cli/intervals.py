"""``idaes-tnn intervals``: from a saved surrogate and unseen rows to one with intervals."""

from __future__ import annotations

from argparse import Namespace

import pandas as pd

from idaes_tnn import TransformerSurrogate
from idaes_tnn.cli import data
from idaes_tnn.cli.info import intervals_line
from idaes_tnn.cli.outcome import Reply, check_targets, doing, shown
from idaes_tnn.common.labels import interval_ends, point_labels


def run(options: Namespace) -> Reply:
    check_targets([options.out], [options.data], options.overwrite)
    surrogate = TransformerSurrogate.load_from_file(options.surrogate)
    labels = point_labels(surrogate.output_labels())
    with doing(f"Reading {options.data}", options.quiet):
        wide = data.for_surrogate(options, surrogate.input_labels(), labels)
    with doing("Calibrating", options.quiet):
        surrogate = surrogate.with_intervals(wide, options.level, progress=not options.quiet)
        found = surrogate.evaluate_surrogate(wide)
    surrogate.save_to_file(options.out, overwrite=options.overwrite)
    ends = interval_ends(surrogate.output_labels())
    widths = pd.DataFrame({label: found[up] - found[low] for label, (low, up) in ends.items()})
    table = widths.agg(["min", "median", "max"]).T
    return Reply(
        f"Saved {options.out}.\n{intervals_line(labels[-1], options.level)}\n\n"
        f"Widths on these {len(wide):,} rows:\n\n{shown(table)}",
        {"status": "ok", "surrogate": options.out, "level": options.level}
        | {"rows": len(wide), "widths": table},
    )
