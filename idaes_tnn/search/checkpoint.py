"""A search's state as one file of plain arrays, which only the same problem can resume."""

from __future__ import annotations

import hashlib
import json
import os
import zipfile
import zlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, Protocol, TypeVar

import numpy as np

from idaes_tnn.bounds import Enclosure
from idaes_tnn.common.files import atomic_write
from idaes_tnn.graph import Array
from idaes_tnn.graph.serialise import encode_graph
from idaes_tnn.maths.functions import INTRINSICS
from idaes_tnn.search.nodes import Subproblem
from idaes_tnn.search.problem import Problem

PLAIN, BY_PARTS = "idaes_tnn.checkpoint 1", "idaes_tnn.checkpoint 2"
T = TypeVar("T")
MAX_BYTES = 8 << 30  # several times the most that the open boxes may hold
_DAMAGE = ValueError, LookupError, TypeError, EOFError, zipfile.BadZipFile, zlib.error
# An enclosure's fields: the key in the file, and which of (terms, inputs, outputs) it spans.
_LAYOUT = {
    "centre": ("centre", [1]),
    "radius": ("radius", [1]),
    "exponents": ("exponents", [0, 1]),
    "coefficients": ("coefficients", [0, 2]),
    "remainder": ("error", [2]),
    "lower": ("lower", [2]),
    "upper": ("upper", [2]),
    "sensitivity": ("blame", [1]),
}


@dataclass
class State:
    """A feasible point that is better than ``incumbent`` and ``abandoned_bound`` lies in a node."""

    root: Subproblem
    nodes: list[Subproblem]
    abandoned_bound: float
    incumbent: Array | None
    boxes: int
    relaxations: int
    rigorous: bool


class Checkpoint(Protocol):
    """Where a search leaves its state, and finds it again."""

    def read(self) -> State | None: ...
    def write(self, state: State) -> None: ...


class CheckpointFile:
    def __init__(
        self,
        path: str | os.PathLike[str],
        problem: Problem,
        tolerance: float,
        original: Problem | None = None,
    ) -> None:
        """The incumbent is a point of the ``original``, if ``problem`` was presolved from one."""
        self.path, self._problem = Path(path), problem
        self._fingerprint = _fingerprint(problem, tolerance)
        if original is not None and original is not problem:
            self._fingerprint += _fingerprint(original, tolerance)
        if not self.path.parent.is_dir() or self.path.is_dir():
            raise ValueError(f"The checkpoint {self.path} must be a file in a folder that exists.")

    def is_begun(self) -> bool:
        """Whether the file holds a search of this very problem. ``read`` says why not."""
        try:
            with self.path.open("rb") as stream, _opened(stream) as file:
                return bool(file["about"][1] == self._fingerprint)
        except (OSError, *_DAMAGE):
            return False

    def write(self, state: State) -> None:
        self.save(PLAIN, encode_state(state))

    def save(self, kind: str, arrays: dict[str, Array]) -> None:
        arrays = {"about": np.array([kind, self._fingerprint]), **arrays}
        with atomic_write(self.path, binary=True) as stream:
            np.savez_compressed(stream, allow_pickle=False, **arrays)

    def read(self) -> State | None:
        return self.load({PLAIN: decode_state})

    def kind(self) -> str | None:
        """The format of the file, if there is one."""
        return self.load({PLAIN: lambda file: PLAIN, BY_PARTS: lambda file: BY_PARTS})

    def load(self, decoders: Mapping[str, Callable[[Mapping[str, Array]], T]]) -> T | None:
        """``None`` if there is no file yet. Raises ``ValueError`` if it cannot be resumed."""
        if not self.path.exists():
            return None
        fix = "Give another path, or delete the file to start afresh."
        try:
            with self.path.open("rb") as stream, _opened(stream) as file:
                kind, fingerprint = file["about"]
                if kind not in decoders:
                    raise ValueError(f"its format is {str(kind)!r}")
                if fingerprint == self._fingerprint:
                    return decoders[kind](file)
        except _DAMAGE as e:
            raise ValueError(
                f"{self.path} is not a whole tnn_global checkpoint ({e}). {fix}"
            ) from e
        raise ValueError(
            f"The checkpoint {self.path} is from another problem: a network, a row, a bound, a "
            f"fixed value, presolve or feasibility_tol differs. {fix}"
        )


def _opened(stream: BinaryIO) -> np.lib.npyio.NpzFile:
    if sum(x.file_size for x in zipfile.ZipFile(stream).infolist()) > MAX_BYTES:
        raise ValueError(f"it unpacks to more than the {MAX_BYTES >> 30} GiB allowed")
    return np.lib.npyio.NpzFile(stream)


def encode_state(state: State) -> dict[str, Array]:
    nodes = [state.root, *state.nodes]
    known = {id(x): x for node in nodes for x in node.enclosures if x is not None}
    numbers = {address: number for number, address in enumerate(known)}
    # Version 1 stores the negation of `rigorous`.
    counts = [state.abandoned_bound, state.boxes, state.relaxations, not state.rigorous]
    arrays = {
        "counts": np.array(counts),
        "incumbent": np.empty(0) if state.incumbent is None else state.incumbent,
        "boxes": np.array([(node.lower, node.upper) for node in nodes]),
        "bounds": np.array([node.bound for node in nodes]),
        "uses": np.array([[numbers[id(x)] for x in node.enclosures] for node in nodes], int),
        "shapes": np.array([(*x.exponents.shape, len(x.lower)) for x in known.values()], int),
    }
    for name, (key, _) in _LAYOUT.items():
        arrays[key] = np.concatenate([[], *(getattr(x, name).ravel() for x in known.values())])
    if any(node.leaves is not None for node in nodes):  # A node without them is only wider.
        leaves = [np.empty((0, 0)) if x.leaves is None else x.leaves for x in nodes]
        arrays["leaf_shapes"] = np.array([x.shape for x in leaves])
        arrays["leaves"] = np.concatenate([x.ravel() for x in leaves])
    return arrays


def decode_state(file: Mapping[str, Array]) -> State:
    arrays = dict(file)
    enclosures, starts = [], dict.fromkeys(_LAYOUT, 0)
    for sizes in arrays["shapes"]:
        parts = {}
        for name, (key, axes) in _LAYOUT.items():
            start, starts[name] = starts[name], starts[name] + int(sizes[axes].prod())
            parts[name] = arrays[key][start : starts[name]].reshape(sizes[axes])
        enclosures.append(Enclosure(**parts | {"exponents": parts["exponents"].astype(np.int64)}))
    root, *nodes = (
        Subproblem(
            lower, upper, float(bound), [enclosures[k] for k in uses], np.empty((0, len(lower)))
        )
        for (lower, upper), bound, uses in zip(
            arrays["boxes"], arrays["bounds"], arrays["uses"], strict=True
        )
    )
    if "leaves" in arrays:
        shapes = arrays["leaf_shapes"]
        leaves = np.split(arrays["leaves"], shapes.prod(axis=1).cumsum()[:-1])
        for node, flat, shape in zip([root, *nodes], leaves, shapes, strict=True):
            node.leaves = flat.reshape(shape) if shape.all() else None
    bound, boxes, relaxations, on_tolerance = arrays["counts"]
    incumbent = arrays["incumbent"] if arrays["incumbent"].size else None
    return State(
        root, nodes, float(bound), incumbent, int(boxes), int(relaxations), not on_tolerance
    )


def _fingerprint(problem: Problem, tolerance: float) -> str:
    matrix, names = problem.matrix, {function: name for name, function in INTRINSICS.items()}
    arrays = [problem.lower, problem.upper, problem.integer, problem.row_lower, problem.row_upper]
    arrays += [matrix.indptr, matrix.indices, matrix.data, problem.products]
    description = [
        [array.tolist() for array in arrays],
        [
            (names.get(x.function, repr(x.function)), x.results.tolist(), x.arguments.tolist())
            for x in problem.terms
        ],
        [(encode_graph(x.graph), x.inputs.tolist(), x.outputs.tolist()) for x in problem.networks],
        int(problem.objective),
        tolerance,
    ]
    return hashlib.sha256(json.dumps(description).encode()).hexdigest()
