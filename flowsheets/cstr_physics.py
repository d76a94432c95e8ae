"""Another name for ``idaes_tnn.physics.cstr``, which scripts may import."""

from idaes_tnn.physics.cstr import *  # noqa: F403
