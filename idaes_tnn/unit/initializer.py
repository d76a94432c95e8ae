"""Initialises a ``TransformerUnit`` by a forward pass, with no solver but this package's."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np
from idaes.core import StateBlock, UnitModelBlockData
from idaes.core.initialization import InitializationStatus, ModularInitializerBase
from idaes.core.util.exceptions import InitializationError
from idaes.core.util.model_statistics import large_residuals_set
from pyomo.core import Constraint, Var, value
from pyomo.core.base.var import VarData
from pyomo.opt import OptSolver, SolverFactory, check_optimal_termination
from pyomo.util.calc_var_value import calculate_variable_from_constraint
from pyomo.util.subsystems import TemporarySubsystemManager, create_subsystem_block

from idaes_tnn._compat.idaes import set_status
from idaes_tnn.common.choices import listing
from idaes_tnn.common.labels import interval
from idaes_tnn.graph import evaluate
from idaes_tnn.modeling.equation_blocks import find_blocks, forward_pass, restoring
from idaes_tnn.modeling.inputs import surrogate_bounds
from idaes_tnn.solvers.idaes_defaults import use_in_idaes
from idaes_tnn.unit.box import extrapolation
from idaes_tnn.unit.channels import Property, as_tuple

_TRACE = 1e-8


class TransformerUnitInitializer(ModularInitializerBase):
    """Solves the inlet state, evaluates the network, and solves the outlet state.

    A feed outside the domain is no error, since it may be a guess at a recycle. If the network
    then gives an impossible outlet, the outlet is left at an estimate, for the flowsheet to solve.
    """

    CONFIG = ModularInitializerBase.CONFIG()
    CONFIG.get("solver").set_default_value("tnn_local")
    _estimated = False

    def precheck(self, model: UnitModelBlockData) -> None:
        fed = {label for channel in model._channels.values() for label in channel.inputs}
        free = [var for (_, k), var in model.inputs.items() if k not in fed and not var.fixed]
        try:
            super().precheck(model)
        except InitializationError as error:
            if not free:
                raise
            names = listing(var.index() for var in free)
            raise InitializationError(f"{error} Fix {names} in {model.name}.inputs.") from None

    def initialization_routine(self, model: UnitModelBlockData) -> None:
        self._estimated = False
        with use_in_idaes():
            self._initialize_states(model.properties_in)
            for t in model.network:
                _feed(model, t)
                _guess_outlet(model, t)
            self._initialize_states(model.properties_out)
            for t, block in model.network.items():
                solved = _is_possible(model, _outlet(model, t), t) and self._solve_outlet(model, t)
                if model.config.has_heat_duty and not model.heat_duty[t].fixed:
                    calculate_variable_from_constraint(model.heat_duty[t], model.energy_balance[t])
                if fault := extrapolation(block):
                    self.get_logger(model).info(fault)
                    self._estimated |= not solved or block.component("equations") is not None
                elif not solved:
                    raise InitializationError(
                        f"No state of {model.config.property_package.name} has the outlet that the "
                        f"network of {model.name} gives: "
                        + ", ".join(f"{k} = {x:.6g}" for k, x in _outlet(model, t).items())
                        + ". Check the channels' units and the package's state bounds."
                    )
            if not self._estimated and large_residuals_set(model, self.config.constraint_tolerance):
                # An outlet or the duty is specified, and an input or the tubes are free.
                self._make_solver().solve(model)

    def postcheck(
        self, model: UnitModelBlockData, *args: object, **kwargs: object
    ) -> InitializationStatus:
        if not self._estimated:
            return super().postcheck(model, *args, **kwargs)
        set_status(self, model, InitializationStatus.Ok)
        return InitializationStatus.Ok

    def _initialize_states(self, states: StateBlock) -> None:
        """By the package's own routine, at the state variables' values."""
        parts = (part for state in states.values() for part in state.define_state_vars().values())
        free = [var for part in parts for var in part.values() if not var.fixed]
        rows = [row for s in states.values() for row in s.component_data_objects(Constraint, True)]
        if not rows:
            return
        initializer = self.get_submodel_initializer(states)
        try:
            if initializer is None:
                states.initialize(outlvl=self.get_output_level())
            else:
                initializer.initialize(states, output_level=self.get_output_level())
        finally:
            for var in free:
                var.unfix()
            for row in rows:
                row.activate()

    def _make_solver(self) -> OptSolver:
        return SolverFactory(self.config.solver, options=dict(self.config.solver_options))

    def _solve_outlet(self, model: UnitModelBlockData, t: float) -> bool:
        """Solve the outlet state with the network's outputs held."""
        state = model.properties_out[t]
        rows = list(state.component_data_objects(Constraint, active=True))
        for link in (model.outlet_link, model.passed_through):
            rows += [row for key, row in link.items() if key[0] == t and row.active]
        if all(abs(min(row.lslack(), row.uslack(), 0)) < 1e-10 for row in rows):
            return True
        if any(v.fixed for part in state.define_state_vars().values() for v in part.values()):
            return True  # left to the solve of the whole unit
        system = create_subsystem_block(rows, list(state.component_data_objects(Var)))
        with TemporarySubsystemManager(to_fix=list(system.input_vars.values())):
            return bool(check_optimal_termination(self._make_solver().solve(system)))


def _feed(unit: UnitModelBlockData, t: float) -> None:
    """Set the network's inputs from the inlet, and all else in its block from those."""
    block = unit.network[t]
    for channel in unit._channels.values():
        x = value(channel.property.of(unit.properties_in[t])) / _count(unit, channel.property)
        for label in channel.inputs:
            _start(block.inputs[label], (x - channel.offset) / channel.factor)
    point = [value(var) for var in block.inputs.values()]
    with np.errstate(all="ignore"):
        with restoring(block.inputs.values()):  # which the pass moves into their bounds
            forward_pass(find_blocks(block))
        for var, y in zip(block.outputs.values(), evaluate(block.surrogate.graph, [point])[0]):
            _start(var, y)
    if hasattr(block.domain, "initialize"):
        block.domain.initialize()


def _start(var: VarData, x: float) -> None:
    if not var.fixed and np.isfinite(x):
        var.set_value(float(x), skip_validation=True)


def _count(unit: UnitModelBlockData, target: Property) -> float:
    return value(unit.tubes) if target.extensive else 1.0


def _outlet(
    unit: UnitModelBlockData, t: float, outputs: Mapping[str, float] | None = None
) -> dict[Property, float]:
    """What the network's outputs, or others in their place, make of the outlet's properties."""
    outputs = unit.network[t].outputs if outputs is None else outputs
    found = {target: value(target.of(unit.properties_in[t])) for target in unit._passed}
    for c in unit._channels.values():
        if c.output:
            y = value(outputs[c.output])
            found[c.property] = _count(unit, c.property) * (c.factor * y + c.offset)
    return found


def _is_possible(unit: UnitModelBlockData, outlet: dict[Property, float], t: float) -> bool:
    for target, x in outlet.items():
        quantity = target.of(unit.properties_out[t])
        lower, upper = interval(*quantity.bounds) if quantity.is_variable_type() else (0, np.inf)
        if (quantity.is_variable_type() or target.extensive) and not lower - _TRACE <= x <= upper:
            return False
    return True


def _estimate(unit: UnitModelBlockData, t: float) -> dict[Property, float]:
    """The inlet plus the change at the nearest point of the bounds, cut short to stay possible.

    The whole change is shortened alike, so the balances that the surrogate keeps still hold.
    """
    block, inlet = unit.network[t], unit.properties_in[t]
    surrogate = block.surrogate
    point = [value(var) for var in block.inputs.values()]
    nearest = np.clip(point, *np.array(surrogate_bounds(surrogate)).T)
    moved = dict(zip(surrogate.input_labels(), point - nearest))
    outputs = dict(zip(surrogate.output_labels(), evaluate(surrogate.graph, [nearest])[0]))
    for channel in unit._channels.values():
        if channel.output and channel.inputs:
            outputs[channel.output] += moved[channel.inputs[-1]]
    ends = {k: (value(k.of(inlet)), x) for k, x in _outlet(unit, t, outputs).items()}
    for share in (1, 0.5, 0.25, 0.1, 0):
        outlet = {target: start + share * (end - start) for target, (start, end) in ends.items()}
        if _is_possible(unit, outlet, t):
            break
    return outlet


def _guess_outlet(unit: UnitModelBlockData, t: float) -> None:
    """Set the outlet's state variables: to what the network implies, or else to the inlet's."""
    inlet, state = unit.properties_in[t], unit.properties_out[t]
    known = _outlet(unit, t)
    if not _is_possible(unit, known, t):
        known = _estimate(unit, t)
    for basis, fraction in (("mol", "mole"), ("mass", "mass")):
        flows = {k.index: x for k, x in known.items() if k.name == f"flow_{basis}_comp"}
        if len(flows) == len(state.component_list) and (total := sum(flows.values())) > 0:
            known[Property(f"flow_{basis}")] = total
            known |= {Property(f"{fraction}_frac_comp", j): x / total for j, x in flows.items()}
            split = inlet.define_state_vars().get(name := f"flow_{basis}_phase_comp", {})
            for (p, j), var in split.items():
                shares = [value(other) + _TRACE for key, other in split.items() if key[1] == j]
                known[Property(name, (p, j))] = flows[j,] * (value(var) + _TRACE) / sum(shares)
    for name, part in state.define_state_vars().items():
        for index, var in part.items():
            guess = known.get(Property(part.local_name, as_tuple(index)))
            guess = value(inlet.define_state_vars()[name][index]) if guess is None else guess
            _start(var, np.clip(guess, *interval(*var.bounds)))
