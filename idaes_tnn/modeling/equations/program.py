"""Variables and rows as arrays, made once for a network and a box and then written many times."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from pyomo.core.expr.numvalue import NumericValue
from scipy.sparse import csr_array

from idaes_tnn.graph import Array, Graph, Node, evaluate_nodes
from idaes_tnn.maths.intervals import Interval, known
from idaes_tnn.modeling.equations.settings import Settings

# From the values of all nodes in a forward pass to the values of some quantity.
Recipe = Callable[[Sequence[Array]], Array]

# No variable or row is magnified by more than the inverse of this.
FINEST = 1e-4
# Beyond this, exp(x) is of no use to a solver.
LARGEST_POWER = 30.0
# A larger bound tells a solver nothing, and harms its arithmetic.
_LARGEST = 1e12
# A row that the others imply gets this much room. Held exactly, it overdetermines its variables,
# and a presolve that has rounded one of them by 1e-9 calls the model infeasible.
_ROOM = 1e-7
# Bounds hold in exact arithmetic. This share lets a float64 forward pass meet them too.
_PAD = 1e-11


class Entries(NamedTuple):
    """A tensor of ``factor * variable + shift``. A constant has the variable -1 and factor 0."""

    variable: Array
    factor: Array
    shift: Array

    @staticmethod
    def constant(value: Array) -> Entries:
        return Entries(np.full(value.shape, -1), np.zeros(value.shape), np.array(value, float))

    @property
    def varies(self) -> Array:
        return self.variable >= 0

    def map(self, how: Callable[[Array], Array]) -> Entries:
        """Apply a function that only moves, repeats or drops entries."""
        return Entries(*map(how, self))

    def at(self, where: Array) -> Entries:
        """The entries under a mask, to whose shape they are broadcast."""
        return self.map(lambda x: np.broadcast_to(x, where.shape)[where])

    def rows(self, where: Array) -> Entries:
        """The rows under a mask of the leading axes, to whose shape they are broadcast."""
        return self.map(lambda x: np.broadcast_to(x, (*where.shape, x.shape[-1]))[where])

    def times(self, factor: ArrayLike, shift: ArrayLike = 0.0) -> Entries:
        scaled = self.factor * factor
        return Entries(
            np.where(scaled == 0, -1, self.variable), scaled, self.shift * factor + shift
        )

    def where(self, keep: Array, other: Entries) -> Entries:
        return Entries(*(np.where(keep, a, b) for a, b in zip(self, other)))


class Variables(NamedTuple):
    """Each stands for ``(quantity - offset) / unit``. ``lower`` and ``upper`` are its own."""

    layer: str
    role: str
    lower: Array
    upper: Array
    binary: bool
    widths: Array  # of the quantities' bounds
    values: Recipe


class Constraints(NamedTuple):
    """``linear @ x + products + weight * function(*arguments) + constant`` within ``sides``."""

    layer: str
    role: str
    sides: tuple[float, float]
    linear: csr_array
    constant: Array
    products: list[tuple[int, float, int, int]]  # row, coefficient and two variables
    call: (
        tuple[Callable[..., NumericValue], Entries, Array] | None
    )  # function, arguments and weight


class Relus(NamedTuple):
    """New variables ``relu(weight @ x[inputs] + bias)``."""

    layer: str
    weight: Array
    bias: Array
    inputs: list[int]
    input_bounds: Interval
    bounds: Interval


def _largest(values: list[Array]) -> float:
    return max(float(np.nan_to_num(abs(x), nan=np.inf, posinf=np.inf).max()) for x in values)


@dataclass(eq=False)
class Program:
    """Variables are numbered in the order of ``parts``, after the network's inputs."""

    graph: Graph
    settings: Settings
    box: Interval
    remake: Callable[[], Program]  # what a pickle holds, because the parts hold functions
    parts: list[Variables | Constraints | Relus] = field(default_factory=list)
    counts: Counter[str] = field(default_factory=Counter)  # of the choices made, for explaining
    layer: str = ""

    def __post_init__(self) -> None:
        lower, upper = self.box
        middle = np.where(np.isfinite(upper - lower), lower / 2 + upper / 2, np.clip(1, *self.box))
        self.reference = self.forward(np.clip(middle, lower, upper))
        # Variables are scaled by these values. The middle may be singular, as a norm's is at zero.
        aside = middle + np.nan_to_num(upper - lower, posinf=0.0) * np.linspace(
            0.1, 0.3, len(lower)
        )
        beside = self.forward(np.clip(aside, lower, upper))
        if _largest(self.reference) > 1e4 * _largest(beside):
            self.reference = beside
        self.size = self.graph.n_inputs
        self.outputs = Entries.constant(self.reference[-1])

    def forward(self, point: Array) -> list[Array]:
        return [value[0] for value in evaluate_nodes(self.graph, point[None])]

    def has(self, *groups: str) -> bool:
        """Whether any of these groups of enhancements is on."""
        return not self.settings.groups.isdisjoint(groups)

    def variables(
        self,
        role: str,
        live: Array,
        values: Recipe,
        bounds: Interval,
        bounded: bool = True,
        exact: bool = False,
        binary: bool = False,
    ) -> Entries:
        """A variable for each ``live`` entry; the others are constants.

        ``bounds`` set the scale, and are imposed if ``bounded``. A variable spans [-1, 1] unless
        its bounds are wide beside its typical size. ``exact`` ones are neither scaled nor padded.
        """
        typical = values(self.reference)
        result = Entries.constant(typical)
        if not live.any():
            return result
        lower, upper = known(*(np.broadcast_to(end, live.shape)[live] for end in bounds))
        offset, unit = np.zeros(len(lower)), np.ones(len(lower))
        if not exact:
            size = np.fmax(1.0, np.abs(np.nan_to_num(typical[live], posinf=1.0, neginf=1.0)))
            radius = (upper - lower) / 2
            offset = np.where(radius <= size, lower + radius, 0.0)
            unit = np.clip(radius, FINEST * size, size)
            lower, upper = lower - _PAD * (1 + abs(lower)), upper + _PAD * (1 + abs(upper))
        low, high = (lower - offset) / unit, (upper - offset) / unit
        low = np.where(bounded & (low > -_LARGEST), low, -np.inf)
        high = np.where(bounded & (high < _LARGEST), high, np.inf)

        def scaled(nodes: Sequence[Array]) -> Array:
            return (values(nodes)[live] - offset) / unit

        self.parts.append(
            Variables(self.layer, role, low, high, binary, (high - low) * unit, scaled)
        )
        result.variable[live] = self._number(len(unit))
        result.factor[live], result.shift[live] = unit, offset
        return result

    def relus(
        self, weight: Array, bias: Array, x: Entries, box: Interval, bounds: Interval
    ) -> Array:
        """The numbers of new variables ``relu(weight @ x + bias)``, for ``x`` in ``box``."""
        used = x.varies & weight.any(axis=0)
        inputs, first, column = np.unique(x.variable[used], return_index=True, return_inverse=True)
        merged = np.zeros((len(inputs), len(weight)))
        np.add.at(merged, column, (weight * x.factor).T[used])
        ends = np.array([((end - x.shift) / x.factor)[used][first] for end in box])
        ends = np.sort(ends, axis=0) + [[-_PAD], [_PAD]] * (1 + np.abs(ends).max(axis=0))
        bias = weight @ x.shift + bias
        self.parts.append(Relus(self.layer, merged.T, bias, inputs.tolist(), tuple(ends), bounds))
        return self._number(len(weight))

    def rows(
        self,
        role: str,
        terms: Sequence[Entries],
        unit: Array | float = 1.0,
        *,
        product: tuple[Entries, Entries] | None = None,
        call: tuple[Callable[..., NumericValue], Entries] | None = None,
        equal: bool = True,
        implied: bool = False,
    ) -> None:
        """Rows ``(sum(terms) + sum(a * b) + function(*arguments)) / unit``, ``== 0`` or ``<= 0``.

        ``product`` is ``(a, b)``, and ``call`` is ``(function, arguments)``. Each ``Entries`` has
        one entry, or one row of entries, for each row. ``implied`` rows follow from the others,
        and only tighten a solver's relaxation.
        """
        count = len(terms[0].shift)
        if not count:
            return

        def table(x: Entries) -> Entries:
            return x.map(lambda array: array.reshape(count, -1))

        weight = np.ones(count) / unit
        terms, products = list(map(table, terms)), []
        if product:
            a, b = map(table, product)
            terms += [a.times(b.shift), b._replace(shift=0 * b.shift).times(a.shift)]
            both = a.factor * b.factor * weight[:, None]
            row, _ = found = np.nonzero(both)
            columns = row, both[found], a.variable[found], b.variable[found]
            products = list(zip(*(column.tolist() for column in columns)))
        x = Entries(*map(np.hstack, zip(*terms))).times(weight[:, None])
        keep = x.varies
        starts = np.concatenate([[0], np.cumsum(keep.sum(axis=1))])
        linear = csr_array((x.factor[keep], x.variable[keep], starts), shape=(count, self.size))
        linear.sum_duplicates()
        linear.eliminate_zeros()
        called = (call[0], table(call[1]), weight) if call else None
        sides = (-_ROOM * implied if equal else -np.inf), _ROOM * implied
        self.parts.append(
            Constraints(self.layer, role, sides, linear, x.shift.sum(1), products, called)
        )

    def define(
        self,
        role: str,
        y: Entries,
        terms: Sequence[Entries] = (),
        unit: Array | float = np.inf,
        *,
        product: tuple[Entries, Entries] | None = None,
        call: tuple[Callable[..., NumericValue], Entries] | None = None,
    ) -> None:
        """Rows that set each variable of ``y`` to the sum of the rest, in its unit or a finer."""
        live = y.at(y.varies)
        unit = np.minimum(live.factor, unit)
        self.rows(role, [live.times(-1), *terms], unit, product=product, call=call)

    def _number(self, count: int) -> Array:
        self.size += count
        return np.arange(self.size - count, self.size)

    def __deepcopy__(self, memo: dict[int, object]) -> Program:
        return self

    def __reduce__(self) -> tuple[object, ...]:
        return self.remake, ()


class Value(NamedTuple):
    """A node of the graph, lowered."""

    position: int
    entries: Entries
    bounds: Interval
    source: Value | None = None  # the input of a linear layer that its ReLU will write


class Step(NamedTuple):
    """A node about to be lowered: its place, the entries that are needed, and its bounds."""

    program: Program
    position: int
    need: Array
    bounds: Interval

    @property
    def node(self) -> Node:
        return self.program.graph.nodes[self.position]

    def result(self, role: str, varies: Array, bounded: bool = True) -> Entries:
        """The node's own variables, for its needed entries that vary."""
        position, live = self.position, self.need & varies
        bounded = bounded or self.program.has("TAYLOR")
        return self.program.variables(role, live, lambda v: v[position], self.bounds, bounded)
