"""The continuous operations of ``ai.onnx.ml``, which skl2onnx writes, as torch calls."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor
from torch.nn import functional as F

from idaes_tnn.common.choices import check_choice
from idaes_tnn.importers.onnx_ops_maths import Rule

Numbers = Sequence[float]

_TRANSFORMS: dict[str, Callable[[Tensor], Tensor]] = {
    "NONE": lambda scores: scores,
    "LOGISTIC": torch.sigmoid,
    "SOFTMAX": lambda scores: scores.softmax(-1),
}


def _rows(x: Tensor) -> Tensor:
    """These operations give float32 whatever they take, and a vector is one row to them."""
    return torch.atleast_2d(x).float()


def _linear(
    x: Tensor,
    coefficients: Numbers,
    intercepts: Numbers = (0.0,),
    post_transform: str = "NONE",
    **_: object,
) -> Tensor:
    check_choice("post_transform", post_transform, _TRANSFORMS)
    x = _rows(x)
    weight = x.new_tensor(coefficients).reshape(-1, x.shape[1])
    return _TRANSFORMS[post_transform](
        F.linear(x, weight, x.new_tensor(intercepts).expand(len(weight)))
    )


def _classifier(x: Tensor, coefficients: Numbers, **options: str) -> tuple[Tensor, Tensor]:
    """The label only holds a place: a model that reads it has been refused."""
    if len(coefficients) == x.shape[-1]:
        raise ValueError("it is supported with one row of coefficients for each class.")
    return torch.zeros(1, dtype=torch.int64), _linear(x, coefficients, **options)  # type: ignore[arg-type]


def _support_vectors(
    x: Tensor,
    coefficients: Numbers,
    rho: Numbers,
    support_vectors: Numbers = (),
    kernel_type: str = "LINEAR",
    kernel_params: Numbers = (0.0, 0.0, 0.0),
    n_supports: int = 0,
    one_class: int = 0,
    post_transform: str = "NONE",
) -> Tensor:
    if one_class:
        raise ValueError("it gives a class label, which jumps.")
    if n_supports:
        x, (gamma, shift, degree) = _rows(x), kernel_params
        vectors = x.new_tensor(support_vectors).reshape(n_supports, -1)
        kernels: dict[str, Callable[[], Tensor]] = {
            "LINEAR": lambda: F.linear(x, vectors),
            "POLY": lambda: (gamma * F.linear(x, vectors) + shift) ** degree,
            "SIGMOID": lambda: (gamma * F.linear(x, vectors) + shift).tanh(),
            "RBF": lambda: (-gamma * (x[:, None] - vectors).square().sum(-1)).exp(),
        }
        check_choice("kernel_type", kernel_type, kernels)
        x = kernels[kernel_type]()
    return _linear(x, coefficients, rho, post_transform)


def _normalizer(x: Tensor, norm: str = "MAX") -> Tensor:
    x = x.float()
    if norm == "MAX":
        return x / x.amax(-1, keepdim=True)
    return x / torch.linalg.vector_norm(x, {"L1": 1, "L2": 2}[norm], -1, keepdim=True)


def _imputer(x: Tensor, replaced_value_float: float = 0.0, **_: object) -> Tensor:
    if not math.isnan(replaced_value_float):
        raise ValueError(f"it jumps at {replaced_value_float}. Mark missing values with NaN.")
    return x


RULES: dict[str, Rule] = {
    "Scaler": lambda x, offset=(0.0,), scale=(1.0,): (
        (x - x.new_tensor(offset)) * x.new_tensor(scale)
    ).float(),
    "LinearRegressor": _linear,
    "LinearClassifier": _classifier,
    "SVMRegressor": _support_vectors,
    "Normalizer": _normalizer,
    "Imputer": _imputer,
    "FeatureVectorizer": lambda *parts, inputdimensions: torch.cat(
        [F.pad(_rows(x), (0, n - x.shape[-1])) for x, n in zip(parts, inputdimensions)], 1
    ),
}
