"""A trained network as plain arrays, which a surrogate keeps so that training can continue."""

from __future__ import annotations

import math
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from pyomo.common.config import ConfigDict

from idaes_tnn.graph import Array
from idaes_tnn.graph.serialise import decode_arrays, encode_array
from idaes_tnn.learning.scaling import varies
from idaes_tnn.learning.settings import NetworkShape, copied


class Snapshot(NamedTuple):
    """``arrays`` are the columns' ``mean`` and ``spread``, and then the network's state."""

    inputs: list[str]
    outputs: list[str]
    steps: bool
    shape: NetworkShape
    penalty: float | None  # The weight that ``certifiable`` had or found, if it was on.
    arrays: dict[str, Array]

    def can_continue(self, settings: ConfigDict, table: pd.DataFrame) -> bool:
        """Whether these weights suit the settings, and take notice of every column that varies."""
        given = {setting.name(): setting.value() for setting in settings.user_values()}
        if any(given.get(name) not in (None, kept) for name, kept in self.shape._asdict().items()):
            return False
        if settings.certifiable and self.penalty is None and not settings.architecture:
            return False
        values, ignored = table[self.inputs + self.outputs].to_numpy(), self.arrays["spread"] == 0
        return not varies(np.vstack([values, self.arrays["mean"]])[:, ignored]).any()

    def inherited(self, settings: ConfigDict) -> ConfigDict:
        """The settings, with this network's shape and penalty where they leave those open."""
        given = {s.name() for s in settings.user_values() if s.value() is not None}
        kept, found = self.shape._asdict(), copied(settings)
        newly_certifiable = settings.certifiable and self.penalty is None
        default = None if newly_certifiable else self.shape.architecture
        if (settings.architecture or default) != self.shape.architecture:
            kept = {"activation": self.shape.activation}
        elif settings.width != self.shape.width and "width" in given:
            del kept["feed_forward"]
        for name, value in (kept | {"certifiable": self.penalty}).items():
            if name not in given:
                found[name] = value
        return found

    def encode(self) -> dict[str, Any]:
        arrays = {name: encode_array(array) for name, array in self.arrays.items()}
        return self._asdict() | {"shape": self.shape._asdict(), "arrays": arrays}

    @classmethod
    def decode(cls, data: dict[str, Any], inputs: list[str], outputs: list[str]) -> Self:
        """Undo ``encode``, for a surrogate with these labels."""
        arrays = dict(zip(data["arrays"], decode_arrays(list(data["arrays"].values()))))
        found = cls(**data)._replace(shape=NetworkShape(**data["shape"]), arrays=arrays)
        same = (sorted(found.inputs), sorted(found.outputs)) == (sorted(inputs), sorted(outputs))
        if not same or {arrays["mean"].shape, arrays["spread"].shape} != {(len(inputs + outputs),)}:
            raise ValueError("its training state has other labels")
        # So that no shape can ask for more memory than the file's own arrays take.
        shape, entries = found.shape, sum(array.size for array in arrays.values())
        sizes = shape.layers, shape.feed_forward, shape.width if shape.architecture != "mlp" else 1
        if math.prod(sizes) > entries or not 0 <= (found.penalty or 0) < math.inf:
            raise ValueError("its training state has impossible settings")
        return found
