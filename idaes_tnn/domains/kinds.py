"""What a user asks for with ``build_model(surrogate, domain=...)``."""

from __future__ import annotations

import math
from dataclasses import dataclass
from numbers import Real
from typing import Any, ClassVar

from idaes_tnn.common.choices import check_choice


@dataclass(frozen=True)
class Domain:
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

    def __post_init__(self) -> None:
        if self.margin is not None and not (_is_finite(self.margin) and self.margin >= 0):
            raise ValueError(f"margin must be a finite number, zero or more, not {self.margin!r}.")
        if self.penalty is not None and not (_is_finite(self.penalty) and self.penalty > 0):
            raise ValueError(
                f"penalty must be a finite number above zero, not {self.penalty!r}. It counts "
                "against the objective in either sense. Leave it out for a hard domain."
            )


class Box(Domain):
    """The surrogate's input bounds."""

    name = "box"


class ConvexHull(Domain):
    """Convex combinations of the outermost training rows."""

    name = "convex_hull"


class Ellipsoid(Domain):
    """The ellipsoid of the training rows' mean and covariance that just holds them all."""

    name = "ellipsoid"


class Clusters(Domain):
    """The union of the hulls of clusters of training rows, for data with holes."""

    name = "clusters"


KINDS = {kind.name: kind for kind in (Box, ConvexHull, Ellipsoid, Clusters)}


def as_domain(given: Any) -> Domain:
    """A name, or one of the classes above, as an instance."""
    if type(given) in KINDS.values():
        return given
    if isinstance(given, type) and given in KINDS.values():
        return given()
    check_choice("domain", given if isinstance(given, str) else repr(given), KINDS)
    return KINDS[given]()


def _is_finite(number: Any) -> bool:
    return isinstance(number, Real) and not isinstance(number, bool) and math.isfinite(number)
