"""The IDAES surrogate: a graph with labels and bounds."""

from __future__ import annotations

import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import IO, TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from pyomo.core.base.block import BlockData
from pyomo.core.base.var import VarData

from idaes_tnn._compat.idaes import set_input_bounds
from idaes_tnn.common.choices import check_known, listing
from idaes_tnn.common.files import atomic_write
from idaes_tnn.common.labels import (
    Bounds,
    GivenBounds,
    checked_bounds,
    checked_labels,
    column_names,
    columns,
    data_bounds,
    in_order,
)
from idaes_tnn.domains.saving import decode_regions, encode_regions
from idaes_tnn.graph import Graph, evaluate
from idaes_tnn.graph.discontinuities import Discontinuity
from idaes_tnn.graph.serialise import decode_graph, encode_graph
from idaes_tnn.modeling.blocks import GraphSurrogate
from idaes_tnn.modeling.building import populate
from idaes_tnn.surrogate import storage
from idaes_tnn.surrogate.balances import read_balances
from idaes_tnn.surrogate.conservation import conserving_graph
from idaes_tnn.surrogate.domain_methods import SurrogateWithDomains
from idaes_tnn.surrogate.evidence import Evidence
from idaes_tnn.surrogate.provenance import Provenance

if TYPE_CHECKING:
    import keras
    import torch
    from transformers import PreTrainedModel


class TransformerSurrogate(SurrogateWithDomains, GraphSurrogate):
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
        jumps: Sequence[Discontinuity] = (),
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
        if any(max(jump.inputs) >= graph.n_inputs for jump in jumps):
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

    @classmethod
    def from_huggingface(
        cls,
        model: PreTrainedModel | str | os.PathLike[str],
        channels: Sequence[str],
        *,
        history: str = "constant",
        past_time_features: ArrayLike | None = None,
        future_time_features: ArrayLike | None = None,
        controls: Mapping[str, int] | None = None,
        static_real: Mapping[str, float | None] | None = None,
        static_categorical: Sequence[int] | Mapping[str, int] | None = None,
        horizon: int | None = None,
        outputs: Sequence[str] | None = None,
        offset: ArrayLike | Mapping[str, float] | None = None,
        factor: ArrayLike | Mapping[str, float] | None = None,
        input_bounds: GivenBounds | None = None,
        training_data: pd.DataFrame | None = None,
    ) -> Self:
        """Import a time-series transformer or PatchTST for prediction: object, folder or hub id.

        The surrogate agrees to 1e-9 with the model's ``generate()`` fed its means, or the import
        fails. ``model`` is left as it was. Labels are ``channel[step]``: step 0 is the latest known
        state, and step 1 the first forecast.

        Args:
            channels: A name for each of the model's channels, in its order.
            history: ``"constant"``: one state fills the history. ``"free"``: each step is an input.
            past_time_features: ``(context_length + longest lag, features)``.
            future_time_features: ``(horizon, features)``.
            controls: ``{name: column}``, the time features that become inputs.
            static_real: ``{name: value}`` in the model's order. ``None`` makes one an input.
            static_categorical: The category of each feature, in the model's order.
            horizon: The steps to forecast. The default, and the most, is the model's.
            outputs: The labels, or whole channels, to keep. The default is all.
            offset: For each channel. The network sees ``(value - offset) / factor``.
            factor: Likewise.
            input_bounds: ``{label: (lower, upper)}`` for every input.
            training_data: Fits the domains, and bounds the inputs that ``input_bounds`` leaves out.
        """
        from idaes_tnn.importers.huggingface import import_model

        forecast = {
            "channels": channels,
            "history": history,
            "horizon": horizon,
            "outputs": outputs,
            "offset": offset,
            "factor": factor,
        }
        features = {
            "past_time_features": past_time_features,
            "future_time_features": future_time_features,
            "controls": controls,
            "static_real": static_real,
            "static_categorical": static_categorical,
        }
        imported = import_model(model, forecast, features, input_bounds, training_data)
        return cls(**imported._asdict())._with_data(training_data)

    @classmethod
    def from_torch(
        cls,
        module: torch.nn.Module,
        example_input: torch.Tensor | ArrayLike,
        input_labels: Sequence[str] | None = None,
        output_labels: Sequence[str] | None = None,
        input_bounds: GivenBounds | None = None,
        *,
        training_data: pd.DataFrame | None = None,
    ) -> Self:
        """Import a ``torch.nn.Module`` as in eval mode, by tracing it. It is left as it was.

        ``example_input`` has a batch axis of 1. Labels follow the flattened row-major order, and
        default to ``x[i]`` and ``y[i]``. The surrogate agrees with the module, or the import fails.
        ``training_data`` fits the domains, and bounds the inputs that ``input_bounds`` leaves out.
        """
        from idaes_tnn.importers.pytorch import import_module

        bounds = _bounds(input_bounds, training_data, input_labels)
        imported = import_module(module, example_input, input_labels, output_labels, bounds)
        return cls(**imported._asdict())._with_data(training_data, input_bounds)

    @classmethod
    def from_keras(
        cls,
        model_or_path: keras.Model | str | os.PathLike[str],
        input_labels: Sequence[str] | None = None,
        output_labels: Sequence[str] | None = None,
        input_bounds: GivenBounds | None = None,
        *,
        training_data: pd.DataFrame | None = None,
    ) -> Self:
        """Import a Keras 3 model or a ``.keras`` file, otherwise as ``from_torch`` does."""
        from idaes_tnn.importers.keras_models import import_keras

        bounds = _bounds(input_bounds, training_data, input_labels)
        imported = import_keras(model_or_path, input_labels, output_labels, bounds)
        return cls(**imported._asdict())._with_data(training_data, input_bounds)

    def _with_data(self, data: pd.DataFrame | None, bounds: GivenBounds | None = None) -> Self:
        """A column that several inputs share says how far they range, but not how they relate."""
        if data is not None:
            labels = self.input_labels()
            if self.input_bounds() is None:
                set_input_bounds(self, checked_bounds(bounds, labels, data_bounds(data, labels)))
            if len(set(column_names(data, labels))) == len(labels):
                self.fit_domains(data)
        return self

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
        equations = read_balances(self, balances, totals, self._regions.get("convex_hull"))
        graph, kept = conserving_graph(self, equations, scales, nonnegative, self.nonnegative)
        described = self.input_labels(), self.output_labels(), self.input_bounds()
        conserving = type(self)(graph, *described, jumps=self._jumps, nonnegative=kept)
        conserving._regions, conserving._provenance = dict(self._regions), self._provenance
        return conserving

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

        box = self._finite_box(input_bounds)
        graph, marked, provenance = distilled(self, box, self.nonnegative, runs, settings)
        twin = type(self)(graph, self.input_labels(), self.output_labels(), box, nonnegative=marked)
        twin._regions, twin._provenance = dict(self._regions), provenance
        return twin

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
        outputs = evaluate(self.graph, columns(dataframe, self.input_labels(), "The dataframe"))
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
        """Raise ``ValueError`` if the network jumps inside a box, given in the inputs' order."""
        low, high = np.asarray(lower, dtype=float), np.asarray(upper, dtype=float)
        if not low.shape == high.shape == (self.n_inputs(),):
            raise ValueError(f"A box has {self.n_inputs()} lower and as many upper bounds.")
        for jump in self._jumps:
            if jump.is_in(low, high):
                names = listing(self.input_labels()[position] for position in jump.inputs)
                raise ValueError(
                    f"The bounds of {names} include {jump.centre:.12g}, where the network jumps: "
                    f"{jump.reason}. Bound an input named here to one side of that value."
                )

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
        if self._jumps:
            sections["jumps"] = [asdict(jump) for jump in self._jumps]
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
                Discontinuity(**j | {"inputs": tuple(j["inputs"])})
                for j in sections.get("jumps", ())
            ],
            nonnegative=sections.get("nonnegative", ()),
        )
        if "domains" in sections:
            surrogate._regions = decode_regions(sections["domains"], surrogate.n_inputs())
        surrogate._provenance = Provenance.from_sections(sections)
        return surrogate

    def __repr__(self) -> str:
        sizes = f"{self.n_inputs()} inputs, {self.n_outputs()} outputs"
        return f"{type(self).__name__}({sizes}{'' if self.deviation is None else ', distilled'})"


def _bounds(
    given: GivenBounds | None, data: pd.DataFrame | None, labels: Sequence[str] | None
) -> GivenBounds | None:
    """The bounds for a tracer to check the import in. Default labels are known only after it."""
    if data is None:
        return given
    if labels is None:
        return None
    labels = checked_labels(labels, "input_labels")
    return checked_bounds(given, labels, data_bounds(data, labels))
