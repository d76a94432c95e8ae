"""``idaes-tnn distil``: from a saved surrogate to a small twin that is quick to certify."""

from __future__ import annotations

import math
from argparse import Namespace

from idaes_tnn import TransformerSurrogate
from idaes_tnn.cli.arguments import training_settings
from idaes_tnn.cli.box import Range, read_box
from idaes_tnn.cli.info import twin_reply
from idaes_tnn.cli.outcome import Reply, check_targets
from idaes_tnn.common.choices import listing
from idaes_tnn.modeling.inputs import is_outside, surrogate_bounds


def run(options: Namespace) -> Reply:
    check_targets(
        [options.out], [options.surrogate, *filter(None, [options.fix_from])], options.overwrite
    )
    original = TransformerSurrogate.load_from_file(options.surrogate)
    settings = training_settings(options) | ({"runs": options.runs} if options.runs else {})
    twin = original.distil(box := _box(original, options), **settings)
    twin.save_to_file(options.out, overwrite=options.overwrite)
    assert twin.deviation is not None
    text, result, _ = twin_reply(options.out, twin.deviation)
    bounds = {label: {"lower": low, "upper": high} for label, (low, high) in box.items()}
    return Reply(
        f"Saved {options.out}.\n{text}",
        {"status": "ok", "surrogate": options.out, "input_bounds": bounds, **result},
    )


def _box(original: TransformerSurrogate, options: Namespace) -> dict[str, Range]:
    ranges = dict(zip(original.input_labels(), surrogate_bounds(original)))
    narrowed, fixed = read_box(options, ranges, "Check the units.")
    for label, value in fixed.items():
        if is_outside(value, *ranges[label]):
            low, high = ranges[label]
            raise ValueError(
                f"--fix puts {label} outside its trained range, {low:g} to {high:g}. "
                "Check the units."
            )
    box = ranges | narrowed | {label: (value, value) for label, value in fixed.items()}
    if unbounded := [label for label, (low, high) in box.items() if math.isinf(high - low)]:
        raise ValueError(
            f"These inputs are unbounded: {listing(unbounded)}. Give --bounds or --fix."
        )
    return box
