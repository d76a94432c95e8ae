"""Keras models and files against Keras itself, and what a file is never allowed to do."""

import json
import os
import subprocess
import sys
import zipfile
from collections import Counter

import numpy as np
import pytest
import torch
from zoo_more import KERAS, functional, keras, layers, ops, shaken

from idaes_tnn import TransformerSurrogate
from idaes_tnn.graph import evaluate
from idaes_tnn.importers.keras_files import keras_on_torch

from_keras = TransformerSurrogate.from_keras


def assert_agrees(surrogate, model, shape):
    points = np.random.default_rng(3).normal(size=(8, *shape)).astype("float32")
    expected = model.predict_on_batch(points).reshape(8, -1)
    assert evaluate(surrogate.graph, points.reshape(8, -1)) == pytest.approx(expected, abs=5e-6)


@pytest.mark.parametrize("name", KERAS)
def test_a_file_gives_keras_s_predictions(name, tmp_path):
    model = KERAS[name]()
    model.save(tmp_path / "model.keras")
    assert_agrees(from_keras(tmp_path / "model.keras"), model, model.input_shape[1:])


def test_attention_and_norms_stay_whole_and_the_model_is_untouched():
    model = KERAS["keras_encoder"]()
    before = [(w.value, w.numpy().copy()) for w in model.weights]
    surrogate = from_keras(model, output_labels=["a", "b"])
    assert surrogate.input_labels()[-1] == "x[11]" and surrogate.output_labels() == ["a", "b"]
    counts = Counter(node.op for node in surrogate.graph.nodes)
    assert [counts[op] for op in ("layer_norm", "softmax", "elementwise")] == [1, 1, 1]
    assert model.training
    for weight, (tensor, values) in zip(model.weights, before):
        assert weight.value is tensor and tensor.dtype == torch.float32 and tensor.requires_grad
        assert np.array_equal(weight.numpy(), values)


def test_causal_masks_become_masks():
    nodes = from_keras(KERAS["keras_causal"]()).graph.nodes
    masks = [np.broadcast_to(n.params["mask"], n.shape) for n in nodes if n.op == "softmax"]
    assert len(masks) == 2 and all((mask == np.tri(3, dtype=bool)).all() for mask in masks)


def test_attention_over_several_axes_is_one_softmax():
    mask = np.tri(4, dtype=bool).reshape(1, 2, 2, 2, 2)
    attention = layers.MultiHeadAttention(1, 2)
    model = functional((2, 2, 3), lambda x: attention(x, x, attention_mask=mask))
    surrogate = from_keras(model)
    counts = Counter(node.op for node in surrogate.graph.nodes)
    assert (counts["softmax"], counts["elementwise"]) == (1, 0)
    assert_agrees(surrogate, model, (2, 2, 3))


def test_a_stateful_layer_keeps_its_state():
    layer = layers.SimpleRNN(2, stateful=True)
    from_keras(functional((3, 1), layer, batch_size=1))
    assert not layer.states[0].numpy().any()


def test_a_file_with_a_compiled_model_inside(tmp_path):
    inner = keras.Sequential([keras.Input((2,)), layers.Dense(2, kernel_regularizer="l2")])
    inner.compile("adam", "mse", metrics=["mae"])
    model = functional((2,), lambda x: ops.tanh(inner(x))[:, :1] * 2.0)
    model.save(tmp_path / "model.keras")
    assert_agrees(from_keras(tmp_path / "model.keras"), model, (2,))


BODIES = {
    "dot attention": lambda x: layers.Attention(use_scale=True)([x, x]),
    "additive attention": lambda x: layers.AdditiveAttention()([x, x]),
    "grouped queries": lambda x: layers.GroupQueryAttention(2, 2, 1)(x, x),
    "normalisation": lambda x: layers.Rescaling(2, 1)(layers.Normalization(-1, 1.0, 4.0)(x)),
    "norm over two axes": lambda x: layers.LayerNormalization([1, 2])(x),
    "shapes": lambda x: layers.Flatten()(layers.Concatenate()([x, layers.Permute((1, 2))(x)])),
    "slices": lambda x: layers.RepeatVector(2)(x[:, -1]) * ops.mean(x, 1, keepdims=True),
    "convolution": lambda x: layers.MaxPooling1D()(layers.Conv1D(2, 2, padding="causal")(x)),
    "activations": lambda x: layers.LeakyReLU()(layers.Dense(3, "silu")(layers.ReLU()(x))),
    "lambda": lambda x: layers.Lambda(lambda v: v * v + 1)(x),
    "time distributed": lambda x: layers.TimeDistributed(layers.Dense(2, "softplus"))(x),
}


@pytest.mark.parametrize("name", BODIES)
def test_layers(name):
    model = functional((3, 4), BODIES[name])
    assert_agrees(from_keras(model), model, (3, 4))


def test_a_subclassed_model_needs_to_have_been_called():
    class Model(keras.Model):
        def __init__(self):
            super().__init__()
            self.dense = layers.Dense(2, "tanh")

        def call(self, x):
            return self.dense(x)

    with pytest.raises(ValueError, match="shape of its input"):
        from_keras(model := Model())
    model(np.zeros((5, 3), "float32"))
    assert_agrees(from_keras(shaken(model)), model, (3,))


def test_several_inputs_and_outputs_are_joined_in_order():
    a, b = keras.Input((2,)), keras.Input((2, 1))
    model = keras.Model([a, b], [ops.exp(b), a * b[..., 0]])
    found = evaluate(from_keras(model).graph, np.array([[1.0, 2, 3, 4]]))
    assert found[0] == pytest.approx([np.exp(3), np.exp(4), 3, 8], rel=1e-12)


def test_models_that_cannot_be_surrogates():
    with pytest.raises(ValueError, match="fixed length"):
        from_keras(functional((None, 2), layers.Dense(1)))
    with pytest.raises(ValueError, match="int32"):
        from_keras(functional((2,), layers.Embedding(3, 2), dtype="int32"))
    with pytest.raises(ValueError, match="(?s)(?=.*stairs)(?=.*floor)"):
        from_keras(functional((2,), layers.Lambda(lambda x: ops.floor(x), name="stairs")))
    with pytest.raises(TypeError, match="from_torch"):
        from_keras(torch.nn.Linear(1, 1))


def edited(folder, change=lambda layer: None, weights="model.weights.h5"):
    """A file whose last layer has been changed in its config.json."""
    functional((2,), layers.Dense(1)).save(folder / "plain.keras")
    with (
        zipfile.ZipFile(folder / "plain.keras") as old,
        zipfile.ZipFile(folder / "edited.keras", "w") as new,
    ):
        config = json.loads(old.read("config.json"))
        change(config["config"]["layers"][-1])
        new.writestr("config.json", json.dumps(config))
        new.writestr(weights, old.read("model.weights.h5"))
    return folder / "edited.keras"


def activation(module, name):
    function = {"module": module, "class_name": "function", "config": name}
    return lambda layer: layer["config"].update(activation=function)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda layer: layer.update(module="this"), "never allowed to import"),
        (lambda layer: layer.update(class_name="TorchModuleWrapper"), "TorchModuleWrapper"),
        (lambda layer: layer.update(class_name="StringLookup"), "open other files"),
        (lambda layer: layer.update(module=None, class_name="Mine"), "register_keras_serializable"),
        (activation("keras.config", "enable_unsafe_deserialization"), "never allowed"),
        (activation("keras", "config.enable_unsafe_deserialization"), "never allowed"),
    ],
)
def test_a_file_may_name_only_building_blocks(change, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        from_keras(edited(tmp_path, change))


def test_a_lambda_in_a_file_is_refused_before_keras_reads_it(tmp_path, monkeypatch):
    functional((2,), layers.Lambda(lambda x: x + 1)).save(tmp_path / "model.keras")
    monkeypatch.delattr(keras.saving, "load_model")
    with pytest.raises(ValueError, match="has a Lambda.*If you trust"):
        from_keras(tmp_path / "model.keras")


def test_other_files(tmp_path):
    with pytest.raises(ValueError, match="pickles"):
        from_keras(edited(tmp_path, weights="model.weights.npz"))
    with pytest.raises(FileNotFoundError):
        from_keras(tmp_path / "absent.keras")
    (tmp_path / "old.h5").write_bytes(b"\x89HDF")
    with pytest.raises(ValueError, match="not a .keras file"):
        from_keras(tmp_path / "old.h5")


def test_another_back_end_or_no_keras(monkeypatch, tmp_path):
    monkeypatch.setattr(keras.config, "backend", lambda: "jax")
    with pytest.raises(RuntimeError, match="not 'jax'.*KERAS_BACKEND=torch"):
        keras_on_torch()
    monkeypatch.setitem(sys.modules, "keras", None)
    monkeypatch.delenv("KERAS_BACKEND", raising=False)
    monkeypatch.setenv("KERAS_HOME", str(tmp_path))
    with pytest.raises(ImportError, match=r"idaes-tnn\[keras\]"):
        keras_on_torch()
    assert "KERAS_BACKEND" not in os.environ
    (tmp_path / "keras.json").write_text('{"backend": "jax"}')
    with pytest.raises(RuntimeError, match="not 'jax'"):
        keras_on_torch()


def test_torch_is_chosen_over_the_default_that_keras_writes(tmp_path):
    (tmp_path / "keras.json").write_text('{"backend": "tensorflow"}')
    code = f"import runpy; k = runpy.run_path({keras_on_torch.__code__.co_filename!r})\n"
    code += "print(k['keras_on_torch']().config.backend())"
    env = os.environ | {"KERAS_HOME": str(tmp_path), "KERAS_BACKEND": ""}
    assert subprocess.check_output([sys.executable, "-c", code], env=env).split() == [b"torch"]


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "mixed_float16", "float32", "float64"])
def test_every_precision_imports(dtype):
    def body(x):
        x = layers.LayerNormalization(dtype=dtype)(layers.Dense(4, "gelu", dtype=dtype)(x))
        return layers.Dense(2, dtype=dtype)(x)

    model, points = functional((3,), body), np.random.default_rng(0).random((5, 3), "float32")
    surrogate = from_keras(model, input_bounds={f"x[{i}]": (0, 1) for i in range(3)})
    expected = model(points).detach().double().numpy()
    assert evaluate(surrogate.graph, points) == pytest.approx(
        expected, abs=0.1 if "16" in dtype else 1e-5
    )


@pytest.mark.parametrize(
    "body",
    [
        lambda x: layers.UnitNormalization()(x),
        lambda x: ops.normalize(x, order=1),
        lambda x: layers.Dot(1, normalize=True)([x, ops.flip(x, 1)]),
        lambda x: layers.RMSNormalization(epsilon=1e-9)(x) / 3**0.5,
        lambda x: ops.clip(x, -1e12, 1e12) / 2,
        lambda x: layers.ReLU(max_value=1e12)(x) / 2,
    ],
)
def test_norms_and_wide_limits_are_exact_and_tightly_bounded(body):
    x = keras.Input((3,))
    model = keras.Model(x, body(x))
    surrogate = from_keras(model, input_bounds={f"x[{i}]": (-2, 2) for i in range(3)})
    points = np.outer([1, 1e-4, 1e-7, 1e-9], [1, -2, 0.5]).astype("float32")
    assert evaluate(surrogate.graph, points) == pytest.approx(
        model.predict_on_batch(points), 1e-5, 0
    )
    assert np.abs(list(surrogate.output_bounds().values())).max() <= 1 + 1e-6
