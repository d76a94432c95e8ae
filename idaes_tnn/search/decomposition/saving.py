"""A decomposition's progress as the arrays of a checkpoint."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from idaes_tnn.graph import Array
from idaes_tnn.search.checkpoint import State, decode_state, encode_state
from idaes_tnn.search.decomposition.hulls import Cut, Hull, Pricing
from idaes_tnn.search.decomposition.pausing import Resumable

Arrays = dict[str, Array]


class Progress(NamedTuple):
    """The tree over the parts, and the plain search if that has had a turn."""

    owners: Array
    tree: State
    plain: State | None
    plain_bound: float


def encode(progress: Progress, hulls: Sequence[Hull]) -> Arrays:
    """A hull is saved under the number of its first part."""
    arrays = {"owners": progress.owners, "plain_bound": np.array(progress.plain_bound)}
    arrays |= _under("tree", progress.tree) | _under("plain", progress.plain)
    for hull in dict.fromkeys(hulls):
        name = f"part{hulls.index(hull)}"
        arrays[f"{name}.points"] = hull.points
        for field in Cut._fields:
            arrays[f"{name}.cuts.{field}"] = np.array([getattr(cut, field) for cut in hull.cuts])
        searches = [pricing for pricing in hull.pricings if pricing.saved.state]
        arrays[f"{name}.searches.weights"] = np.array([pricing.weights for pricing in searches])
        arrays[f"{name}.searches.box"] = np.array([pricing.box for pricing in searches])
        for k, pricing in enumerate(searches):
            arrays |= _under(f"{name}.search{k}", pricing.saved.state)
    return arrays


def decode(arrays: Arrays) -> Progress:
    if (tree := _state("tree", arrays)) is None:
        raise ValueError("it has no tree")
    return Progress(arrays["owners"], tree, _state("plain", arrays), float(arrays["plain_bound"]))


def restore_hulls(arrays: Arrays, hulls: Sequence[Hull]) -> None:
    for hull in dict.fromkeys(hulls):
        name = f"part{hulls.index(hull)}"
        hull.add(arrays[f"{name}.points"])
        hull.cuts = [*map(Cut, *(arrays[f"{name}.cuts.{field}"] for field in Cut._fields))]
        searches = zip(arrays[f"{name}.searches.weights"], arrays[f"{name}.searches.box"])
        for k, (weights, box) in enumerate(searches):
            saved = Resumable(_state(f"{name}.search{k}", arrays))
            hull.pricings.append(Pricing(weights, box, saved))


def _under(name: str, state: State | None) -> Arrays:
    return {f"{name}.{key}": x for key, x in encode_state(state).items()} if state else {}


def _state(name: str, arrays: Arrays) -> State | None:
    prefix = f"{name}."
    own = {key.removeprefix(prefix): x for key, x in arrays.items() if key.startswith(prefix)}
    return decode_state(own) if own else None
