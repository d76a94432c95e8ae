"""One zoo of very small imported models, for every interpreter to pass.

``ZOO[name]()`` gives a cached ``Entry``. ``zoo_more.MORE`` adds the Keras and PatchTST models.
"""

from collections.abc import Callable
from functools import cache, partial
from typing import NamedTuple

import numpy as np
import torch
from forecasters import arguments, forecaster, generate, imported
from torch_models import MODELS, seeded
from zoo_more import MORE

from idaes_tnn import TransformerSurrogate


class Entry(NamedTuple):
    surrogate: TransformerSurrogate  # With finite input bounds.
    original: Callable  # The framework's own model, from (points, inputs) to (points, outputs).

    @property
    def box(self):
        """The lower and the upper bounds of the inputs."""
        return np.array(list(self.surrogate.input_bounds().values())).T

    def points(self, count, seed=0):
        return np.random.default_rng(seed).uniform(*self.box, (count, self.surrogate.n_inputs()))


def _from_torch(name):
    def original(points):
        results = [model(torch.tensor(point).reshape(1, *shape)) for point in points]
        return np.array([getattr(y, "logits", y).detach().flatten().numpy() for y in results])

    model, shape = seeded(name)
    surrogate = TransformerSurrogate.from_torch(model, torch.rand(1, *shape))
    model.double().eval()
    return surrogate, original


def _from_forecaster(history, **settings):
    def original(points):
        past = np.broadcast_to(points.reshape(len(points), -1, 2), (len(points), 3, 2))
        given = arguments(model.config)
        time = {k: np.tile(v, (len(points), 1, 1)) for k, v in given.items() if "time" in k}
        return generate(model, past, **time).reshape(len(points), -1)

    small = {"d_model": 4, "context_length": 2, "prediction_length": 2, "lags_sequence": [1]}
    model = forecaster(**small | settings)
    return imported(model, history=history), original


def _entry(make):
    """A surrogate without bounds gets a box in which its inputs differ and none is near zero."""
    surrogate, original = make()
    if surrogate.input_bounds() is None:
        labels = surrogate.input_labels()
        centres = 0.5 + 0.4 * (np.arange(len(labels)) * 3 % 5)
        bounds = {label: (c - 0.1, c + 0.1) for label, c in zip(labels, centres)}
        surrogate = TransformerSurrogate(surrogate.graph, labels, surrogate.output_labels(), bounds)
    return Entry(surrogate, original)


_MAKERS = {
    **{name: partial(_from_torch, name) for name in MODELS},
    "forecaster_constant": partial(_from_forecaster, "constant", activation_function="relu"),
    "forecaster_free_scaled": partial(_from_forecaster, "free", scaling="std"),
    **MORE,
}
ZOO = {name: cache(partial(_entry, make)) for name, make in _MAKERS.items()}
