"""Initialising a port's state blocks by their package's own routine."""

from __future__ import annotations

from idaes.core import StateBlock, StateBlockData
from idaes.core.initialization import InitializerBase
from pyomo.core import Constraint
from pyomo.core.base.var import VarData


def state_variables(state: StateBlockData) -> list[VarData]:
    return [var for part in state.define_state_vars().values() for var in part.values()]


def thermal_variables(state: StateBlockData) -> list[VarData]:
    """The temperature, if it is a variable, and then any enthalpy that is a state variable."""
    found = [state.component("temperature")]
    found += [var for name, var in state.define_state_vars().items() if name.startswith("enth")]
    return [var for var in found if var is not None and var.is_variable_type()]


def defining_variables(state: StateBlockData) -> list[VarData]:
    """The state variables, less an enthalpy that a fixed temperature stands in for."""
    thermal = thermal_variables(state)
    implied = thermal[1] if len(thermal) > 1 and thermal[0].fixed else None
    return [var for var in state_variables(state) if var is not implied]


def initialize_states(states: StateBlock, initializer: InitializerBase | None, level: int) -> None:
    """Solve the states at the values of their ``defining_variables``. What was free stays free."""
    rows = [row for s in states.values() for row in s.component_data_objects(Constraint, True)]
    every = [var for state in states.values() for var in state_variables(state)]
    defining = [var for state in states.values() for var in defining_variables(state)]
    free = [var for var in every if not var.fixed]
    try:
        if len(defining) < len(every) and initializer is not None:
            # Its initialize() would fix the enthalpy too.
            for var in defining:
                var.fix()
            initializer.config.output_level = level
            initializer.initialization_routine(states)
        elif initializer is not None:
            initializer.initialize(states, output_level=level)
        else:
            states.initialize(outlvl=level)
    finally:
        for var in free:
            var.unfix()
        for row in rows:
            row.activate()
