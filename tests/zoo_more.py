"""Very small Keras and PatchTST models, for the zoo."""

from contextlib import contextmanager
from functools import partial

import numpy as np
import torch
import transformers

from idaes_tnn import TransformerSurrogate
from idaes_tnn.importers.keras_files import keras_on_torch

keras = keras_on_torch()
layers, ops = keras.layers, keras.ops


def patchtst(**settings):
    """A model whose every weight and running statistic matters."""
    small = {"num_input_channels": 2, "context_length": 5, "prediction_length": 2}
    small |= {"patch_length": 2, "patch_stride": 2, "d_model": 4, "num_attention_heads": 2}
    small |= {"num_hidden_layers": 1, "ffn_dim": 5, "num_parallel_samples": 1}
    torch.manual_seed(0)
    model = transformers.PatchTSTForPrediction(transformers.PatchTSTConfig(**small | settings))
    for name, value in model.state_dict().items():
        if value.is_floating_point():
            value += 0.3 * (torch.rand_like if "_var" in name else torch.randn_like)(value)
    return model


def shaken(model):
    """The Keras model, with seeded weights that all matter."""
    rng = np.random.default_rng(0)
    for weight in model.weights:
        low = 0.5 if "variance" in weight.name or weight.name == "gamma" else -0.8
        weight.assign(rng.uniform(low, 0.8, weight.shape))
    return model


def functional(shape, body, **options):
    x = keras.Input(shape, **options)
    return shaken(keras.Model(x, body(x)))


@keras.saving.register_keras_serializable(package="zoo")
class Block(keras.Layer):
    """A subclassed layer: learned positions, attention written by hand and a gated MLP."""

    def build(self, shape):
        self.positions = self.add_weight(shape=shape[1:])
        self.norm, self.project = layers.RMSNormalization(epsilon=1e-2), layers.Dense(12)
        self.norm.build(shape)
        self.project.build(shape)

    def call(self, x):
        query, key, value = ops.split(self.project(self.norm(x + self.positions)), 3, axis=-1)
        mixed = ops.softmax(ops.einsum("bqd,bkd->bqk", query, key) / 2) @ value
        return x + mixed * ops.sigmoid(query)


def keras_encoder():
    def body(x):
        normed = layers.LayerNormalization(epsilon=1e-2)(x)
        x = x + layers.MultiHeadAttention(2, 2, dropout=0.1)(normed, normed)
        x = layers.Add()([x, layers.Dense(4)(layers.Dropout(0.5)(layers.Dense(5, "relu")(x)))])
        return layers.Dense(2)(layers.GlobalAveragePooling1D()(x))

    return functional((3, 4), body)


def keras_causal():
    def body(x):
        x = layers.MultiHeadAttention(2, 2, dropout=0.1)(x, x, use_causal_mask=True)
        x = layers.MultiHeadAttention(1, 3)(x, x, use_causal_mask=True)
        return layers.Dense(1, "tanh")(x)

    return functional((3, 2), body)


def keras_sequential():
    stack = [layers.Conv1D(4, 2, strides=2, activation="gelu"), layers.BatchNormalization()]
    stack += [Block(), layers.GlobalMaxPooling1D(), layers.Dense(3, "softmax")]
    return shaken(keras.Sequential([keras.Input((6, 1)), *stack]))


KERAS = {make.__name__: make for make in (keras_encoder, keras_causal, keras_sequential)}


@contextmanager
def in_float64():
    """So that Keras is as exact an oracle as torch is."""
    config = keras.config
    before = config.x64_mode(), config.floatx(), config.dtype_policy()
    setters = config.set_x64_mode, config.set_floatx, config.set_dtype_policy
    try:
        for setter, value in zip(setters, ("explicit_x64", "float64", "float64")):
            setter(value)
        yield
    finally:
        for setter, value in zip(setters, before):
            setter(value)


def _from_keras(make):
    def original(points):
        with in_float64(), torch.no_grad():
            x = torch.tensor(points).reshape(-1, *model.input_shape[1:])
            return model(x, training=False).reshape(len(x), -1).numpy()

    with in_float64():
        model = make()
        return TransformerSurrogate.from_keras(model), original


def _from_patchtst(**settings):
    def original(points):
        with torch.no_grad():
            past = torch.tensor(points).reshape(-1, 5, 2)
            return model(past).prediction_outputs.reshape(len(past), -1).numpy()

    model = patchtst(**settings).double().eval()
    return TransformerSurrogate.from_huggingface(model, ["a", "b"], history="free"), original


# Each gives (surrogate, original), where original maps (points, inputs) to (points, outputs).
MORE = {
    **{name: partial(_from_keras, make) for name, make in KERAS.items()},
    "patchtst": _from_patchtst,
    "patchtst_across_channels": partial(
        _from_patchtst,
        scaling=None,
        norm_type="layernorm",
        pre_norm=False,
        channel_attention=True,
        use_cls_token=True,
    ),
}
