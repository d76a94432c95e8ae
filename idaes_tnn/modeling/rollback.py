"""A ``build_model`` that fails changes nothing.

IDAES makes variables and narrows the user's bounds before it calls the surrogate, keeps no record,
and offers no hook. So importing this module wraps ``build_model``. Other surrogates pass through.
The wrapper also keeps the records by which ``continuous`` builds a discretisation's new points.
"""

from __future__ import annotations

import logging
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import wraps

from idaes.core.surrogate.surrogate_block import SurrogateBlockData
from pyomo.common.collections import ComponentSet
from pyomo.core import Constraint, Expression, Objective, Reals, Var
from pyomo.core.base.block import BlockData
from pyomo.core.base.var import VarData
from pyomo.core.expr import identify_variables

from idaes_tnn.common.choices import listing
from idaes_tnn.modeling.blocks import GraphSurrogate, has_network
from idaes_tnn.modeling.continuous import Recipe, record
from idaes_tnn.modeling.disjuncts import enclosing_disjunct, is_under

_log = logging.getLogger(__name__)
_idaes_build_model = SurrogateBlockData.build_model


@wraps(_idaes_build_model)
def _build_model(
    self: BlockData,
    surrogate_object: object,
    input_vars: Var | Sequence[Var] | None = None,
    output_vars: Var | Sequence[Var] | None = None,
    *more: object,
    **options: object,
) -> None:
    arguments = self, surrogate_object, input_vars, output_vars, *more
    inherited = getattr(self, "_tnn_inherited", None)
    if not isinstance(surrogate_object, GraphSurrogate):
        if inherited is not None:
            inherited.remove(self)
        _idaes_build_model(*arguments, **options)
        return
    inputs, outputs = (list(_members(side)) or None for side in (input_vars, output_vars))
    recipe = Recipe(surrogate_object, inputs, outputs, more, options)
    if inherited is None:
        refuse_second_build(self)
    elif inherited.recipe.is_same(recipe):
        return
    given = [(var, var.bounds) for var in inputs or ()]
    earlier = [] if inherited is None else inherited.recipe.variables
    with undone_on_failure(self, [*recipe.variables, *earlier]):
        if inherited is not None:
            inherited.remove(self)
        build, names = _Inherited(recipe), set(vars(self))
        _idaes_build_model(*arguments, **options)
    if hasattr(self, "_tnn_inherited"):
        build.added = [name for name in vars(self) if name not in names]
        self._tnn_inherited = build
    else:
        record(self, recipe)
    if (disjunct := enclosing_disjunct(self)) is not None:
        narrowed = [v.name for v, ends in given if v.bounds != ends and not is_under(v, disjunct)]
        if narrowed:
            _log.warning(
                "IDAES has narrowed the bounds of %s to the surrogate's, and they hold even where "
                "%s is not chosen. To avoid that, let %s make its own inputs, and link them by "
                "constraints in the disjunct.",
                *(listing(narrowed), disjunct.name, self.name),
            )


SurrogateBlockData.build_model = _build_model


class _Inherited:
    """A build that a discretisation made, and that the user's own may still replace."""

    def __init__(self, recipe: Recipe) -> None:
        self.recipe, self.added = recipe, list[str]()
        self.bounds = [_given_bounds(var) for var in recipe.variables]

    def remove(self, block: BlockData) -> None:
        own = ComponentSet(block.component_data_objects(Var))
        for row in block.model().component_data_objects((Constraint, Objective, Expression)):
            if not is_under(row, block) and any(v in own for v in identify_variables(row.expr)):
                raise ValueError(
                    f"{block.name} got the other points' network when it was added, and {row.name} "
                    "uses its variables. To choose by point, call build_model in the block's rule."
                )
        for name in (*self.added, "_tnn_inherited"):
            delattr(block, name)
        for var, (lower, upper) in zip(self.recipe.variables, self.bounds):
            var.lower, var.upper = lower, upper


def refuse_second_build(block: BlockData) -> None:
    if has_network(block):
        raise ValueError(f"{block.name} already holds a surrogate. Use a new SurrogateBlock.")


@contextmanager
def undone_on_failure(block: BlockData, variables: Iterable[VarData]) -> Iterator[None]:
    """After an error, the block's contents and the variables' bounds and values are as before."""
    states = [(var, _given_bounds(var), var.value, var.stale) for var in variables]
    before = dict(vars(block))
    try:
        yield
    except BaseException:
        for name, now in list(vars(block).items()):
            if name not in before or (block.component(name) is now and before[name] is not now):
                delattr(block, name)
        for name, held in before.items():
            if name not in vars(block) or vars(block)[name] is not held:
                setattr(block, name, held)
        for var, (lower, upper), number, stale in states:
            var.lower, var.upper = lower, upper
            var.set_value(number, skip_validation=True)
            var.stale = stale
        raise


def _given_bounds(var: VarData) -> tuple[object, object]:
    """The bounds as they were set: parameters stay parameters, and the domain adds nothing."""
    domain, var.domain = var.domain, Reals
    bounds, var.domain = (var.lower, var.upper), domain
    return bounds


def _members(given: Var | Sequence[Var] | None) -> Iterator[VarData]:
    """The variables in ``input_vars`` or ``output_vars``. IDAES refuses anything else there."""
    if isinstance(given, Var | VarData):
        yield from given.values() if given.is_indexed() else [given]
    elif isinstance(given, Sequence) and not isinstance(given, str):
        for part in given:
            yield from _members(part)
