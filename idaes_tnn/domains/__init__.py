"""Input domains, which keep an optimiser where the training data is. See docs/domains.md."""

from idaes_tnn.domains.kinds import KINDS
from idaes_tnn.domains.kinds.box import Box
from idaes_tnn.domains.kinds.clusters import Clusters
from idaes_tnn.domains.kinds.convex_hull import ConvexHull
from idaes_tnn.domains.kinds.ellipsoid import Ellipsoid
from idaes_tnn.domains.solving import add_penalties

__all__ = ["Box", "Clusters", "ConvexHull", "Ellipsoid", "add_penalties"]
# Every kind can be imported from here. The names above are for tools that read without running.
globals().update({kind.__name__: kind for kind in KINDS.values()})
