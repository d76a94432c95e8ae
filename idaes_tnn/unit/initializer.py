"""Initialises a ``TransformerUnit`` by a forward pass, with no solver but this package's."""

from __future__ import annotations

from idaes.core import UnitModelBlockData
from idaes.core.initialization import InitializationStatus, ModularInitializerBase
from idaes.core.util.exceptions import InitializationError
from idaes.core.util.model_statistics import degrees_of_freedom, large_residuals_set
from pyomo.common.collections import ComponentSet
from pyomo.core import Constraint, Var
from pyomo.core.base.constraint import ConstraintData
from pyomo.core.base.var import VarData
from pyomo.core.expr import identify_variables
from pyomo.opt import OptSolver, SolverFactory, check_optimal_termination
from pyomo.util.calc_var_value import calculate_variable_from_constraint
from pyomo.util.subsystems import TemporarySubsystemManager, create_subsystem_block

from idaes_tnn._compat.idaes import set_status
from idaes_tnn.common.choices import listing
from idaes_tnn.modeling.equation_blocks import restoring
from idaes_tnn.solvers.idaes_defaults import use_in_idaes
from idaes_tnn.unit.box import extrapolation
from idaes_tnn.unit.guesses import (
    Values,
    feed_inputs,
    guess_outlets,
    implied_outlets,
    is_possible,
    run_network,
)
from idaes_tnn.unit.states import initialize_states, thermal_variables


class TransformerUnitInitializer(ModularInitializerBase):
    """Solves the inlet states, evaluates the network, and solves the outlet states.

    A feed outside the domain is no error, since it may be a guess at a recycle. If the network
    then gives an impossible outlet, the outlet is left at an estimate, for the flowsheet to solve.
    """

    CONFIG = ModularInitializerBase.CONFIG()
    CONFIG.get("solver").set_default_value("tnn_local")
    _estimated = False

    def precheck(self, model: UnitModelBlockData) -> None:
        if model._forecast is not None:
            model._forecast.check_grid()
        try:
            with TemporarySubsystemManager(to_fix=_loose_duties(model)):
                super().precheck(model)
        except InitializationError as error:
            if not (free := _unspecified(model)):
                raise
            raise InitializationError(f"{error} Fix {' and '.join(free)}.") from None

    def initialization_routine(self, model: UnitModelBlockData) -> None:
        self._estimated = False
        times = list(model.flowsheet().time)
        with use_in_idaes():
            for port in model.inlet_names:
                self._initialize_port(model, port)
            self._evaluate_network(model)
            guessed = {t: guess_outlets(model, t) for t in times}
            for port in model.outlet_names:
                with TemporarySubsystemManager(to_fix=_leading_temperatures(model, port, guessed)):
                    self._initialize_port(model, port)
            for t in times:
                self._finish(model, t)
            if not self._estimated and large_residuals_set(model, self.config.constraint_tolerance):
                # An outlet or the duty is specified in place of an input, or there is costing.
                with TemporarySubsystemManager(to_fix=_loose_duties(model)):
                    self._make_solver().solve(model)

    def postcheck(
        self, model: UnitModelBlockData, *args: object, **kwargs: object
    ) -> InitializationStatus:
        if not self._estimated:
            return super().postcheck(model, *args, **kwargs)
        set_status(self, model, InitializationStatus.Ok)
        return InitializationStatus.Ok

    def _initialize_port(self, model: UnitModelBlockData, port: str) -> None:
        states = model.states[port]
        if any(list(state.component_data_objects(Constraint, True)) for state in states.values()):
            initializer = self.get_submodel_initializer(states)
            initialize_states(states, initializer, self.get_output_level())

    def _evaluate_network(self, model: UnitModelBlockData) -> None:
        if model._forecast is not None:
            model._forecast.march(self._make_solver())
            return
        for t, block in model.network.items():
            feed_inputs(model, t)
            run_network(block)

    def _finish(self, model: UnitModelBlockData, t: float) -> None:
        """Solve the outlets and the duty at one time, or leave them at an estimate, or raise."""
        block, outlets = model._network_at(t), implied_outlets(model, t)
        solved = is_possible(model, outlets, t) and self._solve_outlets(model, t)
        if model.config.has_heat_duty and not model.heat_duty[t].fixed:
            calculate_variable_from_constraint(model.heat_duty[t], model.energy_balance[t])
        if fault := extrapolation(block):
            self.get_logger(model).info(fault)
            self._estimated |= not solved or block.component("equations") is not None
        elif not solved:
            names = dict.fromkeys(model.states[port][t].params.name for port in model.outlet_names)
            found = [f"{target} = {x:.6g}" for target, x in outlets.items()]
            if model._balanced and model.heat_duty[t].fixed:
                found.append(f"with a heat duty of {model.heat_duty[t].value:.6g}")
            raise InitializationError(
                f"No state of {' and '.join(names)} has the outlet that the network of "
                f"{model.name} gives: {', '.join(found)}. Check the channels' units and the "
                "package's state bounds."
            )

    def _make_solver(self) -> OptSolver:
        return SolverFactory(self.config.solver, options=dict(self.config.solver_options))

    def _solve_outlets(self, model: UnitModelBlockData, t: float) -> bool:
        """Solve the outlet states with the network's variables held."""
        states = [model.states[port][t] for port in model.outlet_names]
        own = ComponentSet(v for s in states for v in s.component_data_objects(Var) if not v.fixed)
        rows = [row for s in states for row in s.component_data_objects(Constraint, active=True)]
        rows += _links(model, t)
        if model._balanced and model.heat_duty[t].fixed and model.energy_balance[t].active:
            rows.append(model.energy_balance[t])
        elif model._balanced and not _has_fixed_temperature(model, t):
            own.discard(thermal_variables(model.states[model._balanced[0]][t])[0])
        unknowns = [[v for v in identify_variables(row.expr) if v in own] for row in rows]
        rows = [row for row, found in zip(rows, unknowns) if found]
        used = ComponentSet(var for found in unknowns for var in found)
        if all(abs(min(row.lslack(), row.uslack(), 0)) < 1e-10 for row in rows):
            return True
        if sum(row.equality for row in rows) != len(used):
            return True  # left to the solve of the whole unit
        system = create_subsystem_block(rows, list(used))
        with restoring(used), TemporarySubsystemManager(to_fix=list(system.input_vars.values())):
            solved = check_optimal_termination(self._make_solver().solve(system))
            point = [(var, var.value) for var in used]
        for var, x in point if solved else ():
            var.set_value(x, skip_validation=True)
        return bool(solved) or _overrides_network(model, t)


def _links(model: UnitModelBlockData, t: float) -> list[ConstraintData]:
    """The active rows at one time that may hold an outlet's variables, but the energy balance."""
    keys = {
        "inlet_link": model._feeds,
        "outlet_link": model._products,
        "passed_through": model._passed,
        "equal_temperature": model._balanced[1:],
    }
    found = ((model.component(name), (t, key)) for name, own in keys.items() for key in own)
    return [link[index] for link, index in found if index in link and link[index].active]


def _overrides_network(model: UnitModelBlockData, t: float) -> bool:
    """Whether a property that the network sets is fixed, so that its present outputs will move."""
    quantities = (link.target.at(model, t) for link in model._products.values())
    return any(quantity.is_fixed() for quantity in quantities)


def _has_fixed_temperature(model: UnitModelBlockData, t: float) -> bool:
    return any(
        v.fixed for port in model._balanced for v in thermal_variables(model.states[port][t])
    )


def _leading_temperatures(
    model: UnitModelBlockData, port: str, guessed: dict[float, Values]
) -> list[VarData]:
    """An outlet's temperatures, where its state is an enthalpy that is not known as well.

    An enthalpy is no guess from the feed's, since the heats of formation change with a reaction.
    """
    found = []
    for t, state in model.states[port].items():
        thermal = thermal_variables(state)
        known = any(k.port == port and k.name.startswith("enth") for k in guessed[t])
        if len(thermal) > 1 and not known and not any(var.fixed for var in thermal):
            found.append(thermal[0])
    return found


def _loose_duties(model: UnitModelBlockData) -> list[VarData]:
    """The duties that are free, where nothing else decides the outlets' temperature."""
    duties = model.heat_duty.items() if model._balanced else ()
    loose = [duty for t, duty in duties if not duty.fixed and not _has_fixed_temperature(model, t)]
    return loose if loose and degrees_of_freedom(model) >= len(loose) else []


def _unspecified(model: UnitModelBlockData) -> list[str]:
    """Phrases that name the free variables which a simulation fixes."""
    linked, first = {*model._feeds, *model._designed}, model.flowsheet().time.first()
    inputs = [key for key, var in model.inputs.items() if key[1] not in linked and not var.fixed]
    named = [name for name in model.design_names if not model.component(name).fixed]
    named += [f"{k.port}.{k.name}" for k in model._specified if not k.at(model, first).is_fixed()]
    places = [(inputs, f"{model.name}.inputs"), (named, model.name)]
    if model._forecast is not None:
        steady = "or call fix_initial_conditions() for a steady start"
        places.append((model._forecast.open_history(), f"{model.name}.history, {steady}"))
    return [f"{listing(free)} in {place}" for free, place in places if free]
