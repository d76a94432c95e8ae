"""Another name for ``idaes_tnn.physics.reactor``, which scripts may import."""

from idaes_tnn.physics.reactor import *  # noqa: F403
