"""Rules for scikit-learn's estimators, from their public attributes. Each maps one flat row."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from functools import partial
from itertools import combinations, combinations_with_replacement
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.base import is_classifier
from sklearn.exceptions import NotFittedError
from sklearn.utils.validation import check_is_fitted

from idaes_tnn.graph import Array, GraphBuilder, Operand
from idaes_tnn.graph.core import check_size
from idaes_tnn.importers.sklearn_functions import traced

Estimator = Any
Rule = Callable[[GraphBuilder, Estimator, Operand], Operand]

_ACTIVATIONS = {"relu": "relu", "tanh": "tanh", "logistic": "sigmoid", "exp": "exp"}
_REFIT = "Fit an MLPRegressor or a linear model to the same data, or to this model's predictions"
_INSTEAD = {
    "predict": _REFIT,
    "transform": "Use a scaler, PCA, PolynomialFeatures, a selector or a FunctionTransformer",
    "inverse_transform": "Transform the target with a scaler, PCA or a FunctionTransformer",
}


class UnsupportedStep(ValueError):
    """An estimator that cannot be imported, with the names of the steps that lead to it."""

    def __init__(self, kind: str, reason: str, path: tuple[str, ...] = ()) -> None:
        super().__init__(kind, reason, path)

    def __str__(self) -> str:
        kind, reason, path = self.args
        where = f"the step {'.'.join(path)!r} ({kind})" if path else kind
        return f"Cannot import {where}: {reason.rstrip('.')}."


def apply(b: GraphBuilder, method: str, step: Estimator, x: Operand, name: str = "") -> Operand:
    """What the step's ``method`` gives for the row ``x``. Raises ``UnsupportedStep``."""
    if is_skipped(step):
        return x
    try:
        rule = rule_for(step, method)
        columns = getattr(step, "n_features_in_", x.shape[0])
        if method != "inverse_transform" and columns != x.shape[0]:
            raise ValueError(f"it was fitted on {columns} columns, and is given {x.shape[0]}")
        with b.scope(name):
            return rule(b, step, x)
    except ValueError as error:
        inner = isinstance(error, UnsupportedStep)
        kind, reason, path = error.args if inner else (type(step).__name__, str(error), ())
        raise UnsupportedStep(kind, reason, (name, *path) if name else path) from error.__cause__


def is_skipped(step: Estimator) -> bool:
    return step is None or (isinstance(step, str) and step == "passthrough")


def rule_for(step: Estimator, method: str) -> Rule:
    """The rule of a fitted step's class, or of the nearest base class that has one."""
    refused, classes = partial(UnsupportedStep, type(step).__name__), type(step).__mro__
    stock = [c.__name__ if c.__module__.startswith("sklearn.") else "" for c in classes]
    known = next((k for k, name in enumerate(stock) if name in _RULES[method]), None)
    if known is None:
        if method == "predict" and not hasattr(step, "predict"):
            raise refused("it does not predict. End the pipeline with a regressor")
        if method == "predict" and any(stock) and is_classifier(step):
            raise refused("a classifier's prediction jumps between classes. Fit a regressor")
        if any(c.__module__.startswith("sklearn.tree") for c in classes) or any(
            word in name for name in stock for word in ("Forest", "GradientBoosting")
        ):
            raise refused(f"a tree's prediction is a step function. {_REFIT}")
        raise refused(f"there is no rule for its {method}. {_INSTEAD[method]}")
    if any(method in vars(owner) for owner in (step, *classes[:known])):
        raise refused(
            f"it overrides {stock[known]}'s {method}, so its fitted attributes do not say what it "
            "computes. Use the stock class, with the rest in a FunctionTransformer or a "
            "TransformedTargetRegressor"
        )
    try:
        if stock[known] not in ("Pipeline", "FeatureUnion"):  # Their steps answer for them.
            check_is_fitted(step)
    except NotFittedError:
        raise refused("it is not fitted. Call fit first") from None
    return _RULES[method][stock[known]]


def as_fitted(step: Estimator, rows: Array) -> Array | pd.DataFrame:
    """A copy of ``rows``, under the column names that ``step`` was fitted with, if any."""
    names = getattr(step, "feature_names_in_", None)
    return rows.copy() if names is None else pd.DataFrame(rows, columns=names, copy=True)


def _floats(values: Any) -> Array:
    return np.asarray(values.toarray() if sparse.issparse(values) else values, dtype=float)


def _activate(b: GraphBuilder, name: str, x: Operand) -> Operand:
    return x if name == "identity" else b.elementwise(_ACTIVATIONS[name], x)


def _perceptron(b: GraphBuilder, step: Estimator, x: Operand) -> Operand:
    activations = [step.activation] * (len(step.coefs_) - 1) + [step.out_activation_]
    for k, (weight, bias, name) in enumerate(zip(step.coefs_, step.intercepts_, activations)):
        with b.scope(f"layer{k}"):
            x = _activate(b, name, b.affine(x, weight.T, bias))
    return x


def _linear(b: GraphBuilder, step: Estimator, x: Operand) -> Operand:
    return b.affine(x, np.atleast_2d(_floats(step.coef_)), np.ravel(step.intercept_))


def _support_vectors(b: GraphBuilder, step: Estimator, x: Operand) -> Operand:
    if step.kernel != "linear":
        raise ValueError(f"its kernel is {step.kernel!r}, and only 'linear' has a rule. {_REFIT}")
    return _linear(b, step, x)


def _partial_least_squares(b: GraphBuilder, step: Estimator, x: Operand) -> Operand:
    # Its intercept_ is for centred inputs, and their mean is private.
    at_zero = step.predict(as_fitted(step, np.zeros((1, *x.shape))))
    return b.affine(x, step.coef_, np.ravel(at_zero))


def _log_link(b: GraphBuilder, step: Estimator, x: Operand) -> Operand:
    return b.elementwise("exp", _linear(b, step, x))


def _tweedie(b: GraphBuilder, step: Estimator, x: Operand) -> Operand:
    logarithmic = step.power > 0 if step.link == "auto" else step.link == "log"
    return (_log_link if logarithmic else _linear)(b, step, x)


def _pipeline(method: str, b: GraphBuilder, step: Estimator, x: Operand) -> Operand:
    *earlier, (name, last) = step.steps[::-1] if method == "inverse_transform" else step.steps
    if method == "predict" and is_skipped(last):
        raise ValueError("it does not predict. End it with a regressor")
    for own, part in earlier:
        x = apply(b, "transform" if method == "predict" else method, part, x, own)
    return apply(b, method, last, x, name)


def _search(b: GraphBuilder, step: Estimator, x: Operand) -> Operand:
    if not hasattr(step, "best_estimator_"):
        raise ValueError("it keeps no model. Search with refit=True")
    return apply(b, "predict", step.best_estimator_, x)


def _each_output(b: GraphBuilder, step: Estimator, x: Operand) -> Operand:
    parts = [apply(b, "predict", part, x, f"output{k}") for k, part in enumerate(step.estimators_)]
    return b.concatenate(parts, -1)


def _chain(b: GraphBuilder, step: Estimator, x: Operand) -> Operand:
    known = [x]
    for k, part in zip(step.order_, step.estimators_):
        known.append(apply(b, "predict", part, b.concatenate(known, -1), f"output{k}"))
    return b.gather(b.concatenate(known[1:], -1), np.argsort(step.order_))


def _transformed_target(b: GraphBuilder, step: Estimator, x: Operand) -> Operand:
    y = apply(b, "predict", step.regressor_, x, "regressor")
    return apply(b, "inverse_transform", step.transformer_, y, "transformer")


def _select(b: GraphBuilder, step: Estimator, x: Operand) -> Operand:
    return b.gather(x, step.get_support(indices=True))


def _impute(b: GraphBuilder, step: Estimator, x: Operand) -> Operand:
    if not pd.isna(step.missing_values):
        raise ValueError(
            f"it jumps where an input is {step.missing_values!r}. Mark missing values with NaN"
        )
    # A numbered row shows the columns that it drops, and the zeros that it adds as indicators.
    numbered = np.arange(1.0, x.shape[0] + 1)[None]
    return b.gather(b.concatenate([np.zeros(1), x], -1), _floats(step.transform(numbered))[0])


def _side_by_side(
    b: GraphBuilder, step: Estimator, parts: Iterable[tuple[str, Estimator, Operand | None]]
) -> Operand:
    weights = step.transformer_weights or {}
    results = [
        b.scale(apply(b, "transform", part, x, name), weights.get(name, 1.0))
        for name, part, x in parts
        if x is not None and not (isinstance(part, str) and part == "drop")
    ]
    return b.concatenate(results, -1)


def _by_columns(b: GraphBuilder, step: Estimator, x: Operand) -> Operand:
    positions = pd.Series(range(x.shape[0]), getattr(step, "feature_names_in_", None))

    def chosen(key: Any) -> Operand | None:
        items = [key.start, key.stop] if isinstance(key, slice) else np.ravel(key)
        by = positions.loc if any(isinstance(item, str) for item in items) else positions.iloc
        found = by[key if isinstance(key, slice) else list(items)]
        return b.gather(x, found) if len(found) else None

    parts = ((name, part, chosen(key)) for name, part, key in step.transformers_)
    return _side_by_side(b, step, parts)


def _polynomial(b: GraphBuilder, step: Estimator, x: Operand) -> Operand:
    """The terms are listed here because ``powers_`` takes memory for each input in each term."""
    (n,), alone = x.shape, step.interaction_only
    least, most = (0, step.degree) if np.ndim(step.degree) == 0 else step.degree
    most = min(most, n) if alone else most
    count = sum(math.comb(n if alone else n + k - 1, k) for k in range(2, most + 1))
    try:
        check_size(values=4 * count)  # two factors, their product, and its place among the rest
    except ValueError:
        raise ValueError(
            f"its {count:,} terms make the network too large. Lower the degree, or select fewer "
            "features before it"
        ) from None

    def choose(degree: int) -> Iterable[tuple[int, ...]]:
        if alone:
            return combinations(range(n), degree)
        return combinations_with_replacement(range(n), degree)

    values = {1: x}
    places = {1: {term: k for k, term in enumerate(choose(1))}}

    def pick(terms: list[tuple[int, ...]], part: slice = slice(None)) -> Operand:
        degree = len(terms[0][part])
        return b.gather(values[degree], [places[degree][term[part]] for term in terms])

    for degree in range(2, most + 1):
        # A square is bounded more tightly than a product, and is never negative.
        squares = [term for term in choose(degree) if term[::2] == term[1::2]]
        products = [term for term in choose(degree) if term[::2] != term[1::2]]
        parts = [b.elementwise("square", pick(squares, slice(None, None, 2)))] if squares else []
        if products:
            parts.append(b.multiply(pick(products, slice(-1)), pick(products, slice(-1, None))))
        values[degree] = b.concatenate(parts, -1)
        places[degree] = {term: k for k, term in enumerate(squares + products)}
    kept = [pick(list(choose(degree))) for degree in range(max(least, 1), most + 1)]
    return b.concatenate([np.ones(int(step.include_bias)), *kept], -1)


def _centre_and_scale(step: Estimator) -> tuple[Array, Array]:
    """Of a scaler that gives ``(x - centre) / scale``."""
    centre = step.mean_ if getattr(step, "with_mean", False) else getattr(step, "center_", None)
    scaled = getattr(step, "with_std", True) and getattr(step, "with_scaling", True)
    return _floats(0 if centre is None else centre), _floats(step.scale_ if scaled else 1)


def _clipped(b: GraphBuilder, step: Estimator, x: Operand) -> Operand:
    if not getattr(step, "clip", False):
        return x
    low, high = getattr(step, "feature_range", (-1, 1))
    return b.extreme(-1, b.extreme(1, x, low), high)


def _scale(b: GraphBuilder, step: Estimator, x: Operand) -> Operand:
    centre, scale = _centre_and_scale(step)
    return _clipped(b, step, b.scale(b.subtract(x, centre), 1 / scale))


def _unscale(b: GraphBuilder, step: Estimator, x: Operand) -> Operand:
    centre, scale = _centre_and_scale(step)
    return b.scale(x, scale, centre)


# Constants are combined in the type of the fit, which may be float32, as scikit-learn does it.
def _project(b: GraphBuilder, step: Estimator, x: Operand) -> Operand:
    x = b.affine(x, step.components_, -(step.mean_[None] @ step.components_.T)[0])
    spread = np.sqrt(step.explained_variance_)
    return (
        b.divide(x, _floats(np.maximum(spread, np.finfo(spread.dtype).eps))) if step.whiten else x
    )


def _unproject(b: GraphBuilder, step: Estimator, x: Operand) -> Operand:
    spread = np.sqrt(step.explained_variance_[:, None]) if step.whiten else 1
    return b.affine(x, (spread * step.components_).T, step.mean_)


def _function(
    function: Callable[..., object] | None, settings: Any, b: GraphBuilder, x: Operand
) -> Operand:
    return x if function is None else traced(b, function, x, **settings or {})


def _each(names: str, rule: Rule) -> dict[str, Rule]:
    return dict.fromkeys(names.split(), rule)


_SEARCHES = "GridSearchCV RandomizedSearchCV HalvingGridSearchCV HalvingRandomSearchCV"
_SCALERS = "StandardScaler RobustScaler MaxAbsScaler"
# By name, because the experimental classes cannot be imported until their user enables them.
_RULES: dict[str, dict[str, Rule]] = {
    "predict": {
        "MLPRegressor": _perceptron,
        **_each(
            "LinearRegression Ridge RidgeCV Lasso LassoCV ElasticNet ElasticNetCV MultiTaskLasso "
            "MultiTaskLassoCV MultiTaskElasticNet MultiTaskElasticNetCV Lars LarsCV LassoLars "
            "LassoLarsCV LassoLarsIC OrthogonalMatchingPursuit OrthogonalMatchingPursuitCV "
            "HuberRegressor TheilSenRegressor QuantileRegressor BayesianRidge ARDRegression "
            "SGDRegressor PassiveAggressiveRegressor LinearSVR",
            _linear,
        ),
        **_each("SVR NuSVR", _support_vectors),
        **_each("PLSRegression PLSCanonical CCA", _partial_least_squares),
        **_each("PoissonRegressor GammaRegressor", _log_link),
        "TweedieRegressor": _tweedie,
        "RANSACRegressor": lambda b, step, x: apply(b, "predict", step.estimator_, x),
        "RFE": lambda b, step, x: apply(b, "predict", step.estimator_, _select(b, step, x)),
        **_each(_SEARCHES, _search),
        "MultiOutputRegressor": _each_output,
        "RegressorChain": _chain,
        "TransformedTargetRegressor": _transformed_target,
        "Pipeline": partial(_pipeline, "predict"),
    },
    "transform": {
        **_each(_SCALERS, _scale),
        "MinMaxScaler": lambda b, step, x: _clipped(b, step, b.scale(x, step.scale_, step.min_)),
        **_each("PCA IncrementalPCA", _project),
        "TruncatedSVD": lambda b, step, x: b.affine(x, step.components_),
        "PolynomialFeatures": _polynomial,
        "SelectorMixin": _select,
        **_each("SimpleImputer KNNImputer IterativeImputer", _impute),
        "FunctionTransformer": lambda b, step, x: _function(step.func, step.kw_args, b, x),
        "ColumnTransformer": _by_columns,
        "FeatureUnion": lambda b, step, x: _side_by_side(
            b, step, ((name, part, x) for name, part in step.transformer_list)
        ),
        "Pipeline": partial(_pipeline, "transform"),
    },
    "inverse_transform": {
        **_each(_SCALERS, _unscale),
        "MinMaxScaler": lambda b, step, x: b.divide(b.subtract(x, step.min_), step.scale_),
        **_each("PCA IncrementalPCA", _unproject),
        "TruncatedSVD": lambda b, step, x: b.affine(x, step.components_.T),
        "FunctionTransformer": lambda b, step, x: _function(
            step.inverse_func, step.inv_kw_args, b, x
        ),
        "Pipeline": partial(_pipeline, "inverse_transform"),
    },
}
