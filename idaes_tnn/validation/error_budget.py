"""Each block's likely error, carried to the objective and the active limits."""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from pyomo.core.base.block import BlockData
from pyomo.core.base.var import VarData

from idaes_tnn.graph import Array, evaluate
from idaes_tnn.surrogate import TransformerSurrogate
from idaes_tnn.surrogate.error_model import Errors
from idaes_tnn.surrogate.evidence import errors_at
from idaes_tnn.validation.sensitivities import BlockSensitivity, NoSensitivities, Target, analyse

# A value near 0 is no measure of an error. So much of its terms, or of their spread, then serves.
_LEAST_SCALE = 0.1


class Place(NamedTuple):
    name: str
    surrogate: TransformerSurrogate
    point: Sequence[float]


class OutputError(NamedTuple):
    """A row of ``SolutionReport.likely_errors``."""

    block: str
    label: str
    likely_error: float
    bias: float
    spread: float
    sparsity: float


class Effect(NamedTuple):
    """A row of ``SolutionReport.effects``."""

    name: str
    kind: str
    value: float
    likely_error: float
    bias: float
    relative: float
    block: str
    output: str
    warning: bool


@dataclass(frozen=True)
class Budget:
    outputs: tuple[OutputError, ...] = ()
    effects: tuple[Effect, ...] = ()
    decisions: tuple[VarData, ...] = ()
    unknown: tuple[str, ...] = ()  # blocks whose surrogate has no held-out rows
    reason: str | None = None  # why there are no effects
    objective_error: float | None = None


def error_budget(
    model: BlockData, places: Sequence[Place], rel_tol: float, decisions: Iterable[VarData]
) -> Budget:
    """Whatever can be told at the current values, and the reason for what cannot."""
    unknown = tuple(place.name for place in places if not _has_evidence(place.surrogate))
    if len(unknown) == len(places):
        return Budget(unknown=unknown, reason="no surrogate has held-out rows")
    budget = Budget(tuple(_output_errors(places)), unknown=unknown)
    try:
        blocks, targets, held = analyse(model, decisions)
    except NoSensitivities as error:
        return replace(budget, reason=str(error))
    networks = [
        _Network([blocks[k] for k in members], errors)
        for members, errors in _by_network([Place(b.name, b.surrogate, b.point) for b in blocks])
    ]
    found = (_effect(target, k, networks, rel_tol) for k, target in enumerate(targets))
    effects = tuple(effect for effect in found if effect is not None)
    reason = None
    if not targets:
        reason = "the model has no objective, and no active limit that a network moves"
    elif not effects:
        reason = (
            "to first order, no output with a known error moves the objective or an active limit"
        )
    goal = next((effect.likely_error for effect in effects if effect.kind == "objective"), None)
    if targets and targets[0].kind == "objective":
        goal = goal if any(block.effects.iloc[0].any() for block in blocks) else 0.0
    return Budget(budget.outputs, effects, tuple(held), unknown, reason, goal)


def _has_evidence(surrogate: TransformerSurrogate) -> bool:
    return surrogate.evidence is not None and surrogate.evidence.n_held_out > 0


def _by_network(places: Sequence[Place]) -> Iterable[tuple[list[int], Errors]]:
    """The places of each network, with its errors there. Two copies of one make the same errors."""
    keys: dict[int, Hashable] = {}
    members: dict[Hashable, list[int]] = {}
    for k, (_, surrogate, point) in enumerate(places):
        if (evidence := surrogate.evidence) is None or not np.isfinite(point).all():
            continue
        if id(surrogate) not in keys:
            with np.errstate(all="ignore"):
                sample = evaluate(surrogate.graph, evidence.held_out[evidence.inputs][:2])
            labels = *surrogate.input_labels(), *surrogate.output_labels()
            keys[id(surrogate)] = evidence.digest, evidence.n_held_out, labels, sample.tobytes()
        members.setdefault(keys[id(surrogate)], []).append(k)
    for group in members.values():
        points = np.array([places[k].point for k in group])
        if (errors := errors_at(places[group[0]].surrogate, points)) is not None:
            yield group, errors


def _output_errors(places: Sequence[Place]) -> Iterable[OutputError]:
    for members, errors in _by_network(places):
        evidence = places[members[0]].surrogate.evidence
        assert evidence is not None
        spreads = evidence.output_spreads
        sparsity = evidence.sparsity(np.array([places[k].point for k in members]))
        for k, likely, bias, thin in zip(members, errors.likely, errors.bias, sparsity):
            for label, *numbers in zip(evidence.outputs, likely, bias, spreads):
                yield OutputError(places[k].name, label, *map(float, [*numbers, thin]))


class _Network:
    """The blocks of one network. The ends of an interval are allowances, with no error to add."""

    def __init__(self, blocks: list[BlockSensitivity], errors: Errors) -> None:
        evidence = blocks[0].surrogate.evidence
        assert evidence is not None
        self.blocks, self.errors, self.labels = blocks, errors, evidence.outputs
        self.spreads = evidence.output_spreads
        self.effects = np.stack([block.effects[self.labels] for block in blocks], axis=1)
        places = evidence.coordinates(np.array([block.point for block in blocks]))
        self._same = abs(places[:, None] - places).max(axis=2) < 1e-6

    def shares(self, target: int, bias: float) -> Array:
        """Each block's and output's part of the mean square: its covariance with the whole."""
        errors, effects = self.errors, self.effects[target]
        together = errors.between @ (effects * errors.deviation) @ errors.among
        doubt = (effects * errors.doubt).sum()
        return effects * (errors.deviation * together + errors.bias * bias + errors.doubt * doubt)

    def culprit(self, shares: Array) -> tuple[float, str, str]:
        """Blocks at one point, as at both ends of a stream, count together: they may cancel."""
        net = self._same @ shares
        members = np.flatnonzero(self._same[first := net.sum(axis=1).argmax()])
        block = members[shares[members].sum(axis=1).argmax()]
        return net[first].sum(), self.blocks[block].name, self.labels[net[first].argmax()]


def _effect(target: Target, k: int, networks: list[_Network], rel_tol: float) -> Effect | None:
    if not (networks := [network for network in networks if network.effects[k].any()]):
        return None
    bias = float(sum((n.effects[k] * n.errors.bias).sum() for n in networks))
    shares = [network.shares(k, bias) for network in networks]
    likely = math.sqrt(max(sum(part.sum() for part in shares), 0.0))
    _, block, output = max(network.culprit(part) for network, part in zip(networks, shares))
    spread = max(float(abs(n.effects[k] * n.spreads).max()) for n in networks)
    scale = max(abs(target.value), _LEAST_SCALE * min(target.size or spread, spread))
    relative = likely / scale if scale else 0.0
    found = target.name, target.kind, target.value, likely, bias, relative, block, output
    return Effect(*found, not relative <= rel_tol)
