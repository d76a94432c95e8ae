"""The methods of a surrogate that fit and query its domains."""

from __future__ import annotations

from typing import Self

import numpy as np
import pandas as pd
from idaes.core.surrogate.base.surrogate_base import SurrogateBase

from idaes_tnn._compat.idaes import set_input_bounds
from idaes_tnn.common.labels import column_names, columns, data_bounds
from idaes_tnn.domains.base import Domain
from idaes_tnn.domains.kinds import as_domain
from idaes_tnn.domains.regions import Region
from idaes_tnn.graph import Array


class SurrogateWithDomains(SurrogateBase):
    """An IDAES surrogate that knows where its training data were."""

    _regions: dict[str, Region]

    def fit_domains(
        self, dataframe: pd.DataFrame, held_out: pd.DataFrame | None = None, clusters: int = 8
    ) -> Self:
        """Fit every domain to the training rows' inputs, in place, and return the surrogate.

        A surrogate with no input bounds takes the rows' ranges. Blocks already built do not change.

        Args:
            held_out: Other rows, to calibrate the margins on. The default is cross-validation,
                which is too hopeful where rows overlap, as the windows of one log do.
            clusters: The most pieces that the domain ``"clusters"`` may have.
        """
        from idaes_tnn.domains.fitting import fit_regions

        if not isinstance(clusters, int | np.integer) or not 1 <= clusters <= 64:
            raise ValueError(f"clusters must be a whole number from 1 to 64, not {clusters!r}.")
        unseen = None if held_out is None else self._rows(held_out, "held_out")
        self._regions = fit_regions(self._rows(dataframe, "The dataframe"), unseen, int(clusters))
        if self.input_bounds() is None:
            set_input_bounds(self, data_bounds(dataframe, self.input_labels()))
        return self

    @property
    def domains(self) -> tuple[str, ...]:
        """The names of the domains that this surrogate has."""
        return ("box",) * bool(self.input_bounds()) + tuple(self._regions)

    def domain_margin(self, domain: str | Domain = "convex_hull") -> float:
        """The largest ``domain_distance`` that the domain admits."""
        return as_domain(domain).region(self).margin

    def domain_distance(
        self, dataframe: pd.DataFrame, domain: str | Domain = "convex_hull"
    ) -> pd.Series:
        """How far each row is from the domain's shape, as a share of the data's extent."""
        distances = as_domain(domain).region(self).distances(self._rows(dataframe))
        return pd.Series(distances, index=dataframe.index, name="distance")

    def domain_coverage(
        self, dataframe: pd.DataFrame | None = None, domain: str | Domain = "convex_hull"
    ) -> float:
        """The share of the rows that are within the domain's margin.

        With no rows it is that of the held-out rows that set the margin, or NaN if none did.
        """
        region = as_domain(domain).region(self)
        if dataframe is None:
            return region.coverage
        return float(region.admits(region.distances(self._rows(dataframe))).mean())

    def _rows(self, dataframe: pd.DataFrame, what: str = "The dataframe") -> Array:
        names = column_names(dataframe, self.input_labels())
        rows = columns(
            dataframe, names if len(set(names)) == len(names) else self.input_labels(), what
        )
        if not len(rows):
            raise ValueError(f"{what} has no rows.")
        return rows
