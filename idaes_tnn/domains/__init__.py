"""Input domains, which keep an optimiser where the training data is. See docs/domains.md."""

from idaes_tnn.domains.kinds import Box, Clusters, ConvexHull, Ellipsoid
from idaes_tnn.domains.solving import add_penalties

__all__ = ["Box", "Clusters", "ConvexHull", "Ellipsoid", "add_penalties"]
