"""The IDAES surrogate: a graph with labels and bounds."""

from __future__ import annotations

import math
import os
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from itertools import compress
from typing import IO, Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from pyomo.core.base.block import BlockData
from pyomo.core.base.var import VarData

from idaes_tnn.common.choices import check_known, listing
from idaes_tnn.common.files import atomic_write
from idaes_tnn.common.labels import (
    Bounds,
    GivenBounds,
    checked_bounds,
    checked_labels,
    columns,
    in_order,
    point_labels,
)
from idaes_tnn.domains.saving import decode_regions, encode_regions
from idaes_tnn.graph import Graph, evaluate, select_outputs
from idaes_tnn.graph.discontinuities import Discontinuity, Jump
from idaes_tnn.graph.guards import Guard
from idaes_tnn.graph.serialise import decode_graph, encode_graph
from idaes_tnn.modeling.blocks import GraphSurrogate
from idaes_tnn.modeling.building import populate
from idaes_tnn.surrogate import intervals, storage
from idaes_tnn.surrogate.balances import read_balances
from idaes_tnn.surrogate.conservation import conserving_graph
from idaes_tnn.surrogate.evidence import Evidence
from idaes_tnn.surrogate.import_methods import ImportableSurrogate
from idaes_tnn.surrogate.provenance import Provenance


class TransformerSurrogate(ImportableSurrogate, GraphSurrogate):
    """A trained network as an IDAES surrogate, made by a ``from_`` method or by loading a file.

    ``input_bounds``, if given, has a ``(lower, upper)`` for every input; ``None`` is no bound.
    ``nonnegative`` states which outputs the graph keeps at 0 or above. It changes no value.
    """

    def __init__(
        self,
        graph: Graph,
        input_labels: Sequence[str],
        output_labels: Sequence[str],
        input_bounds: GivenBounds | None = None,
        *,
        jumps: Sequence[Jump] = (),
        nonnegative: Sequence[str] = (),
    ) -> None:
        if not isinstance(graph, Graph):
            raise TypeError(
                f"TransformerSurrogate takes a Graph, not a {type(graph).__name__}. To import a "
                "trained model, use from_huggingface, from_torch or from_keras."
            )
        inputs = checked_labels(input_labels, "input_labels", graph.n_inputs)
        outputs = checked_labels(output_labels, "output_labels", graph.n_outputs)
        checked_labels(inputs + outputs, "The input and output labels")
        if any(
            jump.graph.n_inputs != graph.n_inputs
            if isinstance(jump, Guard)
            else max(jump.inputs) >= graph.n_inputs
            for jump in jumps
        ):
            raise ValueError("A jump names an input that the network does not have.")
        marked = checked_labels(nonnegative, "nonnegative")
        check_known(marked, outputs, "nonnegative")
        bounds = None if input_bounds is None else checked_bounds(input_bounds, inputs)
        super().__init__(inputs, outputs, bounds)
        self._graph = graph
        self._jumps = tuple(jumps)
        self._nonnegative = tuple(label for label in outputs if label in marked)
        self._regions = {}
        self._provenance = Provenance()

    def conserve(
        self,
        balances: Mapping[str, Mapping[str, float]],
        scales: Mapping[str, float] | None = None,
        nonnegative: bool | Sequence[str] | None = None,
        *,
        totals: Mapping[str, float] | None = None,
    ) -> Self:
        """A new surrogate that closes linear balances exactly, at every step.

        Args:
            balances: ``{name: {channel or label: coefficient}}``, such as each element's atoms.
            scales: Corrections are least in these units. The default is each channel's spread.
            nonnegative: Channels or labels to keep at 0 or above, beside ``self.nonnegative``.
                ``True`` is every output in a balance, and ``False`` none of those.
            totals: ``{name: value}``. The default for channels is their value at step 0.
        """
        plain = self._without_intervals()
        equations = read_balances(plain, balances, totals, self._regions.get("convex_hull"))
        graph, kept = conserving_graph(plain, equations, scales, nonnegative, self.nonnegative)
        return self._carry_intervals(plain._alike(graph, plain.output_labels(), kept))

    def distil(
        self, input_bounds: GivenBounds | None = None, *, runs: int = 8192, **settings: object
    ) -> Self:
        """A small certifiable surrogate fitted to this one, with its labels and domains.

        A certificate on the twin is about the twin alone. Its ``deviation`` has the differences.

        Args:
            input_bounds: The twin's, for any input, in place of this surrogate's own.
            runs: How many points of that box to fit.
            settings: Those of ``TransformerTrainer``, with ``certifiable=True`` by default.
        """
        from idaes_tnn.surrogate.distillation import distilled

        box, plain = self._finite_box(input_bounds), self._without_intervals()
        graph, marked, provenance = distilled(plain, box, self.nonnegative, runs, settings)
        twin = type(self)(
            graph, self.input_labels(), plain.output_labels(), box, nonnegative=marked
        )
        twin._regions = dict(self._regions)
        twin._provenance = provenance._replace(evidence=self.evidence and self.evidence.within(box))
        return self._carry_intervals(twin)

    def with_intervals(
        self, dataframe: pd.DataFrame, level: float = 0.95, *, progress: bool = True
    ) -> Self:
        """A new surrogate with the further outputs ``"<label>.lower"`` and ``"<label>.upper"``.

        A new row that is drawn as these were has each output between its ends with a probability of
        at least ``level``. That is not promised at a point that an optimiser chose. Any earlier
        intervals are replaced.

        Args:
            dataframe: The inputs and the true outputs of rows that it was not trained on.
            level: The share of rows that each interval is to cover.
            progress: Whether a step that takes over a second shows a bar on a terminal.
        """
        plain = self._without_intervals()
        half_widths, evidence = intervals.calibrated(
            plain, self.evidence, dataframe, level, progress
        )
        found = plain._with_ends(half_widths, float(level))
        found._provenance = found._provenance._replace(evidence=evidence)
        return found

    def _alike(self, graph: Graph, outputs: Sequence[str], nonnegative: Sequence[str]) -> Self:
        """A surrogate of another graph, with this one's inputs, domains and provenance."""
        described = self.input_labels(), outputs, self.input_bounds()
        found = type(self)(graph, *described, jumps=self._jumps, nonnegative=nonnegative)
        found._regions, found._provenance = dict(self._regions), self._provenance
        return found

    def _with_ends(self, half_widths: Graph, level: float) -> Self:
        labels = intervals.with_end_labels(self.output_labels())
        found = self._alike(intervals.with_ends(self, half_widths), labels, self.nonnegative)
        found._provenance = self._provenance._replace(level=level)
        return found

    def _without_intervals(self) -> Self:
        if self.level is None:
            return self
        labels = point_labels(self.output_labels())
        graph = select_outputs(self.graph, range(len(labels)))
        found = self._alike(graph, labels, self.nonnegative)
        found._provenance = self._provenance._replace(level=None)
        return found

    def _carry_intervals(self, changed: Self) -> Self:
        """``changed``, a surrogate of nearly the same outputs, with any intervals that this has."""
        if self.level is None:
            return changed
        plain, provenance = self._without_intervals(), changed._provenance
        half_widths = intervals.carried(plain, self.graph, changed.graph, provenance, self.level)
        return changed._with_ends(half_widths, self.level)

    @property
    def level(self) -> float | None:
        """The share of rows that its intervals are to cover, or ``None`` if it has none."""
        return self._provenance.level

    @property
    def deviation(self) -> pd.DataFrame | None:
        """For a twin from ``distil``, each output's measured difference from the original's."""
        found = self._provenance.deviation
        return None if found is None else found.copy()

    @property
    def evidence(self) -> Evidence | None:
        """What it keeps of its data, from which ``check_solution`` tells its likely error."""
        return self._provenance.evidence

    @property
    def graph(self) -> Graph:
        """The network, from the inputs to the outputs in the order of their labels."""
        return self._graph

    @property
    def nonnegative(self) -> tuple[str, ...]:
        """The labels of the outputs that are never negative."""
        return self._nonnegative

    def evaluate_surrogate(self, dataframe: pd.DataFrame) -> pd.DataFrame:
        """The outputs for each row, under the same index. Columns are matched by label."""
        points = columns(dataframe, self.input_labels(), "The dataframe")
        for guard in self._guards:
            if (switched := guard.switched(points)).any():
                warnings.warn(
                    f"At the rows {listing(dataframe.index[switched])} the surrogate may differ "
                    f"from its model: {guard.reason}, with an outcome that was not imported.",
                    stacklevel=2,
                )
        outputs = evaluate(self.graph, points)
        return pd.DataFrame(outputs, index=dataframe.index, columns=self.output_labels())

    def populate_block(
        self, block: BlockData, additional_options: dict[str, Any] | None = None
    ) -> None:
        """Add the network's equations to a block. ``SurrogateBlock.build_model`` calls this."""
        populate(block, self, {} if additional_options is None else additional_options)

    def bind(
        self,
        inputs: Mapping[str, VarData] | None = None,
        outputs: Mapping[str, VarData] | None = None,
    ) -> dict[str, list[VarData]]:
        """``input_vars`` and ``output_vars`` for ``build_model``, from ``{label: variable}``.

        A side that is given needs every label. The block makes its own variables for the other.
        """
        arguments = {}
        for side, given, labels in (
            ("input", inputs, self.input_labels()),
            ("output", outputs, self.output_labels()),
        ):
            if given is None:
                continue
            arguments[f"{side}_vars"] = variables = in_order(given, labels, f"{side}s")
            if wrong := [k for k, v in zip(labels, variables) if not isinstance(v, VarData)]:
                raise TypeError(
                    f"Bind each {side} to one Pyomo variable, such as m.x or m.x[0], and not to a "
                    f"number, an expression or a whole indexed variable. Check {listing(wrong)}."
                )
        return arguments

    def check_box(self, lower: ArrayLike, upper: ArrayLike) -> None:
        """Raise ``ValueError`` if the network may jump inside a box, given in the inputs' order."""
        low, high = np.asarray(lower, dtype=float), np.asarray(upper, dtype=float)
        if not low.shape == high.shape == (self.n_inputs(),):
            raise ValueError(f"A box has {self.n_inputs()} lower and as many upper bounds.")
        if doubt := self._guard_in_doubt(low, high):
            raise ValueError(doubt)
        for jump in self._jumps:
            if isinstance(jump, Discontinuity) and jump.is_in(low, high):
                names = listing(self.input_labels()[position] for position in jump.inputs)
                raise ValueError(
                    f"The bounds of {names} include {jump.centre:.12g}, where the network jumps: "
                    f"{jump.reason}. Bound an input named here to one side of that value."
                )

    @property
    def _guards(self) -> list[Guard]:
        return [jump for jump in self._jumps if isinstance(jump, Guard)]

    def _guard_in_doubt(self, lower: ArrayLike, upper: ArrayLike) -> str | None:
        box = np.array([lower, upper], dtype=float)
        for guard in self._guards:
            from idaes_tnn.bounds import output_range

            if (doubts := guard.doubts(box[0], box[1], output_range)).any():
                names = listing(compress(self.input_labels(), guard.reads(doubts)))
                return (
                    f"Within the bounds of {names} the network may jump: {guard.reason}, and the "
                    "surrogate holds only one outcome of that, which is not proved there. Narrow "
                    "those bounds, or import the model again with them."
                )
        return None

    def output_bounds(self, input_bounds: GivenBounds | None = None) -> Bounds:
        """``{label: (lower, upper)}``, guaranteed to hold every output over a box of inputs.

        The box is the surrogate's own bounds, with any entry of ``input_bounds`` in their place.
        """
        lower, upper = np.array(list(self._finite_box(input_bounds).values())).T.copy()

        from idaes_tnn.bounds import output_range

        low, high = output_range(self.graph, lower, upper)
        return dict(zip(self.output_labels(), zip(map(float, low), map(float, high))))

    def _finite_box(self, input_bounds: GivenBounds | None) -> Bounds:
        """The surrogate's bounds, with these in their place. The network has no jump in them."""
        labels = self.input_labels()
        own = self.input_bounds() or dict.fromkeys(labels, (-math.inf, math.inf))
        box = checked_bounds(input_bounds, labels, own)
        if unbounded := [label for label in labels if not np.isfinite(box[label]).all()]:
            raise ValueError(
                f"These inputs are unbounded: {listing(unbounded)}. Give each a finite "
                "(lower, upper) in input_bounds; equal values fix an input."
            )
        self.check_box(*np.array(list(box.values())).T)
        return box

    def save(self, strm: IO[str]) -> None:
        """Write the whole surrogate to a text stream, as JSON."""
        sections: dict[str, Any] = {
            "input_labels": self.input_labels(),
            "output_labels": self.output_labels(),
        }
        if bounds := self.input_bounds():
            sections["input_bounds"] = {
                label: [side if math.isfinite(side) else None for side in pair]
                for label, pair in bounds.items()
            }
        if jumps := [asdict(jump) for jump in self._jumps if isinstance(jump, Discontinuity)]:
            sections["jumps"] = jumps
        if self._guards:
            sections["guards"] = [guard.encoded() for guard in self._guards]
        if self.nonnegative:
            sections["nonnegative"] = list(self.nonnegative)
        if self._regions:
            sections["domains"] = encode_regions(self._regions)
        sections |= self._provenance.sections()
        storage.write(strm, sections | {"graph": encode_graph(self.graph)})

    def save_to_file(self, filename: str | os.PathLike[str], overwrite: bool = False) -> None:
        """Write one self-contained file. After a failure, any earlier file is as it was."""
        with atomic_write(filename, overwrite=overwrite) as stream:
            self.save(stream)

    @classmethod
    def load(cls, strm: IO[str]) -> Self:
        """Read what ``save`` wrote. No code in the file runs, and no framework is imported."""
        return storage.read(strm, cls._from_sections)

    @classmethod
    def load_from_file(cls, filename: str | os.PathLike[str]) -> Self:
        """Read what ``save_to_file`` wrote."""
        with open(filename, encoding="utf-8") as stream:
            return cls.load(stream)

    @classmethod
    def _from_sections(cls, sections: dict[str, Any]) -> Self:
        surrogate = cls(
            decode_graph(sections["graph"]),
            sections["input_labels"],
            sections["output_labels"],
            sections.get("input_bounds"),
            jumps=[
                *(
                    Discontinuity(**j | {"inputs": tuple(j["inputs"])})
                    for j in sections.get("jumps", ())
                ),
                *map(Guard.decoded, sections.get("guards", ())),
            ],
            nonnegative=sections.get("nonnegative", ()),
        )
        if "domains" in sections:
            surrogate._regions = decode_regions(sections["domains"], surrogate.n_inputs())
        surrogate._provenance = Provenance.from_sections(sections)
        return surrogate

    def __repr__(self) -> str:
        sizes = f"{self.n_inputs()} inputs, {self.n_outputs()} outputs"
        if self.level is not None:
            sizes += f" with the ends of {100 * self.level:g}% intervals"
        return f"{type(self).__name__}({sizes}{'' if self.deviation is None else ', distilled'})"
