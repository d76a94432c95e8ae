"""The private modules by which a .keras file names Keras's parts."""

from zoo_more import functional, layers

from idaes_tnn._compat.keras import CLASS_MODULES, FUNCTION_MODULES
from idaes_tnn.importers.keras_files import keras_on_torch


def test_keras_names_its_parts_by_the_modules_that_are_allowed():
    keras = keras_on_torch()
    model = functional((2,), lambda x: keras.ops.tanh(layers.Dense(1)(x)))
    saved = keras.saving.serialize_keras_object(model)
    modules = [entry["module"] for entry in (saved, *saved["config"]["layers"])]
    assert any(".src." in module for module in modules)
    assert all(map(CLASS_MODULES.fullmatch, modules))
    assert FUNCTION_MODULES.fullmatch(keras.activations.relu.__module__)
