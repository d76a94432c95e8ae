"""Files that torch, Keras and skl2onnx export, against the models that they came from."""

import io
import warnings

import numpy as np
import pandas as pd
import pytest
import torch
from onnx_models import exported, nonlinear, onnx, saved, values
from sklearn import compose, decomposition, ensemble, impute, linear_model, neural_network, svm
from sklearn import preprocessing as pre
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.pipeline import make_pipeline
from torch import nn
from torch.nn import functional as F

from idaes_tnn import TransformerSurrogate
from idaes_tnn.importers.keras_files import keras_on_torch

RNG = np.random.default_rng(0)
BOX = {f"x[{k}]": (0.1 * k - 0.05, 0.1 * k + 0.05) for k in range(6)}


class Function(nn.Module):
    def __init__(self, function, *layers):
        super().__init__()
        self.function, self.layers = function, nn.ModuleList(layers)

    def forward(self, *x):
        return self.function(*x, *self.layers)


def encoder(activation):
    torch.manual_seed(0)
    layer = nn.TransformerEncoderLayer(8, 2, 8, activation=activation, batch_first=True)
    mask = nn.Transformer.generate_square_subsequent_mask(3)
    causal = Function(lambda x, layer: layer(x, mask), layer)
    return nn.Sequential(nn.Linear(2, 8), causal, nn.Flatten(), nn.Linear(24, 2)).eval()


def assert_agrees(surrogate, module, shape):
    rows = torch.tensor(RNG.normal(size=(4, *shape)), dtype=torch.float32)
    theirs = [module(x).detach().numpy().ravel() for x in rows]
    np.testing.assert_allclose(values(surrogate, rows.numpy()), theirs, atol=1e-5)


def assert_as_from_torch(path, module):
    ours = TransformerSurrogate.from_onnx(path, input_bounds=BOX)
    direct = TransformerSurrogate.from_torch(module, torch.zeros(1, 3, 2), input_bounds=BOX)
    assert_agrees(ours, module, (1, 3, 2))
    assert nonlinear(ours) == nonlinear(direct)
    assert (nonlinear(ours)["softmax"], nonlinear(ours)["layer_norm"]) == (1, 2)
    bounds = [np.array(list(x.output_bounds().values())) for x in (ours, direct)]
    np.testing.assert_allclose(*bounds, atol=1e-4 * np.ptp(bounds[1], axis=1).min())


@pytest.mark.parametrize(
    ("opset", "activation"),
    [(14, F.gelu), (16, lambda x: F.gelu(x, approximate="tanh")), (17, F.silu)],
)
def test_a_transformer_has_the_nodes_and_bounds_that_from_torch_gives(tmp_path, opset, activation):
    module = encoder(activation)
    batch = {"input_names": ["x"], "dynamic_axes": {"x": {0: "rows"}}}
    path = exported(tmp_path, module, torch.zeros(2, 3, 2), opset_version=opset, **batch)
    assert_as_from_torch(path, module)


def test_so_has_one_from_the_dynamo_exporter_with_its_external_data(tmp_path):
    module = encoder(F.gelu)
    options = {"dynamo": True, "dynamic_shapes": [{0: "batch"}], "opset_version": 18}
    path = exported(tmp_path, module, torch.zeros(2, 3, 2), **options)
    stored = onnx.load(path, load_external_data=False).graph.initializer
    assert any(map(onnx.external_data_helper.uses_external_data, stored))
    assert_as_from_torch(path, module)


def by_hand(x, mix, norm):
    query, key, value = mix(x).reshape(x.shape[0], x.shape[1], 3, -1).unbind(2)
    scores = (query @ key.transpose(1, 2)).masked_fill(torch.ones(4, 4).triu(1) > 0, -torch.inf)
    return norm(scores.softmax(-1) @ value)[:, -2:]


def overwritten(x):
    y = x.clone()
    y[:, 1:3] = x[:, :2].flip(1).sin()
    return F.pad(y, (1, 2), value=0.5).cumsum(-1).clamp(-1, 2)


torch.manual_seed(0)
LAYERS = {
    "attention": Function(by_hand, nn.Linear(4, 6), nn.LayerNorm([4, 2])),
    "convolutions": nn.Sequential(
        nn.Conv1d(4, 4, 2, padding=2, dilation=2, groups=2),
        nn.BatchNorm1d(4),
        nn.PReLU(4),
        nn.MaxPool1d(2, padding=1),
        nn.ConvTranspose1d(4, 2, 3, 2, 1, 1),
        nn.GroupNorm(1, 2),
        nn.ReflectionPad1d(1),
        nn.AvgPool1d(3, 2, 1),
        nn.Upsample(scale_factor=2, mode="linear"),
    ),
    "LSTM": Function(lambda x, f: f(x)[0], nn.LSTM(4, 2, 2, batch_first=True, bidirectional=True)),
    "GRU": Function(lambda x, f: f(x)[1].squeeze(1), nn.GRU(4, 2, batch_first=True)),
    "RNN": Function(lambda x, f: f(x)[0], nn.RNN(4, 2, nonlinearity="relu", batch_first=True)),
    "overwritten": Function(overwritten),
}


@pytest.mark.parametrize("opset", [11, 18])
@pytest.mark.parametrize("name", LAYERS)
def test_torch_s_layers(tmp_path, name, opset):
    batch = {"input_names": ["x"], "dynamic_axes": {"x": {0: "rows"}}}
    path = exported(tmp_path, LAYERS[name], torch.ones(1, 4, 4), opset_version=opset, **batch)
    assert_agrees(TransformerSurrogate.from_onnx(path), LAYERS[name], (1, 4, 4))


@pytest.mark.parametrize("opset", [7, 9, 10])
def test_the_oldest_opsets(tmp_path, opset):
    layers = nn.Upsample(scale_factor=2), nn.ConstantPad1d(1, 2.0), nn.ReLU6(), nn.Softmax(1)
    module = nn.Sequential(*layers[opset < 9 :])  # Torch exports upsampling from opset 9.
    path = exported(tmp_path, module, torch.ones(1, 2, 3), opset_version=opset)
    assert_agrees(TransformerSurrogate.from_onnx(path), module, (1, 2, 3))


def test_local_functions_several_inputs_and_outputs_and_a_mask(tmp_path):
    def forward(x, u, keep, layer):
        return (layer(x) * keep[..., None]).mean(1), x.sum(1) * u

    module = Function(forward, nn.Sequential(nn.Linear(2, 2), nn.Tanh()))
    example = torch.rand(1, 3, 2), torch.rand(1, 1), torch.tensor([[1, 0, 1]])
    path = exported(
        tmp_path,
        module,
        *example,
        input_names=["x", "u", "keep"],
        output_names=["mean", "total"],
        dynamic_axes={"x": {0: "batch", 1: "steps"}},
        export_modules_as_functions={nn.Sequential},
        opset_version=17,
    )
    assert onnx.load(path).functions
    options = {"input_shapes": {"x": (1, 3, 2)}, "constants": {"keep": [[1, 0, 1]]}}
    for missing, message in [("input_shapes", "'steps'.*input_shapes"), ("constants", "is int64")]:
        with pytest.raises(ValueError, match=message):
            TransformerSurrogate.from_onnx(path, **options | {missing: None})
    point = [np.concatenate(example[:2], axis=None)]
    mean, total = (y.detach().numpy() for y in module(*example))
    both = TransformerSurrogate.from_onnx(path, **options)
    np.testing.assert_allclose(values(both, point), np.hstack([mean, total]), atol=1e-6)
    turned = TransformerSurrogate.from_onnx(path, outputs=["total", "mean"], **options)
    np.testing.assert_allclose(values(turned, point), np.hstack([total, mean]), atol=1e-6)


def test_keras(tmp_path):
    keras = keras_on_torch()
    keras.utils.set_random_seed(0)
    tokens = keras.Input((3, 2))
    x = keras.layers.Conv1D(4, 2, padding="same", activation="gelu")(tokens)
    x = keras.layers.BatchNormalization()(x + keras.layers.MultiHeadAttention(1, 2)(x, x))
    model = keras.Model(tokens, keras.layers.Dense(1)(keras.layers.GRU(2)(x)))
    rows = RNG.normal(size=(4, 3, 2)).astype(np.float32)
    theirs = model(rows).detach().numpy()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        model.export(str(tmp_path / "keras.onnx"), format="onnx", verbose=False)
    surrogate = TransformerSurrogate.from_onnx(tmp_path / "keras.onnx")
    np.testing.assert_allclose(values(surrogate, rows), theirs, atol=1e-5)
    assert [nonlinear(surrogate)[name] for name in ("gelu", "softmax")] == [1, 1]


X = RNG.uniform([300, 1, 0], [400, 5, 1], (30, 3))
Y = np.column_stack([np.sin(X[:, 0] / 30) + X[:, 1], X[:, 1] * X[:, 2]])


def converted(folder, estimator, target, dtype=np.float32):
    to_onnx = pytest.importorskip("skl2onnx").to_onnx
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return saved(folder, to_onnx(estimator.fit(X, target), X[:1].astype(dtype)))


SCALER = pre.StandardScaler()
COLUMNS = [("a", pre.MinMaxScaler(), [0, 2]), ("b", pre.RobustScaler(), [1])]
REGRESSORS = {
    "perceptron": [
        SCALER,
        neural_network.MLPRegressor(hidden_layer_sizes=4, max_iter=5, random_state=0),
    ],
    "polynomial": [impute.SimpleImputer(), SCALER, pre.PolynomialFeatures(), linear_model.Ridge()],
    "columns": [compose.ColumnTransformer(COLUMNS), linear_model.LinearRegression()],
    "components": [SCALER, decomposition.PCA(2), pre.Normalizer(), linear_model.LinearRegression()],
    "support vectors": [SCALER, svm.SVR()],
    "Gaussian process": [SCALER, GaussianProcessRegressor(alpha=0.1)],
}


@pytest.mark.parametrize("name", REGRESSORS)
def test_scikit_learn_s_regressors(tmp_path, name):
    pipeline = make_pipeline(*REGRESSORS[name])
    data = pd.DataFrame(X, columns=["T", "P", "z"])
    path = converted(tmp_path, pipeline, Y[:, 0])
    surrogate = TransformerSurrogate.from_onnx(path, list(data), ["rate"], training_data=data)
    ours = surrogate.evaluate_surrogate(data)["rate"]
    np.testing.assert_allclose(ours, pipeline.predict(X), atol=2e-5)
    assert surrogate.input_bounds()["T"] == (X[:, 0].min(), X[:, 0].max())
    assert surrogate.domain_coverage(data) == 1


def test_a_float64_file_keeps_its_digits_and_is_saved(tmp_path):
    pipeline = make_pipeline(*REGRESSORS["perceptron"])
    surrogate = TransformerSurrogate.from_onnx(converted(tmp_path, pipeline, Y, np.float64))
    surrogate.save(stream := io.StringIO())
    loaded = TransformerSurrogate.load(io.StringIO(stream.getvalue()))
    np.testing.assert_allclose(values(loaded, X), pipeline.predict(X), atol=1e-12)


@pytest.mark.parametrize(
    "classifier",
    [linear_model.LogisticRegression(), neural_network.MLPClassifier((3,), max_iter=5)],
)
@pytest.mark.parametrize("cuts", [[3], [2.5, 4]])
def test_a_classifier_gives_its_probabilities_but_not_its_label(tmp_path, classifier, cuts):
    pipeline = make_pipeline(pre.StandardScaler(), classifier)
    path = converted(tmp_path, pipeline, np.digitize(Y[:, 0], cuts))
    with pytest.raises(ValueError, match=r"class label jumps.*outputs=\['output_probability'\]"):
        TransformerSurrogate.from_onnx(path)
    surrogate = TransformerSurrogate.from_onnx(path, outputs=["output_probability"])
    np.testing.assert_allclose(values(surrogate, X), pipeline.predict_proba(X), atol=1e-5)


def test_trees_are_refused_with_advice(tmp_path):
    path = converted(tmp_path, ensemble.RandomForestRegressor(2), Y[:, 0])
    with pytest.raises(ValueError, match="'TreeEnsembleRegressor'.*step function.*Trainer"):
        TransformerSurrogate.from_onnx(path)
