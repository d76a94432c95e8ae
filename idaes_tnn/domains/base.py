"""What a user asks for with ``build_model(surrogate, domain=...)``, and what a kind must supply."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import ClassVar, Protocol

from idaes_tnn.common.labels import Bounds, is_finite_number
from idaes_tnn.domains.regions import Frame, Region, Shape
from idaes_tnn.graph import Array


class HasRegions(Protocol):
    """What a domain reads of a surrogate."""

    _regions: dict[str, Region]

    def input_bounds(self) -> Bounds | None: ...


@dataclass(frozen=True)
class Domain(ABC):
    """A shape fitted to the training inputs.

    Args:
        margin: How far inputs may lie outside the shape, as a share of the data's extent. The
            default admits 99% of held-out rows; for a box it is 0.
        penalty: Makes the domain soft: each unit of distance past the margin costs the objective
            this much.
    """

    margin: float | None = None
    penalty: float | None = None
    name: ClassVar[str]
    order: ClassVar[float] = math.inf  # its place in lists of domains; equals go by name

    def __post_init__(self) -> None:
        if self.margin is not None and not _is_size(self.margin):
            raise ValueError(f"margin must be a finite number, zero or more, not {self.margin!r}.")
        if self.penalty is not None and not (_is_size(self.penalty) and self.penalty > 0):
            raise ValueError(
                f"penalty must be a finite number above zero, not {self.penalty!r}. It counts "
                "against the objective in either sense. Leave it out for a hard domain."
            )

    def region(self, surrogate: HasRegions) -> Region:
        """What this domain means for a surrogate. Raises ``ValueError`` if that lacks it."""
        region = self._default_region(surrogate)
        if self.margin is None:
            return region
        return replace(region, margin=float(self.margin), coverage=math.nan)

    @abstractmethod
    def _default_region(self, surrogate: HasRegions) -> Region: ...


def _is_size(given: float) -> bool:
    return is_finite_number(given) and not isinstance(given, bool) and given >= 0


class FittedDomain(Domain):
    """A domain that ``fit_domains`` fits, and that the surrogate's file holds."""

    @staticmethod
    @abstractmethod
    def fit(points: Array, extent: Array, clusters: int, final: bool) -> Shape:
        """A shape around ``points``. Unless it is ``final`` it only serves to calibrate."""

    @staticmethod
    @abstractmethod
    def load(arrays: list[Array]) -> Shape | None:
        """Undo ``Shape.arrays``, from finite arrays of the right width. ``None`` if malformed."""

    @staticmethod
    def extent(frame: Frame, rows: Array, clusters: int) -> Array:
        """The length along each of the data's principal axes that counts as a distance of 1."""
        return frame.extent

    def _default_region(self, surrogate: HasRegions) -> Region:
        if self.name not in surrogate._regions:
            raise ValueError(
                f"The domain {self.name!r} is fitted to training data, and this surrogate "
                f"{'was saved without it' if surrogate._regions else 'has none'}. Call "
                "surrogate.fit_domains(dataframe), or import it with training_data=dataframe."
            )
        return surrogate._regions[self.name]
