"""The trained surrogates of the case studies, and the scripts that make them."""

from __future__ import annotations

import json
from pathlib import Path

import pandas as pd

from idaes_tnn import TransformerSurrogate
from idaes_tnn.surrogate.evidence import Evidence

FOLDER = Path(__file__).parent


def keep_evidence(
    surrogate: TransformerSurrogate, fitted: pd.DataFrame | None, unseen: pd.DataFrame
) -> None:
    """Have ``check_solution`` judge a surrogate by runs that had no part in choosing it."""
    labels = surrogate.input_labels(), surrogate.output_labels()
    evidence = Evidence.of(fitted, unseen, *labels, "new runs were made after the training")
    surrogate._provenance = surrogate._provenance._replace(evidence=evidence)


def trained_reactor() -> TransformerSurrogate:
    """The tube that ``train_reactor.py`` fits: width 24, 1+1 layers, 8 steps, with its domains."""
    return TransformerSurrogate.load_from_file(FOLDER / "methanol_reactor.json")


def reference_reactor() -> TransformerSurrogate:
    """A HuggingFace checkpoint of the size in Hallsworth (2024): width 64, 2+2 layers, 8 steps."""
    settings = json.loads((FOLDER / "reactor" / "import.json").read_text(encoding="utf-8"))
    ranges = zip(settings["channels"], settings["training_lower"], settings["training_upper"])
    keys = ("channels", "history", "offset", "factor", "past_time_features", "future_time_features")
    return TransformerSurrogate.from_huggingface(
        FOLDER / "reactor",
        input_bounds={f"{channel}[0]": (lower, upper) for channel, lower, upper in ranges},
        **{key: settings[key] for key in keys},
    )
