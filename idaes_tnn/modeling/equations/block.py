"""``block.equations``: a network's variables and rows, and a guard on the box they assume."""

from __future__ import annotations

import math
import warnings
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from pyomo.common.gc_manager import PauseGC
from pyomo.core import Constraint, Var
from pyomo.core.base.block import BlockData, ScalarBlock
from pyomo.core.base.param import ScalarParam
from pyomo.core.base.var import VarData

from idaes_tnn._compat.pyomo import applied_scaling, show_to_scip
from idaes_tnn.common.choices import listing
from idaes_tnn.common.labels import interval
from idaes_tnn.graph import Array, Graph
from idaes_tnn.modeling.blocks import GraphSurrogate
from idaes_tnn.modeling.disjuncts import enclosing_disjunct, is_disaggregated
from idaes_tnn.modeling.equations import gelu
from idaes_tnn.modeling.equations.attention import Unbounded
from idaes_tnn.modeling.equations.lowering import lower_graph
from idaes_tnn.modeling.equations.program import Constraints, Program, Relus, Variables
from idaes_tnn.modeling.equations.settings import BINARY_RELUS, GROUPS, Settings, choose
from idaes_tnn.modeling.equations.writing import expressions, write
from idaes_tnn.modeling.inputs import is_outside, start_value


class _BoxGuard(ScalarParam):
    """The number 1, as long as the inputs are inside the box. Any writer or solver must read it."""

    def __call__(self, exception: object = True) -> float:
        if (block := self.parent_block()) is not None:
            block.check()
        return 1.0


show_to_scip(_BoxGuard, ScalarParam)


class Equations(ScalarBlock):
    """All the equations of one surrogate block, between its input and output variables."""

    def __init__(
        self, surrogate: GraphSurrogate, inputs: list[VarData], outputs: list[VarData]
    ) -> None:
        super().__init__(concrete=True)
        self._surrogate, self._inputs, self._outputs = surrogate, inputs, outputs

    @property
    def box(self) -> tuple[Array, Array]:
        """The lower and upper bounds on the inputs within which the equations are the network."""
        return self._program.box

    @property
    def graph(self) -> Graph:
        """The network that the rows state: the surrogate's, with any GELU approximated."""
        return self._program.graph

    @property
    def settings(self) -> Settings:
        """The ``formulation``, ``groups``, ``relu`` and ``gelu`` in use."""
        return self._program.settings

    def build(self, settings: Settings, use_fixed: bool = False) -> None:
        """Replace the contents. If the options or the box are refused, nothing changes."""
        if enclosing_disjunct(self) is not None:  # GDP's transformations need every bound
            settings = replace(settings, groups=settings.groups | {"TAYLOR"})
        program = self._lower(settings, use_fixed)
        for name in list(self.component_map()):
            self.del_component(name)
        self._program = program
        with PauseGC():
            variables, self._written = write(self, program, self._inputs)
        self._binaries = [var for var in self.component_data_objects(Var) if var.is_binary()]
        labels = self._surrogate.output_labels()
        self.output_rows = Constraint(labels)
        for label, var, y in zip(labels, self._outputs, expressions(program.outputs, variables)):
            self.output_rows[label] = var == y
        self.guard = _BoxGuard(mutable=True, initialize=1.0)
        self.in_box = Var(bounds=(0, 2), initialize=1.0)
        # gdp.hull crashes on a row that sets one variable to a parameter, so this one has two.
        self.zero = Var(bounds=(-1, 1), initialize=0.0)
        self.zero_row = Constraint(expr=self.zero == 0)
        self.in_box_row = Constraint(expr=self.in_box + self.zero == self.guard)
        self._rows = list(self.component_data_objects(Constraint))
        self._start(self._point(strict=False))

    def rebuild(self, use_fixed: bool = False, **options: Any) -> None:
        """Write the equations again for the inputs' present bounds, and initialise them.

        ``use_fixed`` takes fixed inputs as constants, which gives tighter and smaller equations
        that hold at those values alone. ``enhancements``, ``relu`` and ``gelu`` may be changed.
        """
        self._refuse_scaled("rebuild")
        disjunct = enclosing_disjunct(self)
        if disjunct is not None and disjunct.transformation_block is not None:
            raise RuntimeError(
                f"{disjunct.name} is transformed, so the solver reads copies of the rows of "
                f"{self.name}. Call rebuild() before the GDP transformation."
            )
        old = self.settings
        kept = {
            "enhancements": "auto" if old.auto else old.groups,
            "relu": old.relu,
            "gelu": old.gelu,
        }
        self.build(choose(**{"formulation": old.formulation, **kept, **options}), use_fixed)
        if all(var.value is not None for var in self._inputs):
            self.initialize()

    def initialize(self) -> None:
        """Set every variable, binary and unfixed output by a forward pass from the inputs."""
        self._refuse_scaled("initialize")
        for var, value in zip(self._outputs, self._start(self._point(strict=True)).tolist()):
            if not var.fixed and math.isfinite(value):
                var.set_value(value, skip_validation=True)

    def check(self) -> None:
        """Raise ``RuntimeError`` if an input can now leave the box. Every solve calls this."""
        factors = applied_scaling(self)
        labels, lower, upper = self._surrogate.input_labels(), *(x.tolist() for x in self.box)
        for label, var, low, high in zip(labels, self._inputs, lower, upper):
            # gdp.hull has put the bounds in rows, and lifts them to read an outer disjunct.
            if not var.fixed and var.bounds == (None, None) and is_disaggregated(self):
                continue
            ends = (
                (var.value,) * 2 if var.fixed and var.value is not None else interval(*var.bounds)
            )
            if factors:
                ends = ends[0] / factors.get(var, 1.0), ends[1] / factors.get(var, 1.0)
            if any(
                not low <= x <= high and (math.isinf(x) or is_outside(x, low, high)) for x in ends
            ):
                now = (
                    f"is fixed at {ends[0]:g}"
                    if var.fixed
                    else "has the bounds ({:g}, {:g})".format(*ends)
                )
                raise RuntimeError(
                    f"{var.name}, the input {label!r}, now {now}, but {self.name} was built for "
                    f"({low:g}, {high:g}) and is not the network outside that range. Call "
                    f"{self.name}.rebuild() after widening or moving an input's range."
                )

    def binaries(self) -> list[VarData]:
        """The variables that were built binary. ``initialize`` sets each for the inputs."""
        return list(self._binaries)

    def is_whole(self) -> bool:
        """Whether every row that was built is still there."""
        present = set(map(id, self.component_data_objects(Constraint)))
        return all(id(row) in present for row in self._rows)

    def summary(self) -> pd.DataFrame:
        """By layer: variables (with binaries), binaries, rows, and widths in the layer's units."""
        counts: dict[str, Array] = defaultdict(lambda: np.zeros(3, dtype=int))
        widths: dict[str, list[float]] = defaultdict(list)
        for part, made in zip(self._program.parts, self._written):
            if isinstance(part, Variables):
                counts[part.layer] += len(made), len(made) * part.binary, 0
                widths[part.layer] += [] if part.binary else part.widths.tolist()
            elif isinstance(part, Constraints):
                counts[part.layer] += 0, 0, len(made)
            else:
                relus: BlockData = made
                own = list(relus.component_data_objects(Var))
                rows = list(relus.component_data_objects(Constraint, active=True))
                counts[part.layer] += len(own), sum(var.is_binary() for var in own), len(rows)
                widths[part.layer] += (part.bounds[1] - part.bounds[0]).tolist()
        counts["(outputs and guard)"] += 2, 0, len(self._outputs) + 2
        table = pd.DataFrame.from_dict(counts, "index", columns=["variables", "binaries", "rows"])
        table["median width"] = [np.median(widths[layer] or np.nan) for layer in counts]
        table["largest width"] = [max(widths[layer], default=np.nan) for layer in counts]
        return table.rename_axis("layer")

    def explain(self) -> str:
        """What was chosen, and why."""
        return "\n".join(self._reasons())

    def _refuse_scaled(self, method: str) -> None:
        if applied_scaling(self):
            raise RuntimeError(
                f"core.scale_model has rescaled {self.name}, so its variables are not in the "
                f"network's units. Call {method}() on the unscaled model, and then scale that."
            )

    def _reasons(self) -> Iterator[str]:
        settings, counts, (lower, upper) = self.settings, self._program.counts, self.box
        yield (
            f"{settings.formulation}, with {len(self.binaries())} binaries, for a box in which "
            f"{(lower < upper).sum()} of {len(lower)} inputs vary."
        )
        for group, effect in GROUPS.items():
            if group == "TAYLOR" and group in settings.groups and not np.isfinite(self.box).all():
                yield "TAYLOR is off: Taylor models need finite bounds on every input."
            elif group in settings.groups:
                yield f"{group}: {effect if settings.max_normalised else effect.split(', and')[0]}."
        if settings.auto and counts["softmaxes"]:
            yield "MHA_MC and MHA_SE are off: a global solver derives such cuts from the bounds."
        if counts["relus"]:
            yield (
                f"{counts['relus'] - counts['unstable relus']} of {counts['relus']} ReLUs are "
                f"stable over the box, so they are linear. The rest use {settings.relu}."
            )
        if counts["softmaxes"] and not settings.max_normalised:
            yield (
                f"{counts['softmaxes']} softmaxes are written in logarithms, which cannot "
                "overflow, so they need no maximum and no binaries."
            )
        if counts["maxima"]:
            yield (
                f"{counts['maxima'] - counts['contested maxima']} of {counts['maxima']} maxima "
                "have the same winner over the box, so they need no selection."
            )
        if self.graph is not self._surrogate.graph:
            yield f"GELU is in its tanh form, which is off by at most {gelu.ERROR:g} at each unit."

    def _lower(self, settings: Settings, use_fixed: bool) -> Program:
        graph, labels = self._surrogate.graph, self._surrogate.input_labels()
        if settings.relu == "relu_plus":
            from idaes_tnn.modeling.equations import relu_plus

            relu_plus.check(graph)
        if layers := gelu.gelu_layers(graph):
            if settings.gelu is None:
                raise ValueError(
                    f"The network applies GELU in {listing(layers)}, and Pyomo has no erf. Pass "
                    f"gelu='tanh' to accept an approximation that is off by at most {gelu.ERROR:g} "
                    "at each unit, or use formulation='reduced_space', which is exact."
                )
            graph = gelu.with_tanh_gelu(graph)
        finite = not settings.smooth and settings.relu in BINARY_RELUS
        lower, upper = zip(*(_range(var, use_fixed, finite) for var in self._inputs))
        unbounded = [k for k, a, b in zip(labels, lower, upper) if not math.isfinite(b - a)]
        refusal = (
            f"These inputs are unbounded: {listing(unbounded)}. formulation='minlp' needs finite "
            "bounds: set them on the variables or in input_bounds, or use 'full_space'."
        )
        if unbounded and finite:
            raise ValueError(refusal)
        if not settings.smooth:
            self._surrogate.check_box(lower, upper)
        elif doubt := self._surrogate._guard_in_doubt(lower, upper):
            warnings.warn(
                f"A global solver's bound may not hold for the model. {doubt}", stacklevel=2
            )
        try:
            return lower_graph(graph, settings, lower, upper)
        except Unbounded as layer:
            overflow = (
                f"The bounds of {layer} are not finite, so it has no big-M. Narrow the inputs' "
                "bounds, or use formulation='full_space'."
            )
            raise ValueError(refusal if unbounded else overflow) from None

    def _point(self, strict: bool) -> Array:
        if strict and (empty := [var.name for var in self._inputs if var.value is None]):
            raise ValueError(f"Give these inputs a value before initialising: {listing(empty)}.")
        values = [start_value(*x.bounds) if x.value is None else x.value for x in self._inputs]
        return np.array(values, dtype=float)

    def _start(self, point: Array) -> Array:
        """Set the block's own variables, and return the outputs."""
        with np.errstate(all="ignore"):
            nodes = self._program.forward(point)
            for part, made in zip(self._program.parts, self._written):
                if isinstance(part, Variables):
                    values = np.nan_to_num(part.values(nodes), posinf=0.0, neginf=0.0)
                    for var, value in zip(made, values.tolist()):
                        var.set_value(value, skip_validation=True)
                elif isinstance(part, Relus):
                    from idaes_tnn.modeling.equations import relu

                    relu.initialize(made)
        self.in_box.set_value(1.0)
        self.zero.set_value(0.0)
        return nodes[-1]


def _range(var: VarData, use_fixed: bool, finite: bool) -> tuple[float, float]:
    """The values that an input may take. A fixed one may be fixed elsewhere within its bounds."""
    lower, upper = map(float, interval(*var.bounds))
    if not var.fixed or var.value is None:
        return lower, upper
    value = float(var.value)
    if use_fixed or (finite and not math.isfinite(upper - lower)):
        return value, value
    return min(lower, value), max(upper, value)
