"""The share of rows that each input domain admits."""

from __future__ import annotations

from collections.abc import Sequence

import pandas as pd

from idaes_tnn.surrogate import TransformerSurrogate


def coverage(
    surrogate: TransformerSurrogate, data: pd.DataFrame, domains: Sequence[str]
) -> pd.DataFrame:
    """One row for each of ``domains``."""
    shares = {name: surrogate.domain_coverage(data, name) for name in domains}
    rows = [
        (round(share * len(data)), len(data), share, surrogate.domain_margin(name))
        for name, share in shares.items()
    ]
    index = pd.Index(list(domains), name="domain")
    return pd.DataFrame(rows, index, ["inside", "rows", "coverage", "margin"])
