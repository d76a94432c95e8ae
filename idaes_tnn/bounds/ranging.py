"""The range of every output over a box, refined by splitting the box a limited number of times."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from idaes_tnn.bounds.bounder import Bounder
from idaes_tnn.bounds.enclosure import Enclosure
from idaes_tnn.graph import Array, Graph, evaluate

_BOXES = 96
_BATCH = 8
_SAMPLES = 256
# A bound is good enough within this share of the range that sampling finds.
_SLACK = 0.05


class _Leaf(NamedTuple):
    lower: Array
    upper: Array
    least: Array
    most: Array
    enclosure: Enclosure


def output_range(graph: Graph, lower: ArrayLike, upper: ArrayLike) -> tuple[Array, Array]:
    """Bounds that every output obeys over the box. They are tightest where few inputs are free."""
    low, high = np.asarray(lower, dtype=float), np.asarray(upper, dtype=float)
    bounder = Bounder(graph)
    share = _BOXES ** (-1 / max(1, int(np.sum(low < high))))
    margin = (high / 2 - low / 2) * (1 - share)
    whole, smallest = _enclose(
        bounder, [(low, high), (low + margin, np.maximum(low + margin, high - margin))]
    )
    leaves = [_Leaf(low, high, whole.lower, whole.upper, whole)]
    # Splitting is no use if even the smallest box that it could reach is bounded no better.
    helps = (smallest.remainder < 0.9 * whole.remainder) | np.isinf(whole.remainder)
    spent = 0 if helps.any() else _BOXES
    shares = np.random.default_rng(0).uniform(-0.2, 1.2, (_SAMPLES, len(low))).clip(0, 1)
    with np.errstate(all="ignore"):
        seen = evaluate(graph, low * (1 - shares) + high * shares)
        least, most = np.fmin.reduce(seen), np.fmax.reduce(seen)
        slack = _SLACK * (most - least) + 1e-9 * (np.abs(least) + np.abs(most)) + 1e-12
    while spent < _BOXES and (low < high).any():
        excess = [(np.maximum(least - x.least, x.most - most) / slack).max() for x in leaves]
        worst = [k for k in np.argsort(excess)[::-1][: _BATCH // 2] if excess[k] > 1]
        if not worst:
            break
        parents = [leaves[k] for k in worst for _ in range(2)]
        halves = [half for k in worst for half in _halves(leaves[k])]
        enclosures = _enclose(bounder, halves)
        leaves = [leaf for k, leaf in enumerate(leaves) if k not in worst] + [
            _Leaf(*half, np.maximum(old.least, new.lower), np.minimum(old.most, new.upper), new)
            for old, half, new in zip(parents, halves, enclosures)
        ]
        spent += len(halves)
    return np.min([leaf.least for leaf in leaves], 0), np.max([leaf.most for leaf in leaves], 0)


def _enclose(bounder: Bounder, boxes: list[tuple[Array, Array]]) -> list[Enclosure]:
    """Restricting an enclosure to its own box ranges its polynomial more closely."""
    found = bounder.enclose([box[0] for box in boxes], [box[1] for box in boxes])
    return [enclosure.restrict(*box) for enclosure, box in zip(found, boxes)]


def _halves(leaf: _Leaf) -> list[tuple[Array, Array]]:
    lower, upper, _, _, enclosure = leaf
    split = np.arange(len(lower)) == np.argmax(np.where(lower < upper, enclosure.sensitivity, -1.0))
    centre = np.clip(enclosure.centre, lower, upper)
    return [(lower, np.where(split, centre, upper)), (np.where(split, centre, lower), upper)]
