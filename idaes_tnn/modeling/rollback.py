"""A ``build_model`` that fails changes nothing.

IDAES makes variables and narrows the user's bounds before it calls the surrogate, keeps no record,
and offers no hook. So importing this module wraps ``build_model``. Other surrogates pass through.
"""

from __future__ import annotations

import logging
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import wraps

from idaes.core.surrogate.surrogate_block import SurrogateBlockData
from pyomo.core import Reals, Var
from pyomo.core.base.block import BlockData
from pyomo.core.base.var import VarData

from idaes_tnn.common.choices import listing
from idaes_tnn.modeling.blocks import GraphSurrogate, has_network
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
    if not isinstance(surrogate_object, GraphSurrogate):
        _idaes_build_model(*arguments, **options)
        return
    refuse_second_build(self)
    given = [(var, var.bounds) for var in _members(input_vars)]
    with undone_on_failure(self, _members([input_vars, output_vars])):
        _idaes_build_model(*arguments, **options)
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
