"""Follows the function of a ``FunctionTransformer``, by calling it on a stand-in for an array."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NoReturn, cast

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin
from scipy import special

from idaes_tnn.graph import GraphBuilder, Operand
from idaes_tnn.importers.torch_ops_maths import RULES

_SAME_NAME = "add exp exp2 expm1 log log2 log10 log1p sqrt square reciprocal sin cos sinh cosh tanh"
_UFUNCS: dict[np.ufunc, Callable[..., Any]] = {
    **{getattr(np, name): RULES[name] for name in f"{_SAME_NAME} maximum minimum".split()},
    np.subtract: RULES["sub"],
    np.multiply: RULES["mul"],
    np.divide: RULES["div"],
    np.negative: RULES["neg"],
    np.positive: lambda b, x: x,
    **dict.fromkeys((np.power, np.float_power), RULES["pow"]),
    **dict.fromkeys((np.absolute, np.fabs), RULES["abs"]),
    np.tan: lambda b, x: b.divide(b.elementwise("sin", x), b.elementwise("cos", x)),
    **dict.fromkeys((np.deg2rad, np.radians), lambda b, x: b.scale(x, np.pi / 180)),
    special.expit: RULES["sigmoid"],
    special.logit: lambda b, x: b.subtract(
        b.elementwise("log", x), b.elementwise("log", b.subtract(1.0, x))
    ),
}


def traced(
    b: GraphBuilder, function: Callable[..., object], x: Operand, **settings: Any
) -> Operand:
    """``function`` of one row. Raises ``ValueError`` if it does what a graph cannot."""
    try:
        result = function(_Row(b, b.reshape(x, (1, -1))), **settings)
        if not isinstance(result, _Row):
            raise TypeError(f"it returns a {type(result).__name__}")
    except (TypeError, AttributeError, IndexError) as error:
        raise ValueError(
            f"its function {getattr(function, '__name__', function)!r} cannot be followed: "
            f"{error}. Write it with arithmetic, X[:, columns] and NumPy's elementary functions, "
            "such as log, exp and sqrt"
        ) from error
    return b.reshape(result.value, [-1])


class _Row(NDArrayOperatorsMixin):
    """An array of one row. Whatever would mix rows, or read a value, raises ``TypeError``."""

    def __init__(self, builder: GraphBuilder, value: Operand) -> None:
        self.builder, self.value = builder, value
        self.shape, self.ndim = value.shape, len(value.shape)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *given: object, **rest: object) -> _Row:
        if ufunc not in _UFUNCS or method != "__call__":
            raise TypeError(f"{ufunc.__name__}{f'.{method}'.removesuffix('.__call__')} has no rule")
        if rest:
            raise TypeError(f"{ufunc.__name__} is used in place, or with keywords")
        return _Row(self.builder, _UFUNCS[ufunc](self.builder, *map(_operand, given)))

    def __array_function__(
        self, function: Callable[..., object], _: object, args: Any, kwargs: Any
    ) -> _Row:
        if function is np.clip:
            return args[0].clip(*args[1:], **{k.removeprefix("a_"): v for k, v in kwargs.items()})
        if function in (np.hstack, np.column_stack):
            return self._joined(*args)
        if function is np.concatenate and kwargs.get("axis", args[-1]) in (1, -1):
            return self._joined(args[0])
        raise TypeError(f"{function.__name__} has no rule")

    def __getitem__(self, key: Any) -> _Row:
        rows = key[0] if isinstance(key, tuple) and key else None
        if not (rows is Ellipsis or (isinstance(rows, slice) and rows == slice(None))):
            raise TypeError(f"it indexes by {key!r}")
        return _Row(self.builder, self.builder.rearrange(self.value, lambda row: row[key]))

    def clip(self, min: object = None, max: object = None) -> _Row:
        limits = (None if limit is None else _operand(limit) for limit in (min, max))
        return _Row(self.builder, cast(Operand, RULES["clamp"](self.builder, self.value, *limits)))

    def _joined(self, parts: Sequence[object]) -> _Row:
        rows = [self.builder.reshape(_operand(part), (1, -1)) for part in parts]
        return _Row(self.builder, self.builder.concatenate(rows, -1))

    def __array__(self, *_: object, **__: object) -> NoReturn:
        raise TypeError("it converts its argument, or branches on it")

    __bool__ = __array__


def _operand(given: object) -> Operand:
    return given.value if isinstance(given, _Row) else np.asarray(given, dtype=float)
