"""The one way to find the surrogate blocks of a model, and the record of each network's use."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from graphlib import CycleError, TopologicalSorter
from typing import TYPE_CHECKING, Protocol, TypeVar

from numpy.typing import ArrayLike
from pyomo.core.base.block import BlockData
from pyomo.core.base.constraint import ConstraintData
from pyomo.core.base.var import VarData

from idaes_tnn.graph import Graph
from idaes_tnn.modeling.disjuncts import blocks_in_force

if TYPE_CHECKING:
    from idaes.core.surrogate.base.surrogate_base import SurrogateBase as _Labelled
else:  # IDAES is slow to import, and a solver may not need it.
    _Labelled = object


class GraphSurrogate(ABC, _Labelled):
    """What this layer needs of a surrogate, beside IDAES's labels and bounds."""

    @property
    @abstractmethod
    def graph(self) -> Graph: ...

    @abstractmethod
    def check_box(self, lower: ArrayLike, upper: ArrayLike) -> None: ...

    @abstractmethod
    def _guard_in_doubt(self, lower: ArrayLike, upper: ArrayLike) -> str | None:
        """Why the graph may not be its model all over a box, if so. ``check_box`` refuses it."""


@dataclass(eq=False)
class Embedded:
    """One use of a network: ``outputs[i] == surrogate.graph(inputs)[positions[i]]``.

    ``inputs`` follow the surrogate's labels, and may repeat a variable. ``positions`` ascend. Any
    variable may be fixed. ``rows[i]`` is the model's row for ``outputs[i]``, if it has just one.
    """

    block: BlockData | None
    surrogate: GraphSurrogate
    inputs: list[VarData]
    outputs: list[VarData] = field(default_factory=list)
    positions: list[int] = field(default_factory=list)
    rows: list[ConstraintData | None] = field(default_factory=list)

    @classmethod
    def declared_by(cls, block: BlockData) -> Embedded:
        """The use as ``build_model`` was given it, whatever has become of its rows."""
        inputs, outputs = block.input_vars_as_dict(), block.output_vars_as_dict()
        ends = list(inputs.values()), list(outputs.values())
        return cls(block, block.surrogate, *ends, list(range(len(outputs))))

    @property
    def name(self) -> str:
        return "a deleted block" if self.block is None else self.block.name


def has_network(block: BlockData | None) -> bool:
    return isinstance(getattr(block, "surrogate", None), GraphSurrogate)


def surrogate_blocks(model: BlockData, undecided: bool = False) -> Iterator[BlockData]:
    """The built blocks that are in force under ``model``, as ``blocks_in_force`` means that."""
    return filter(has_network, blocks_in_force(model, undecided))


class _Mapping(Protocol):
    inputs: list[VarData]
    outputs: list[VarData]


_Use = TypeVar("_Use", bound=_Mapping)


def upstream_first(uses: Iterable[_Use]) -> Sequence[_Use]:
    """Each network after those that feed it, unless they form a loop."""
    uses = list(uses)
    maker = {id(var): use for use in uses for var in use.outputs}
    feeds = {use: [maker[id(var)] for var in use.inputs if id(var) in maker] for use in uses}
    with suppress(CycleError):
        return list(TopologicalSorter(feeds).static_order())
    return uses
