"""The graph, the walks over it, and the check that a list of nodes is well formed."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar

import numpy as np

from idaes_tnn.graph.node import Node
from idaes_tnn.graph.operations import OPERATIONS, result_shape

T = TypeVar("T")

MAX_NODES = 100_000
MAX_VALUES = 20_000_000
MAX_WEIGHTS = 10_000_000


def check_size(nodes: int = 0, values: int = 0, weights: int = 0) -> None:
    """Raise ``ValueError`` if any count is past the size limit of a graph."""
    for count, limit, what in (
        (nodes, MAX_NODES, "operations"),
        (values, MAX_VALUES, "intermediate values"),
        (weights, MAX_WEIGHTS, "weights"),
    ):
        if count > limit:
            raise ValueError(
                f"The network is too large: it has at least {count:,} {what}, and the limit is "
                f"{limit:,}. Use a narrower or shallower network, or a shorter horizon."
            )


@dataclass(frozen=True, eq=False, repr=False)
class Graph:
    """A function from one flat vector to another. Every instance is well formed and finite."""

    nodes: tuple[Node, ...]

    def __post_init__(self) -> None:
        if not self.nodes or self.nodes[0].op != "input":
            raise ValueError("A graph starts with its input.")
        if len(self.nodes[0].shape) != 1 or len(self.nodes[-1].shape) != 1:
            raise ValueError("A graph's input and output are flat vectors.")
        check_size(nodes=len(self.nodes), values=sum(node.size for node in self.nodes))
        for position, node in enumerate(self.nodes):
            _check_node(node, position, self.nodes)

    @property
    def n_inputs(self) -> int:
        return self.nodes[0].size

    @property
    def n_outputs(self) -> int:
        return self.nodes[-1].size

    @cached_property
    def has_kinks(self) -> bool:
        return any(OPERATIONS[node.op].smoothing(node) for node in self.nodes[1:])

    @cached_property
    def consumers(self) -> tuple[tuple[int, ...], ...]:
        """For each node, the positions of the nodes that read it, in order."""
        readers: list[list[int]] = [[] for _ in self.nodes]
        for position, node in enumerate(self.nodes):
            for arg in set(node.args):
                readers[arg].append(position)
        return tuple(map(tuple, readers))

    @cached_property
    def _last_read(self) -> tuple[tuple[int, ...], ...]:
        """For each node, the arguments that no later node reads."""
        return tuple(
            tuple(arg for arg in set(node.args) if self.consumers[arg][-1] == position)
            for position, node in enumerate(self.nodes)
        )

    def walk(self, rule: Callable[..., T], start: T) -> Iterator[T]:
        """Yield ``start``, then ``rule(position, node, *arguments)`` for each further node.

        A result is kept only until its last reader has had it.
        """
        live, last_read = {0: start}, self._last_read
        yield start
        for position, node in enumerate(self.nodes[1:], 1):
            live[position] = result = rule(position, node, *[live[arg] for arg in node.args])
            yield result
            for arg in last_read[position]:
                del live[arg]

    def interpret(self, rules: Mapping[str, Callable[..., T]], start: T) -> Iterator[T]:
        """A walk by ``rules[node.op](node, *arguments)``."""
        return self.walk(lambda _, node, *arguments: rules[node.op](node, *arguments), start)

    def __deepcopy__(self, memo: dict[int, object]) -> Graph:
        return self

    def __repr__(self) -> str:
        return f"Graph({self.n_inputs} inputs, {self.n_outputs} outputs, {len(self.nodes)} nodes)"


def walk_back(
    nodes: Sequence[Node], rule: Callable[[int, Node, T], Sequence[T]], seed: T
) -> dict[int, T]:
    """The adjoint of each node that the last one reads, from the last, whose adjoint is ``seed``.

    ``rule(position, node, adjoint)`` gives each argument's share, and shares are summed by ``+``.
    """
    pending, adjoints = {len(nodes) - 1: seed}, {}
    for position in reversed(range(len(nodes))):
        if position in pending:
            adjoints[position] = adjoint = pending.pop(position)
            node = nodes[position]
            for arg, share in zip(node.args, rule(position, node, adjoint) if node.args else ()):
                pending[arg] = pending[arg] + share if arg in pending else share  # type: ignore[operator]
    return adjoints


def _check_node(node: Node, position: int, nodes: Sequence[Node]) -> None:
    where = f"{node.name or 'The network'} ({node.op})"
    if min(node.shape, default=1) < 1 or not all(0 <= arg < position for arg in node.args):
        raise ValueError(f"{where} is empty, or reads a value that does not precede it.")
    for key, value in node.params.items():
        if isinstance(value, np.ndarray):
            value.flags.writeable = False
            if not np.isfinite(value).all():
                raise ValueError(
                    f"{where} has NaN or infinity in its {key}. Check the weights and the data "
                    "given with them; a training run that diverged leaves such weights."
                )
    if position == 0:
        return
    try:
        shape = result_shape(node.op, node.params, [nodes[arg].shape for arg in node.args])
    except (ValueError, KeyError, AttributeError, TypeError) as error:
        raise ValueError(f"{where} is malformed: {error}") from error
    if shape != node.shape:
        raise ValueError(f"{where} gives the shape {shape}, not {node.shape}.")
