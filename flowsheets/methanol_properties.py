"""Another name for ``idaes_tnn.physics.methanol_properties``, which scripts may import."""

from idaes_tnn.physics.methanol_properties import *  # noqa: F403
