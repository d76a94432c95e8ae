"""Folds a model's checks on its data into constants. It knows no framework.

A check whose result is not proved for all finite inputs leaves a ``Guard``, by which the surrogate
refuses any box over which that result is not proved.
"""

from __future__ import annotations

from collections.abc import Callable, Container
from functools import cached_property

import numpy as np

from idaes_tnn.graph import Array, Graph, GraphBuilder, Node, Operand, Tensor, evaluate, inline
from idaes_tnn.graph.guards import Guard, ranges, sides
from idaes_tnn.graph.operations import OPERATIONS
from idaes_tnn.importers.agreement import Trials
from idaes_tnn.importers.padding import PARTIAL, PaddingBuilder

Relation = Callable[..., Array]  # One of NumPy's six comparisons.

_SAMPLES = 64
# A guard may switch where a value is past its limit by this share of its usual distance from it.
_SLIVER = 1e-3
_SIDES = np.array([-1.0, 0.0, 1.0])
# Where each function that can give NaN or infinity does not.
_FINITE: dict[str, tuple[Relation, float, str]] = {
    "log": (np.greater, 0.0, "a logarithm"),
    "sqrt": (np.greater_equal, 0.0, "a square root"),
    "reciprocal": (np.not_equal, 0.0, "a quotient"),
    "exp": (np.less, 709.0, "an exponential"),
}


class StepError(ValueError):
    """A check's result is not one constant over the bounds, or is not proved to be."""


class CheckingBuilder(PaddingBuilder):
    """A graph built with it is its model only where its ``guards`` hold: keep them with it."""

    def __init__(self, at: Trials, exact_extremes: bool = False) -> None:
        super().__init__(at.points.shape[1], exact_extremes)
        self.guards: list[Guard] = []
        self._at = at
        self._finite: set[int] = set()
        self._decided: dict[tuple[Operand, Relation, bytes], Array] = {}

    def non_finite(self, x: Operand) -> Array:
        """The entries of ``x`` that are NaN or infinite, and 0 elsewhere. Raises ``StepError``."""
        return self._only_holes(x, _FINITE)

    def nan_to_num(self, x: Operand, nan: float, posinf: float, neginf: float) -> Operand:
        holes = self.non_finite(x)
        return self.where(
            holes == 0, x, np.nan_to_num(holes, nan=nan, posinf=posinf, neginf=neginf)
        )

    def compare(self, relation: Relation, x: Operand, y: Operand) -> Array:
        """``relation(x, y)``, such as ``np.less``, as a constant. Raises ``StepError``.

        It is proved over the bounds, but for a point or a sliver, such as where a scale vanishes.
        """
        if not isinstance(x, Tensor):
            if not isinstance(y, Tensor):
                return relation(x, y)
            return self.compare(lambda a, b: relation(b, a), y, x)
        # An overflow leaves a value on its side of a limit, so an exponential needs no guard.
        holes = self._only_holes(x, PARTIAL), self._only_holes(y, PARTIAL)
        result, free = np.array(relation(*holes)), (holes[0] == 0) & (holes[1] == 0)
        if free.any() and not (isinstance(y, Tensor) and x == y):
            value, limit = (self.subtract(x, y), 0.0) if isinstance(y, Tensor) else (x, y)
            value = self.gather(self.broadcast(value, result.shape), np.flatnonzero(free))
            limits = np.broadcast_to(limit, result.shape)[free].astype(float)
            result[free] = self._decide(relation, value, limits)
        return result

    def _only_holes(self, x: Operand, functions: Container[str]) -> Array:
        """The holes of ``x``, once none of the ``functions`` that lead to it can make others."""
        holes = self.holes(x)
        for position in self._ancestors(x) if isinstance(x, Tensor) else ():
            node = self._nodes[position]
            if node.params.get("function", "") in functions and position not in self._finite:
                self._require_finite(node)
                self._finite.add(position)
        return holes

    def _decide(self, relation: Relation, value: Operand, limit: Array) -> Array:
        if not isinstance(value, Tensor):
            return relation(value, limit)
        if (key := (value, relation, limit.tobytes())) in self._decided:
            return self._decided[key]
        graph, holds = _for_intervals(self.build(value)), relation(_SIDES, 0.0)[:, None]
        reached = _sides_anywhere(graph, limit)
        *_, positive = graph.walk(_is_positive, np.zeros(graph.n_inputs, bool))
        reached[:2] &= ~(positive & (limit <= 0))
        result = np.asarray((reached & holds).any(axis=0))
        if (switches := result & (reached & ~holds).any(axis=0)).any():
            seen = self._sampled(graph)
            truths = relation(seen, limit)
            if (switches & (truths != truths[0]).any(axis=0)).any():
                raise StepError("its result changes with the input")
            result = np.where(switches, truths[0], result)
            reason = f"{self._place} compares a value with {limit[switches][0]:.12g}"
            guard = Guard(graph, limit, (holds == result) | ~switches, reason)
            below, _, above = guard.allowed
            sliver = _SLIVER * np.nan_to_num(np.median(np.abs(seen - limit), axis=0), posinf=0.0)
            eased = limit + sliver * below - sliver * above
            if not self._holds(Guard(graph, eased, guard.allowed | (below & above), reason)):
                raise StepError("its result is not proved to be constant")
            self.guards.append(guard)
        self._decided[key] = result
        return result

    def _holds(self, guard: Guard) -> bool:
        from idaes_tnn.bounds import output_range

        return not guard.doubts(self._at.box[0], self._at.box[1], output_range).any()

    def _require_finite(self, node: Node) -> None:
        relation, edge, what = _FINITE[node.params["function"]]
        argument = self._argument(node)
        if not (free := np.flatnonzero(self.holes(argument) == 0)).size:
            return
        graph = _for_intervals(self.build(self.gather(argument, free)))
        limit, holds = np.full(free.size, edge), relation(_SIDES, 0.0)[:, None]
        if (_sides_anywhere(graph, limit) & ~holds).any():
            if not relation(self._sampled(graph), limit).all():
                raise StepError(f"it checks {what} that is not finite at some inputs")
            reason = f"{self._place} checks that {what} is finite"
            self.guards.append(Guard(graph, limit, holds.repeat(free.size, axis=1), reason))

    @property
    def _place(self) -> str:
        return f"the module {self._scope!r}" if self._scope else "the model"

    def _sampled(self, graph: Graph) -> Array:
        """Values that say which result to prove, and show a step for what it is."""
        with np.errstate(all="ignore"):
            return evaluate(graph, self._samples)

    @cached_property
    def _samples(self) -> Array:
        """Across the bounds, or around the typical points. Not on a bound, where guards lie."""
        (lower, upper), typical = self._at.box, self._at.points[: self._at.typical]
        shares = np.random.default_rng(3).random((_SAMPLES, len(lower)))
        centre = np.median(typical, axis=0)
        reach = 2 * np.abs(typical - centre).max(axis=0)
        bounded = np.isfinite(lower) & np.isfinite(upper)
        low = np.where(bounded, lower, np.maximum(lower, centre - reach))
        high = np.where(bounded, upper, np.minimum(upper, centre + reach))
        return (low * (1 - shares) + high * shares).clip(low, high)


def _sides_anywhere(graph: Graph, limit: Array) -> Array:
    endless = np.full(graph.n_inputs, np.inf)
    return sides(ranges(graph, -endless, endless), limit)


def _is_positive(_: int, node: Node, *given: Array) -> Array:
    """Whether each entry is above 0 by its form, as a scale is. A wide interval underflows to 0."""
    function = node.params.get("function")
    if function in ("exp", "softplus", "sigmoid"):
        return np.ones(node.shape, bool)
    if function in ("sqrt", "square", "reciprocal") or node.op in ("add", "multiply"):
        return np.asarray(np.all(given, axis=0))
    if node.op == "scale":
        return np.asarray(given[0] & (node.params["factor"] > 0) & (node.params["shift"] >= 0))
    if node.op in ("gather", "concatenate"):
        return np.asarray(OPERATIONS[node.op].value(node, *(x[None] for x in given))[0])
    return np.zeros(node.shape, bool)


def _for_intervals(graph: Graph) -> Graph:
    """With ``a * u + b * relu(u)``, as in ``abs``, as two ReLUs, whose intervals keep its sign."""

    def rule(b: GraphBuilder, node: Node, *arguments: Operand) -> Operand:
        terms = [b.origin(x, "scale") for x in arguments] if node.op == "add" else [None, None]
        if (line := terms[0]) and (bend := terms[1]):
            (u,), (positive,) = line[1], bend[1]
            slopes = line[0]["factor"], bend[0]["factor"]
            plain = not line[0]["shift"].any() and not bend[0]["shift"].any()
            if plain and isinstance(u, Tensor) and _is_relu(b, positive, u):
                negative = b.elementwise("relu", b.scale(u, -1.0))
                return b.add(
                    b.scale(positive, slopes[0] + slopes[1]), b.scale(negative, -slopes[0])
                )
        return b.copy(node, arguments)

    builder = GraphBuilder(graph.n_inputs)
    return builder.build(inline(builder, graph, builder.input, rule))


def _is_relu(b: GraphBuilder, y: Operand, x: Tensor) -> bool:
    found = b.origin(y, "elementwise")
    return found is not None and found[0]["function"] == "relu" and found[1][0] == x
