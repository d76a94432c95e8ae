"""The points that a discretisation adds to an indexed ``SurrogateBlock`` get its network too.

Pyomo.DAE makes a new point by the block's rule, and ``build_model`` in a loop leaves it none. So
each such build is recorded, and the block is given a rule that repeats what the records agree on.
"""

from __future__ import annotations

import logging
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, replace
from typing import Any

from pyomo.core import Block
from pyomo.core.base.block import BlockData
from pyomo.core.base.component import ComponentData
from pyomo.core.base.indexed_component import IndexedComponent
from pyomo.core.base.var import VarData
from pyomo.dae import ContinuousSet

from idaes_tnn._compat.pyomo import give_rule
from idaes_tnn.modeling.blocks import GraphSurrogate

_log = logging.getLogger(__name__)


@dataclass(eq=False)
class Recipe:
    """The arguments of a ``build_model``. A side is ``None`` if the block makes its variables."""

    surrogate: GraphSurrogate
    inputs: list[VarData] | None
    outputs: list[VarData] | None
    more: tuple[object, ...]
    options: dict[str, object]

    @property
    def variables(self) -> list[VarData]:
        return [*(self.inputs or ()), *(self.outputs or ())]

    def with_variables(self, variables: list[VarData]) -> Recipe:
        count = len(self.inputs or ())
        inputs, outputs = variables[:count] or None, variables[count:] or None
        return replace(self, inputs=inputs, outputs=outputs)

    def is_like(self, other: Recipe) -> bool:
        """Whether the two differ in nothing but the variables that they were given."""
        ours, theirs = (
            (id(r.surrogate), r.inputs is None, r.outputs is None, r.more, r.options)
            for r in (self, other)
        )
        return ours == theirs

    def is_same(self, other: Recipe) -> bool:
        ours, theirs = (list(map(id, r.variables)) for r in (self, other))
        return self.is_like(other) and ours == theirs


class _Unknown(Exception):
    """Why the recipe of a new point does not follow from the others."""


class _Points:
    """The blocks that differ only along ``ContinuousSet``s, and how the user built each."""

    def __init__(self) -> None:
        self.given: dict[Hashable, Recipe | None] = {}
        self.agreed = False
        self.warned_at = 0

    def recipe(self, block: BlockData) -> Recipe:
        if not self.agreed:
            self._compare(block.parent_component())
            self.agreed = True
        first = next(filter(None, self.given.values()))
        return first.with_variables([_moved(var, block) for var in first.variables])

    def _compare(self, container: Block) -> None:
        built = [(container[index], r) for index, r in self.given.items() if r is not None]
        if unbuilt := [index for index, recipe in self.given.items() if recipe is None]:
            raise _Unknown(f"{container[unbuilt[0]].name} has none")
        (start, first), *rest = built
        for block, recipe in rest:
            if not recipe.is_like(first):
                raise _Unknown(
                    f"{start.name} and {block.name} differ in the surrogate object or its options"
                )
        for k, var in enumerate(first.variables):
            # So x[0] at both ends is refused: it may be the start, or the point before.
            if any(r.variables[k] is not _moved(var, block) for block, r in built):
                raise _Unknown(f"nothing shows which variable takes the place of {var.name}")


def record(block: BlockData, recipe: Recipe) -> None:
    """Note how the user has built ``block``, if it is on a ``ContinuousSet`` and has no rule."""
    container = block.parent_component()
    if not hasattr(container, "_tnn_points"):
        dense = _place(block) and len(container) == len(container.index_set())
        if not dense or not give_rule(container, _build_added_point):
            return
        container._tnn_points = {}
        for index, other in container.items():
            container._tnn_points.setdefault(_others(other), _Points()).given[index] = None
    points = container._tnn_points.setdefault(_others(block), _Points())
    points.given[block.index()], points.agreed = recipe, False


def _build_added_point(block: BlockData, *_: Hashable) -> None:
    container = block.parent_component()
    points = container._tnn_points.get(_others(block))
    if points is None or not any(points.given.values()):
        return
    try:
        recipe = points.recipe(block)
    except _Unknown as reason:
        if points.warned_at != len(container.index_set()):  # once for each discretisation
            points.warned_at = len(container.index_set())
            _log.warning(
                "%s and the other new points have no network, because %s. Call build_model on "
                "each, or in a rule: SurrogateBlock(m.t, rule=lambda block, t: "
                "block.build_model(...)).",
                *(block.name, reason),
            )
        return
    block._tnn_inherited = None  # asks build_model to keep what it takes to replace this build
    arguments = recipe.surrogate, recipe.inputs, recipe.outputs, *recipe.more
    block.build_model(*arguments, **recipe.options)


def _coordinates(data: ComponentData) -> Iterator[tuple[ContinuousSet | None, Any]]:
    """Each entry of the index, with the ``ContinuousSet`` that it is a point of, if any."""
    container: IndexedComponent = data.parent_component()
    if not container.is_indexed():
        return
    index = data.index() if isinstance(data.index(), tuple) else (data.index(),)
    sets = [s for s in container.index_set().subsets() for _ in range(_width(s))]
    for position, entry in enumerate(index):
        along = len(sets) == len(index) and isinstance(sets[position], ContinuousSet)
        yield sets[position] if along else None, entry


def _width(subset: Any) -> int:
    return subset.dimen if isinstance(subset.dimen, int) else 1


def _place(block: BlockData) -> dict[int, float]:
    return {id(along): entry for along, entry in _coordinates(block) if along is not None}


def _others(block: BlockData) -> tuple[Hashable, ...]:
    return tuple(entry for along, entry in _coordinates(block) if along is None)


def _moved(data: ComponentData, to: BlockData) -> Any:
    """``x[t]`` or ``b[t].x`` at the point of the block ``to``. Anything else is itself."""
    if data.parent_block() is None:
        return data
    parent, place = _moved(data.parent_block(), to), _place(to)
    # A property package makes some variables only when they are asked for by name.
    container = getattr(parent, data.parent_component().local_name, None)
    if container is None:
        raise _Unknown(f"{parent.name} has no counterpart of {data.name}")
    index = tuple(place.get(id(along), entry) for along, entry in _coordinates(data))
    return container[index] if index else container
