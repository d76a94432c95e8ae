"""The network of a dynamic ``TransformerUnit``: a chain of forecast windows along its time.

The sample time and the flowsheet's two ends fix the samples. So the windows are built at once, and
only the rows that tie them to ``inputs`` and ``outputs`` wait for the discretisation.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator

from idaes.core import UnitModelBlockData
from idaes.core.base.process_base import ProcessBaseBlock
from idaes.core.surrogate.surrogate_block import SurrogateBlock
from idaes.core.util.exceptions import ConfigurationError, InitializationError
from pyomo.core import Constraint, Var, value
from pyomo.core.base.block import BlockData
from pyomo.core.base.var import VarData
from pyomo.core.expr import EqualityExpression
from pyomo.opt import OptSolver, check_optimal_termination
from pyomo.util.calc_var_value import calculate_variable_from_constraint
from pyomo.util.subsystems import TemporarySubsystemManager

from idaes_tnn.common.choices import listing
from idaes_tnn.common.labels import split_label
from idaes_tnn.modeling.feasibility import Condition
from idaes_tnn.unit.box import InputBox
from idaes_tnn.unit.dynamic_grid import GridRefusal, SampleGrid
from idaes_tnn.unit.dynamic_layout import WindowLayout
from idaes_tnn.unit.guesses import feed_inputs, run_network, start
from idaes_tnn.unit.sizes import channel_sizes

Sample = tuple[str, int]  # a channel, and a count of samples from the first time point
_FAR = 1e6  # times a channel's size


class ChainedForecast:
    """It adds to a unit ``inputs``, ``outputs``, ``history``, ``network``, ``start`` and links."""

    def __init__(self, unit: UnitModelBlockData) -> None:
        self.unit, self.layout = unit, WindowLayout.of(unit.config.surrogate)
        self.grid = SampleGrid.of(unit.name, unit.flowsheet(), unit.config.sample_time)
        self._held: dict[Sample, VarData] = {}  # the first variable that stands for each
        self._points = len(unit.flowsheet().time)

    def build(self, designed: set[str]) -> None:
        """``designed`` are the inputs that design variables set."""
        unit, layout, time = self.unit, self.layout, self.unit.flowsheet().time
        if loose := [name for name in layout.static if name not in designed]:
            raise ConfigurationError(
                f"The surrogate's inputs {listing(loose)} have no step, so they hold for the whole "
                f"run of {unit.name}. Name each in design_variables."
            )
        unit.network = SurrogateBlock(range(math.ceil(self.grid.samples / layout.horizon)))
        for block in unit.network.values():
            self._build_network(block, dict(unit.config.block_options))
        first = unit.network[0]
        guess = {
            split_label(k)[0]: v.value for k, v in (*first.outputs.items(), *first.inputs.items())
        }
        unit.inputs = Var(
            time, layout.controls + layout.static, initialize=lambda _, t, k: guess[k]
        )
        unit.outputs = Var(time, layout.forecasts, initialize=lambda _, t, k: guess[k])
        unit.history = Var(layout.history, initialize=lambda _, k, step: guess[k])
        self._held = dict(unit.history.items())
        self._held |= {
            (name, 0): var for (t, name), var in unit.inputs.items() if t == time.first()
        }
        self._chain_windows()
        self._add_start()
        unit.time_grid_must_match_sample_time = GridRefusal(self.grid)
        unit.unmatched_grid = Constraint([0])
        self._guard()
        unit.sample_link = Constraint(time, layout.controls + layout.forecasts, rule=_sample_link)

    def check_channels(self, mapped: Iterable[str]) -> None:
        """Raise ``ConfigurationError`` if a channel that is mapped to a port has no steps."""
        unit, layout = self.unit, self.layout
        if still := [k for k in mapped if k not in layout.controls + layout.forecasts]:
            raise ConfigurationError(
                f"channels maps {listing(still)}, which the surrogate has once for a whole window, "
                f"but the ports of {unit.name} change at each step. Label it by step, as in "
                f"'{still[0]}[1]', or leave it out of channels."
            )

    def _build_network(self, block: BlockData, options: dict[str, object]) -> None:
        """Unless a domain is asked for, the bounds stay on what can be chosen, and on that alone.

        A history is data, and a state that an earlier window forecast may be unavoidable.
        """
        block.build_model(self.unit.config.surrogate, **options)
        if block.component("equations") is not None:  # those are valid within the bounds alone
            return
        if "domain" not in options:
            for label, var in block.inputs.items():
                name, k = self._sample(block.index() or 0, label)
                if name in self.layout.forecasts or k < 0:
                    var.bounds = (None, None)
        block.box = InputBox(concrete=True)
        block.box.hold()

    def _sample(self, window: int, label: str) -> Sample:
        """What an input reads. Past the end of the time, a control keeps its last value."""
        name, step = split_label(label)
        k = 0 if step is None else window * self.layout.horizon + step
        return name, min(k, self.grid.samples)

    def _forecasts(self, window: int) -> Iterator[tuple[Sample, VarData]]:
        outputs, horizon = self.unit.network[window].outputs, self.layout.horizon
        for name in self.layout.forecasts:
            for step in range(1, horizon + 1):
                yield (name, window * horizon + step), outputs[f"{name}[{step}]"]

    def _chain_windows(self) -> None:
        unit = self.unit
        unit.window_link = Constraint(
            unit.network.index_set(), unit.config.surrogate.input_labels()
        )
        for window, block in unit.network.items():
            for label, var in block.inputs.items():
                if (held := self._held.setdefault(self._sample(window, label), var)) is not var:
                    unit.window_link[window, label] = var == held
            self._held.update(self._forecasts(window))

    def _add_start(self) -> None:
        """Add ``start``, whose ``material_accumulation`` is 0 if the history is a steady state.

        IDAES's ``fix_initial_conditions`` fixes the variables of that name. Each is the change that
        follows one entry of the history: to the next, or over a window with the controls held.
        """
        unit, first, horizon = self.unit, self.grid.start, self.layout.horizon
        unit.start = ProcessBaseBlock()
        block, options = unit.start, dict(unit.config.block_options)
        if options.get("domain", "box") not in ("box", None):
            del options["domain"]  # The run may start far from any steady state.
        block.network = SurrogateBlock()
        self._build_network(block.network, options)
        block.held = Constraint(list(block.network.inputs))
        for label, var in block.network.inputs.items():
            block.held[label] = var == self._held[split_label(label)[0], 0]
        block.material_accumulation = Var([first], self.layout.history, initialize=0.0)
        block.change = Constraint(self.layout.history)
        for (name, step), var in unit.history.items():
            after = (
                self._held[name, step + 1] if step else block.network.outputs[f"{name}[{horizon}]"]
            )
            block.change[name, step] = block.material_accumulation[first, name, step] == after - var

    def _guard(self) -> bool:
        """Whether the grid matches. While it does not, one row stops every solver."""
        self.unit.unmatched_grid.clear()
        if not (matches := self.grid.matches(self.unit.flowsheet().time)):
            # As a bound: Pyomo's writers turn an error in a row's body into NaN.
            refusal = self.unit.time_grid_must_match_sample_time()
            self.unit.unmatched_grid[0] = (None, self.unit.tubes, refusal)
        return matches

    def check_grid(self) -> None:
        """Raise ``ConfigurationError`` unless the time points are the samples."""
        if not self._guard():
            raise self.grid.mismatch(self.unit.flowsheet().time)

    def link(self, t: float, name: str) -> EqualityExpression:
        if len(time := self.unit.flowsheet().time) != self._points:  # a discretisation is at work
            self.check_grid()
            self._points = len(time)
        var = (self.unit.outputs if name in self.layout.forecasts else self.unit.inputs)[t, name]
        held = self._held.get((name, self.grid.sample(t) or 0), var)
        return Constraint.Skip if held is var else var == held

    def window_at(self, t: float) -> BlockData:
        """The block that forecasts the time ``t``, or that starts from it if it is the first."""
        return self.unit.network[max((self.grid.sample(t) or 0) - 1, 0) // self.layout.horizon]

    def reported_variables(self, t: float) -> dict[str, VarData]:
        """The controls and forecasts that no port shows."""
        unit = self.unit
        linked = {link.label for link in (*unit._feeds.values(), *unit._products.values())}
        sides = (unit.inputs, self.layout.controls), (unit.outputs, self.layout.forecasts)
        return {k: side[t, k] for side, names in sides for k in names if k not in linked}

    def parts(self) -> Iterator[tuple[Condition, str]]:
        """The variables and rows beside ``network``, each with the channel that it is sized as."""
        unit, block = self.unit, self.unit.start
        by_label = [block.held, block.network.inputs, block.network.outputs]
        for part in (*by_label, block.network.component("network_rows") or {}):
            yield from ((member, split_label(label)[0]) for label, member in part.items())
        yield from ((row, split_label(label)[0]) for (_, label), row in unit.window_link.items())
        for part in (unit.inputs, unit.outputs, unit.sample_link, block.material_accumulation):
            yield from ((member, index[1]) for index, member in part.items())
        for part in (unit.history, block.change):
            yield from ((member, name) for (name, _), member in part.items())

    def open_history(self) -> list[Sample]:
        """The entries of the history that are neither fixed nor steady."""
        changes = self.unit.start.material_accumulation.values()
        pairs = zip(self.unit.history.items(), changes)
        return [key for (key, var), change in pairs if not var.fixed and not change.fixed]

    def march(self, solver: OptSolver) -> None:
        """From the inlets, set the history if it is steady, and then each window in turn."""
        unit, times = self.unit, list(self.unit.flowsheet().time)
        for t in times:
            feed_inputs(unit, t)
        self._start(solver)
        for (t, name), var in unit.inputs.items():
            start(self._held.get((name, self.grid.sample(t) or 0), var), value(var))
        for window, block in unit.network.items():
            for label, var in block.inputs.items():
                start(var, value(self._held[self._sample(window, label)]))
            run_network(block)
        for (t, name), var in unit.outputs.items():
            start(var, value(self._held[name, self.grid.sample(t) or 0]))

    def _start(self, solver: OptSolver) -> None:
        unit, block, first = self.unit, self.unit.start, self.grid.start
        for link in unit._products.values():
            if link.target.at(unit, first).is_fixed():
                start(unit.history[link.channel, 0], link.to_network(unit, first))
        changes = dict(zip(self.layout.history, block.material_accumulation.values()))
        steady = [key for key, var in changes.items() if var.fixed and not unit.history[key].fixed]
        for name, step in reversed(steady):
            start(unit.history[name, step], value(self._held[name, min(step + 1, 0)]))
        for label, var in block.network.inputs.items():
            start(var, value(self._held[split_label(label)[0], 0]))
        run_network(block.network)
        for key, var in changes.items():
            if not var.fixed:
                calculate_variable_from_constraint(var, block.change[key])
        if not steady:
            return
        given = [var for key, var in unit.history.items() if key not in steady]
        given += [var for (t, _), var in unit.inputs.items() if t == first]
        surplus = [var for key, var in changes.items() if key not in steady]
        guess, sizes = unit.history.extract_values(), channel_sizes(unit.config.surrogate)
        with TemporarySubsystemManager(to_fix=given, to_unfix=surplus):
            solved = check_optimal_termination(solver.solve(block))
        # An integrator's rows hold once the state is so large that rounding hides its change.
        if not solved or any(
            abs(value(unit.history[k])) > _FAR * (sizes[k[0]] or 1) for k in steady
        ):
            unit.history.set_values(guess, skip_validation=True)
            raise InitializationError(
                f"No steady state of the network of {unit.name} was found at the first inlet. "
                f"Set the values of {unit.history.name} to a guess, or fix them in place of "
                "fix_initial_conditions()."
            )


def _sample_link(unit: UnitModelBlockData, t: float, name: str) -> EqualityExpression:
    return unit._forecast.link(t, name)
