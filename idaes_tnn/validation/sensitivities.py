"""How the objective and the active limits would move if a block's outputs were off."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd
from pyomo.common.errors import PyomoException
from pyomo.core import Block, Constraint, Objective, Suffix
from pyomo.core.base.block import BlockData
from pyomo.core.base.constraint import ConstraintData
from pyomo.core.base.var import VarData
from pyomo.core.expr import EqualityExpression
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from idaes_tnn._compat.pyomo import applied_scaling
from idaes_tnn.graph import Array
from idaes_tnn.modeling.blocks import Embedded, has_network, surrogate_blocks
from idaes_tnn.modeling.disjuncts import ancestors, enclosing_disjunct
from idaes_tnn.modeling.embedding import is_var, origin, split_model
from idaes_tnn.modeling.inputs import surrogate_bounds
from idaes_tnn.solvers.nlp import NLP
from idaes_tnn.solvers.problem import SplitModel, active_objective, refuse_unknown
from idaes_tnn.solvers.slopes import Candidates, LinearisedEquations, NoSensitivities, Slopes
from idaes_tnn.surrogate import TransformerSurrogate

__all__ = ["Analysis", "BlockSensitivity", "NoSensitivities", "Target", "analyse", "sensitivities"]

# A row holds, or a limit is active, within this share of its terms. Solvers stop short by less.
_NEAR, _FLOOR = 1e-4, 1e-6
_WIDE = 1e4  # Bounds this many times a variable's size apart are only there to guard the solver.


class BlockSensitivity(NamedTuple):
    """``effects`` has a column for each output, and a row for the objective and each active limit.

    An entry is the first-order change in the objective, or in the limited quantity, for a unit
    added to that output, when the equations are solved again with the decisions held. The
    objective comes first, if there is one. Rows have the names of the model's components.
    """

    name: str
    surrogate: TransformerSurrogate
    point: pd.Series  # the block's inputs, by label
    effects: pd.DataFrame


class Target(NamedTuple):
    """A row of the ``effects``. ``kind`` is objective, upper or lower: the side that is active."""

    name: str
    kind: str
    value: float
    size: float  # of its terms, which serves where the value is a difference near 0


class Analysis(NamedTuple):
    blocks: list[BlockSensitivity]
    targets: list[Target]
    decisions: list[VarData]


def sensitivities(model: BlockData) -> list[BlockSensitivity]:
    """For each block at the model's solved point. Raises ``NoSensitivities``, which says why."""
    return analyse(model).blocks


def analyse(model: BlockData, decisions: Iterable[VarData] = ()) -> Analysis:
    """The sensitivities, with integers held, then ``decisions``, then as many more as it takes.

    No dual is read, and the model is not changed.
    """
    try:
        problem = _read(model)
        if not problem.networks:
            return Analysis([], [], [])
        ends = [var for use in problem.networks for var in (*use.inputs, *use.outputs)]
        _check_values(ends)
        nlp = NLP(problem, use_scaling_factors=False)
    except NoSensitivities:
        raise
    except (ValueError, TypeError, ArithmeticError, RecursionError, PyomoException) as error:
        raise NoSensitivities(f"the model cannot be read ({str(error).rstrip('.')})") from error
    _check_values(nlp.variables)
    slopes = nlp.slopes()
    sizes = abs(slopes.jacobian) @ abs(nlp.start)
    equal = slopes.lower == slopes.upper
    _check_solved(nlp, slopes, sizes)

    rows = np.flatnonzero(equal & (np.diff(slopes.jacobian.indptr) > 0))
    if stuck := set(slopes.outputs.values()) - set(rows.tolist()):
        name = next(var.name for var in ends if slopes.outputs.get(id(var)) in stuck)
        raise NoSensitivities(f"{name} is fixed, and no free input moves it")
    size = np.where(abs(nlp.start) > _FLOOR, abs(nlp.start), 1.0)
    equations = LinearisedEquations(slopes.jacobian[rows], size)
    held = equations.decisions(_ranks(problem, nlp, slopes, rows, size, decisions))

    found = [*_limits(nlp, slopes, sizes), *_bounds(problem, nlp, held)]
    if problem.objective is not None:
        terms = float(abs(slopes.gradient) @ abs(nlp.start))
        goal = Target(problem.objective.name, "objective", slopes.objective, terms)
        found.insert(0, (goal, slopes.gradient))
    gradients = np.reshape([gradient for _, gradient in found], (len(found), len(size)))
    responses = np.zeros((len(found), len(equal)))
    responses[:, rows] = equations.responses(held, gradients)
    if not np.isfinite(responses).all():
        raise NoSensitivities("a slope of the model is infinite at this point")
    # A limit that no network moves is met whatever they give, as is an absent phase's fraction.
    outputs = list(slopes.outputs.values())
    moved = abs(responses[:, outputs]) @ np.maximum(sizes[outputs], 1.0) > _FLOOR
    kept = [k for k, (target, _) in enumerate(found) if moved[k] or target.kind == "objective"]
    targets = [found[k][0] for k in kept]
    blocks = [_of_block(use, slopes, responses[kept], targets) for use in problem.networks]
    return Analysis(blocks, targets, [nlp.variables[k] for k in held])


def _read(model: BlockData) -> SplitModel:
    """Each block counts as its network, in any formulation. A domain is no part of the plant."""
    objective, blocks = active_objective(model), list(surrogate_blocks(model, undecided=True))
    if inside := [block for block in blocks if enclosing_disjunct(block) is not None]:
        raise NoSensitivities(
            f"{inside[0].name} is in a disjunct. Apply gdp.fix_disjuncts to a solved clone of the "
            "untransformed model, and check that"
        )
    for kind in model.collect_ctypes(active=True) - {Block, Constraint, Objective, Suffix}:
        for component in model.component_objects(kind, active=True):
            refuse_unknown(component)
    aside = [block for block in blocks if block.component("equations") is not None]
    if any(map(applied_scaling, aside)):
        raise NoSensitivities(
            "core.scale_model has rewritten a block's equations. Check the unscaled model, after "
            "propagate_solution"
        )
    networks, rows = split_model(model, aside)
    return SplitModel(model, networks, [row for row in rows if not _is_domain(row)], objective)


def _is_domain(row: ConstraintData) -> bool:
    holders = () if (source := origin(row)) is None else ancestors(source)
    return any(b.local_name == "domain" and has_network(b.parent_block()) for b in holders)


def _check_values(variables: Iterable[VarData]) -> None:
    for var in variables:
        if var.value is None or not math.isfinite(var.value):
            raise NoSensitivities(f"the model is not solved: {var.name} has no value")


def _check_solved(nlp: NLP, slopes: Slopes, sizes: Array) -> None:
    """An inequality may be violated: it then counts as active."""
    misses = np.where(slopes.lower == slopes.upper, abs(slopes.values - slopes.lower), 0.0)
    excess = np.nan_to_num(misses / (_NEAR * sizes + 10 * _FLOOR), nan=math.inf)
    if not np.isfinite([slopes.objective, *slopes.gradient, *slopes.jacobian.data]).all():
        raise NoSensitivities("a value or a slope of the model is not a number at this point")
    if excess.max() > 1:
        worst = int(excess.argmax())
        name = getattr(nlp.rows[worst], "name", "a network's row")
        raise NoSensitivities(f"the model is not solved: {name} is off by {misses[worst]:.3g}")


def _ranks(
    problem: SplitModel,
    nlp: NLP,
    slopes: Slopes,
    rows: Array,
    size: Array,
    decisions: Iterable[VarData],
) -> list[Candidates]:
    """Which variables to hold first. A model does not say which of them an operator would set."""

    def marked(variables: Iterable[VarData]) -> Array:
        mask = np.zeros(len(size), dtype=bool)
        mask[[nlp.index[var] for var in variables if var in nlp.index]] = True
        return mask

    inputs = marked(var for use in problem.networks for var in use.inputs)
    outputs = marked(var for use in problem.networks for var in use.outputs)
    algebra = np.setdiff1d(rows, list(slopes.outputs.values()))
    computed = [_defined(nlp.rows[k]) for k in algebra]
    defined = marked(var for var in computed if var is not None)
    feeds = np.array([var in nlp.index and inputs[nlp.index[var]] for var in computed], bool)

    def apart(links: Array, sources: Array) -> Array:
        """The variables that these rows do not tie to any source."""
        ties = abs(slopes.jacobian[links])
        group = connected_components(sparse.csr_matrix(ties.T @ ties), directed=False)[1]
        return ~np.isin(group, group[sources])

    upstream = apart(algebra, outputs)
    width = nlp.upper - nlp.lower
    bounded = (width > 0) & (width < _WIDE * np.maximum(size, 1.0))
    share = 1 / np.where(bounded, width, size)
    on_bound = np.minimum(nlp.start - nlp.lower, nlp.upper - nlp.start) * share <= _NEAR
    own = ~outputs & ~defined

    def rank(mask: Array, together: bool = False) -> Candidates:
        return Candidates(np.flatnonzero(mask), share[mask], together)

    return [
        rank(marked(var for var in nlp.variables if var.is_integer())),
        rank(marked(decisions)),
        rank(upstream & on_bound),
        rank(upstream),
        rank(inputs & own, together=True),  # They are not, in a recycle or a chain.
        rank(apart(algebra[~feeds], outputs | (inputs & defined)) & own),  # What joins an input.
        rank(bounded & own),  # Then those whose own bounds confine the model most.
        rank(own),
        rank(~outputs),
        rank(outputs),
    ]


def _defined(row: ConstraintData) -> VarData | None:
    """The variable that a row computes, if it reads ``variable == expression``."""
    if isinstance(row.expr, EqualityExpression):
        left, right = row.expr.args
        if is_var(left) and not is_var(right):
            return left
    return None


def _side(value: float, lower: float, upper: float, size: float) -> str | None:
    slack, end, side = min((upper - value, upper, "upper"), (value - lower, lower, "lower"))
    return side if slack <= _NEAR * size + min(_FLOOR, 0.01 * abs(end) or _FLOOR) else None


def _limits(nlp: NLP, slopes: Slopes, sizes: Array) -> Iterator[tuple[Target, Array]]:
    for k in np.flatnonzero(slopes.lower < slopes.upper):
        if side := _side(slopes.values[k], slopes.lower[k], slopes.upper[k], sizes[k]):
            row = nlp.rows[k]
            target = Target(row.name, side, float(row(exception=False)), float(sizes[k]))
            yield target, slopes.jacobian[[k]].toarray()[0]


def _bounds(problem: SplitModel, nlp: NLP, held: Array) -> Iterator[tuple[Target, Array]]:
    """The end of a surrogate's own box is no limit of the plant's."""
    boxes = {
        (id(var), end)
        for use in problem.networks
        for var, pair in zip(use.inputs, surrogate_bounds(use.surrogate))
        for end in pair
    }
    for k in np.setdiff1d(np.arange(len(nlp.variables)), held):
        var, x = nlp.variables[k], float(nlp.start[k])
        side = _side(x, nlp.lower[k], nlp.upper[k], abs(x))
        end = (nlp.upper if side == "upper" else nlp.lower)[k]
        if side and origin(var) is not None and (id(var), end) not in boxes:
            yield Target(var.name, side, x, abs(x)), np.eye(1, len(nlp.variables), k)[0]


def _of_block(
    use: Embedded, slopes: Slopes, responses: Array, targets: list[Target]
) -> BlockSensitivity:
    surrogate = use.surrogate
    assert isinstance(surrogate, TransformerSurrogate)
    effects = np.zeros((len(targets), surrogate.n_outputs()))
    effects[:, use.positions] = responses[:, [slopes.outputs[id(var)] for var in use.outputs]]
    point = pd.Series([var.value for var in use.inputs], surrogate.input_labels(), dtype=float)
    frame = pd.DataFrame(effects, [target.name for target in targets], surrogate.output_labels())
    return BlockSensitivity(use.name, surrogate, point, frame)
