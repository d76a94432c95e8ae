"""Imports against scikit-learn's own predict, on other points than the import's check uses."""

import pickle
import sys

import numpy as np
import pandas as pd
import pyomo.environ as pyo
import pytest
from idaes.core.surrogate.surrogate_block import SurrogateBlock
from scipy.special import expit, logit
from sklearn import feature_selection as selection
from sklearn import linear_model as linear
from sklearn import preprocessing as pre
from sklearn.base import clone
from sklearn.compose import ColumnTransformer, TransformedTargetRegressor, make_column_selector
from sklearn.cross_decomposition import PLSRegression
from sklearn.decomposition import PCA, IncrementalPCA, TruncatedSVD
from sklearn.ensemble import RandomForestRegressor
from sklearn.experimental import enable_iterative_imputer  # noqa: F401
from sklearn.impute import IterativeImputer, KNNImputer, SimpleImputer
from sklearn.model_selection import GridSearchCV
from sklearn.multioutput import MultiOutputRegressor, RegressorChain
from sklearn.neighbors import KNeighborsRegressor
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.pipeline import FeatureUnion, Pipeline
from sklearn.pipeline import make_pipeline as pipe
from sklearn.preprocessing import FunctionTransformer as Function
from sklearn.preprocessing import PolynomialFeatures as Polynomial
from sklearn.svm import SVR, LinearSVR
from sklearn.tree import DecisionTreeRegressor

from idaes_tnn import TransformerSurrogate

pytestmark = pytest.mark.filterwarnings("ignore")
from_sklearn = TransformerSurrogate.from_sklearn
Ridge = linear.Ridge

NAMES = ["T", "P", "F"]
RNG = np.random.default_rng(0)
X = pd.DataFrame(RNG.uniform(1, 3, (40, 3)), columns=NAMES)
Y = np.column_stack([X["T"] * X.P + X.F, 2 + np.sin(X["T"]) + X.F / X.P, X.P + 1])
WIDER = pd.DataFrame(RNG.uniform(0.5, 3.5, (30, 3)), columns=NAMES)  # so that a clip shows


def mlp(activation="tanh", **settings):
    return MLPRegressor(
        hidden_layer_sizes=(4, 3), activation=activation, max_iter=5, random_state=1, **settings
    )


def target(transformer):
    return TransformedTargetRegressor(Ridge(), transformer=transformer, check_inverse=False)


def assert_agrees(model, points=WIDER, surrogate=None):
    surrogate = surrogate or from_sklearn(model)
    expected = model.predict(points).reshape(len(points), -1)
    assert surrogate.evaluate_surrogate(points).to_numpy() == pytest.approx(expected, rel=1e-9)


class Renamed(Ridge):
    def describe(self):
        return "a subclass that predicts as its base does"


ONE_OUTPUT = [
    *(linear.LinearRegression(fit_intercept=False), Renamed(), linear.RidgeCV()),
    *(linear.Lasso(0.1), linear.LassoCV(cv=2), linear.ElasticNet(0.1), linear.LassoLarsIC()),
    *(linear.HuberRegressor(), linear.BayesianRidge(), linear.ARDRegression()),
    *(linear.SGDRegressor(random_state=0), linear.QuantileRegressor(alpha=0)),
    *(linear.RANSACRegressor(random_state=0), linear.OrthogonalMatchingPursuit()),
    *(LinearSVR(random_state=0), SVR(kernel="linear"), PLSRegression(2)),
    *(linear.PoissonRegressor(), linear.GammaRegressor(), linear.TweedieRegressor(power=1.5)),
    *(linear.TweedieRegressor(), linear.TweedieRegressor(link="log")),
    linear.TweedieRegressor(power=1, link="identity"),
    selection.RFECV(Ridge(), cv=2),
    TransformedTargetRegressor(Ridge(), func=np.log10, inverse_func=lambda y: 10**y),
    GridSearchCV(Pipeline([("a", "passthrough"), ("b", Ridge())]), {"b__alpha": [1, 9]}, cv=2),
]
SEVERAL_OUTPUTS = [
    *map(mlp, ("identity", "logistic", "tanh", "relu")),
    *([mlp(loss="poisson")] if "loss" in mlp().get_params() else []),
    *(Ridge(), linear.MultiTaskLasso(0.1), PLSRegression(2)),
    MultiOutputRegressor(pipe("passthrough", pre.StandardScaler(), linear.HuberRegressor())),
    RegressorChain(linear.PoissonRegressor(), order=[1, 2, 0]),
    pipe(pre.StandardScaler(), pipe(pipe(Polynomial(), None), target(pre.RobustScaler()))),
    *map(target, (pre.StandardScaler(), pre.MinMaxScaler((-1, 2), clip=True), pre.MaxAbsScaler())),
    *map(target, (PCA(2), PCA(2, whiten=True), TruncatedSVD(2))),
    target(pipe(Function(np.log1p, np.expm1), pre.StandardScaler(with_mean=False))),
    target(
        Function(
            lambda y, top: logit(y / top),
            lambda y, top: top * expit(y),
            kw_args={"top": 20},
            inv_kw_args={"top": 20},
        )
    ),
]
BY_COLUMNS = [
    ("log", Function(np.log), ["F", "T"]),
    ("range", Polynomial(), slice("T", "P")),
    ("mask", "passthrough", [False, True, False]),
    ("last", pre.MinMaxScaler(), [-1]),
    ("found", PCA(1), make_column_selector("T|F")),
    ("none", pre.OneHotEncoder(), []),
    ("unused", "drop", [0]),
]
STEPS = [
    *(pre.StandardScaler(with_mean=m, with_std=s) for m in (True, False) for s in (True, False)),
    *(pre.RobustScaler(unit_variance=True), pre.RobustScaler(with_centering=False)),
    pre.RobustScaler(with_scaling=False),
    *(pre.MinMaxScaler(), pre.MinMaxScaler((-2, 1), clip=True), pre.MaxAbsScaler()),
    *([pre.MaxAbsScaler(clip=True)] if "clip" in pre.MaxAbsScaler().get_params() else []),
    *(PCA(2), PCA(whiten=True), IncrementalPCA(2), TruncatedSVD(2)),
    *(Polynomial(4), Polynomial((3, 4), include_bias=False), Polynomial(1), Polynomial((0, 0))),
    Polynomial(5, interaction_only=True),
    *(selection.SelectKBest(selection.f_regression, k=2), selection.VarianceThreshold()),
    selection.SelectFromModel(DecisionTreeRegressor(random_state=0)),
    ColumnTransformer(BY_COLUMNS, transformer_weights={"log": 3}),
    ColumnTransformer([("a", pre.StandardScaler(), ["P"])], remainder="passthrough"),
    ColumnTransformer([("a", "drop", [0])], remainder=Polynomial()),
    pipe(
        Polynomial().set_output(transform="pandas"), ColumnTransformer([("a", PCA(), ["T P", "F"])])
    ),
    FeatureUnion(
        [("a", "passthrough"), ("b", Function(np.sin)), ("c", "drop")], transformer_weights={"b": 2}
    ),
    *map(Function, (None, np.log2, np.exp2, np.sqrt, np.square, np.reciprocal, np.cos, np.tanh)),
    *map(Function, (np.sinh, np.cosh, np.negative, np.radians)),
    Function(lambda x: np.clip(abs(x - 2) ** 1.5, 0.1, 0.9) + np.tan(x / 4) - np.maximum(x, 2)),
    Function(lambda x: np.column_stack([1 / x[:, 0], x[:, 1:] * x[:, [0]]]), validate=True),
]


@pytest.mark.parametrize("model", ONE_OUTPUT, ids=lambda model: type(model).__name__)
def test_a_regressor_agrees(model):
    assert_agrees(clone(model).fit(X, Y[:, 0]))


@pytest.mark.parametrize("model", SEVERAL_OUTPUTS, ids=lambda model: type(model).__name__)
def test_several_outputs_agree(model):
    assert_agrees(clone(model).fit(X, Y))


@pytest.mark.parametrize("step", STEPS, ids=lambda step: type(step).__name__)
def test_a_step_agrees(step):
    assert_agrees(pipe(clone(step), Ridge()).fit(X, Y[:, 0]))


@pytest.mark.parametrize("keep", [False, True])
@pytest.mark.parametrize("imputer", [SimpleImputer, KNNImputer, IterativeImputer])
def test_an_imputer_drops_empty_columns_and_adds_indicators(imputer, keep):
    gaps = X.assign(P=np.nan, F=X.F.mask(X.F > 2.5))
    model = pipe(imputer(add_indicator=True, keep_empty_features=keep), mlp())
    model.fit(gaps.to_numpy(copy=True), Y)
    found = from_sklearn(model, NAMES).evaluate_surrogate(WIDER).to_numpy()
    assert found == pytest.approx(model.predict(WIDER.values.copy()), rel=1e-9)


def test_float32_weights_and_sparse_coefficients_agree_in_float64():
    inner = pipe(pre.MinMaxScaler(), pre.StandardScaler(), PCA(whiten=True), mlp())
    model = TransformedTargetRegressor(
        inner, transformer=pipe(pre.MinMaxScaler(), PCA(whiten=True))
    )
    assert_agrees(model.fit(X.astype("float32"), Y.astype("float32")))
    assert_agrees(linear.SGDRegressor(random_state=0).fit(X, Y[:, 0]).sparsify())


def test_a_polynomial_whose_terms_cancel_is_imported():
    far = X[["T"]] + 500
    model = pipe(Polynomial(4), pre.StandardScaler(), linear.LinearRegression()).fit(far, Y[:, 1])
    found = from_sklearn(model, training_data=far).evaluate_surrogate(far)["y[0]"]
    assert found.to_numpy() == pytest.approx(model.predict(far), rel=1e-4)


def test_a_polynomial_past_the_size_limit_is_refused():
    wide = np.ones((2, 400))
    model = pipe(Polynomial(3).fit(wide), Ridge().fit(X, Y))
    with pytest.raises(ValueError, match="'polynomialfeatures'.*10,827,000 terms.*too large"):
        from_sklearn(model)


def test_labels_bounds_and_domains_come_from_the_fit_and_the_data():
    model = pipe("passthrough", mlp()).fit(X, Y[:, 0])
    before = pickle.dumps(model)
    surrogate = from_sklearn(model, None, ["y"], {"T": (0, 9)}, training_data=X[["F", "T", "P"]])
    assert surrogate.input_labels() == NAMES and "convex_hull" in surrogate.domains
    assert surrogate.input_bounds() == {"T": (0, 9)} | {n: (X[n].min(), X[n].max()) for n in "PF"}
    assert pickle.dumps(model) == before
    plain = from_sklearn(Ridge().fit(X.to_numpy(), Y[:, :2]))
    assert plain.input_labels() + plain.output_labels() == ["x[0]", "x[1]", "x[2]", "y[0]", "y[1]"]


def test_labels_in_another_order_are_matched_by_name_or_refused():
    model = Ridge().fit(X, Y)
    turned = from_sklearn(model, ["P", "F", "T"])
    assert turned.input_labels() == ["P", "F", "T"]
    assert_agrees(model, surrogate=turned)
    new = ["T[0]", "pressure", "F"]
    found = from_sklearn(model, new).evaluate_surrogate(X.set_axis(new, axis=1))
    assert found.to_numpy() == pytest.approx(model.predict(X))
    for labels in (["P", "T", "flow"], ["p", "t", "f"], ["P[0]", "T[0]", "F[0]"]):
        with pytest.raises(ValueError, match="in the place of the column 'T'"):
            from_sklearn(model, labels)
    with pytest.raises(ValueError, match="has 2 names"):
        from_sklearn(model, ["a", "b"])


def test_only_a_column_that_is_dropped_may_be_left_out():
    table = X.assign(run="a name")[["run", *NAMES]]
    model = pipe(ColumnTransformer([("a", pre.StandardScaler(), NAMES)]), mlp()).fit(table, Y)
    assert_agrees(model, table, from_sklearn(model, NAMES, training_data=table))
    with pytest.raises(ValueError, match="lacks 'run', 'F'"):
        from_sklearn(model, ["T", "P"])


class Clipped(Ridge):
    def predict(self, X):
        return super().predict(X).clip(max=1e9)


class Shifted(pre.StandardScaler):
    def transform(self, X):
        return super().transform(X) + 1


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (Clipped(), "Clipped: it overrides Ridge's predict"),
        (pipe(Shifted(), Ridge()), r"'shifted' \(Shifted\): it overrides"),
        (MLPClassifier(max_iter=1), "MLPClassifier: a classifier"),
        (linear.RidgeClassifier(), "RidgeClassifier: a classifier"),
        (pipe(PCA(), RandomForestRegressor(2)), "RandomForestRegressor.*step function"),
        (KNeighborsRegressor(), "KNeighborsRegressor: there is no rule.*MLPRegressor"),
        (SVR(), "kernel is 'rbf'"),
        (pipe(PCA()), "PCA.*does not predict"),
        (pipe(pipe(pre.Normalizer()), Ridge()), r"'pipeline.normalizer' \(Normalizer\)"),
        (target(pre.PowerTransformer()), r"'transformer' \(PowerTransformer\)"),
        (pipe(SimpleImputer(missing_values=2), Ridge()), "jumps where an input is 2"),
        (GridSearchCV(Ridge(), {"alpha": [1]}, cv=2, refit=False), "refit=True"),
        (pipe(Function(np.floor), Ridge()), "floor has no rule"),
        (pipe(Function(lambda x: np.where(x > 2, x, 0)), Ridge()), "greater has no rule"),
        (pipe(Function(lambda x: x - np.mean(x, axis=0)), Ridge()), "mean has no rule"),
        (pipe(Function(lambda x: x[::-1]), Ridge()), "indexes by"),
        (pipe(Function(np.asarray), Ridge()), "converts its argument"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "",
)
def test_what_has_no_rule_is_refused_by_name(model, message):
    with pytest.raises(ValueError, match=message):
        from_sklearn(clone(model).fit(X, (Y[:, 0] > 6).astype(int)))


def test_an_unfitted_estimator_a_file_and_a_missing_library_are_refused(monkeypatch):
    for model in (mlp(), pipe(PCA(), Ridge()), pipe(PCA(), Ridge().fit(X, Y)), target(PCA())):
        with pytest.raises(ValueError, match="not fitted"):
            from_sklearn(model)
    with pytest.raises(TypeError, match="joblib.load"):
        from_sklearn("model.pkl")
    monkeypatch.delitem(sys.modules, "idaes_tnn.importers.sklearn_models")
    monkeypatch.setitem(sys.modules, "sklearn.base", None)
    with pytest.raises(ImportError, match=r"idaes-tnn\[sklearn\]"):
        from_sklearn(Ridge())


def test_the_import_is_checked_against_predict():
    class Tilted(Ridge):
        def _decision_function(self, X):
            return super()._decision_function(X) * (1 + 1e-7)

    with pytest.raises(ValueError, match="differs from the estimator's predict"):
        from_sklearn(Tilted().fit(X, Y))
    logarithm = pipe(Function(np.log), Ridge()).fit(X, Y)
    with pytest.raises(ValueError, match="within which it is defined"):
        from_sklearn(logarithm, input_bounds=dict.fromkeys(NAMES, (-3, 1)))


@pytest.mark.parametrize(
    "inner",
    [
        pipe(pre.MinMaxScaler(clip=True), mlp("relu", solver="lbfgs").set_params(max_iter=40)),
        pipe(Function(np.log), PCA(whiten=True), mlp(solver="lbfgs").set_params(max_iter=40)),
        pipe(pre.StandardScaler(), Polynomial(4), Ridge(1e-3)),
    ],
    ids=["relu", "tanh", "polynomial"],
)
def test_a_saved_import_is_certified_at_the_best_of_a_grid(inner, tmp_path):
    data, wavy = X[["T", "P"]], 3 + np.sin(3 * X["T"]) * np.cos(2 * X.P)
    model = TransformedTargetRegressor(inner, func=np.log, inverse_func=np.exp).fit(data, wavy)
    box = dict.fromkeys(data, (1, 3))
    from_sklearn(model, None, ["y"], box).save_to_file(tmp_path / "s.json")
    m = pyo.ConcreteModel()
    m.s = SurrogateBlock()
    m.s.build_model(TransformerSurrogate.load_from_file(tmp_path / "s.json"))
    m.objective = pyo.Objective(expr=m.s.outputs["y"], sense=pyo.maximize)
    results = pyo.SolverFactory("tnn_global").solve(m, options={"threads": 1})
    pyo.assert_optimal_termination(results)
    axis = np.linspace(1, 3, 101)
    best = model.predict(pd.MultiIndex.from_product([axis, axis], names=box).to_frame()).max()
    found = model.predict(pd.DataFrame({name: [m.s.inputs[name].value] for name in box}))[0]
    assert results.solver.rigorous and found == pytest.approx(pyo.value(m.objective), rel=1e-6)
    assert max(best, found) <= results.problem.upper_bound <= found * (1 + 2e-4)
