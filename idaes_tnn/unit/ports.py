"""A unit's inlets and outlets: their names, property packages and state blocks."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from idaes.core import PhysicalParameterBlock, StateBlockData, UnitModelBlockData, useDefault
from idaes.core.util.exceptions import ConfigurationError
from pyomo.common.collections import ComponentSet
from pyomo.core import Constraint, Var
from pyomo.core.expr import NumericValue, identify_variables
from scipy.sparse import csr_matrix
from scipy.sparse.csgraph import structural_rank

from idaes_tnn._compat.idaes import resolve_property_package
from idaes_tnn.common.choices import check_known, listing
from idaes_tnn.unit.properties import Property, first_state
from idaes_tnn.unit.states import state_variables, thermal_variables

_STATE_NAMES = {"inlet": "properties_in", "outlet": "properties_out"}


def read_ports(given: object, option: str) -> dict[str, PhysicalParameterBlock | None]:
    """Each port's package, which is ``None`` where it is the unit's."""
    given = [given] if isinstance(given, str) else given
    if not isinstance(given, Mapping | list | tuple):
        raise ConfigurationError(
            f"{option} must be a list of names, or a dict from name to property package, not "
            f"{given!r}."
        )
    ports: dict[str, PhysicalParameterBlock | None] = {}
    for name in given:
        if not (isinstance(name, str) and name.isidentifier()) or name in ports:
            raise ConfigurationError(f"{option} has {name!r}. Give distinct names, such as 'feed'.")
        package = given[name] if isinstance(given, Mapping) else None
        ports[name] = None if package is useDefault else package
        if not (ports[name] is None or isinstance(package, PhysicalParameterBlock)):
            raise ConfigurationError(
                f"{option} maps {name!r} to {package!r}. Give a property package, or None for "
                "the unit's."
            )
    return ports


def check_names(given: Iterable[object], known: Iterable[str], what: str) -> None:
    """Raise ``ConfigurationError``, with the nearest match, for a name that is not known."""
    try:
        check_known(given, list(known), what)
    except ValueError as error:
        raise ConfigurationError(str(error)) from None


def check_unused(unit: UnitModelBlockData, name: str, option: str) -> None:
    if hasattr(unit, name):
        raise ConfigurationError(
            f"{option} has {name!r}, but {unit.name}.{name} is something else. Choose another name."
        )


def add_inlet(unit: UnitModelBlockData, port: str, package: PhysicalParameterBlock | None) -> None:
    _add_state(unit, port, package, defined_state=True, has_phase_equilibrium=False)


def add_outlet(
    unit: UnitModelBlockData, port: str, package: PhysicalParameterBlock | None, by_phase: bool
) -> None:
    """``by_phase`` says that the network splits the phases, so that no flash is the default."""
    flash = unit.config.has_phase_equilibrium
    if (flash := flash.get(port) if isinstance(flash, dict) else flash) is None:
        resolved = _resolved(unit, package)
        # Some packages list their equilibria even when set to one phase.
        pairs = len(resolved.phase_list) > 1 and getattr(resolved, "phase_equilibrium_list", None)
        flash = not by_phase and bool(pairs)
    _add_state(unit, port, package, defined_state=False, has_phase_equilibrium=flash)
    names = first_state(unit, port).define_state_vars()
    if not flash and any(name.endswith("phase_comp") for name in names):
        # Modular packages put the phases of any state that is not "defined" in equilibrium.
        unit.del_component(unit.states[port])
        _add_state(unit, port, package, defined_state=True, has_phase_equilibrium=False)


def _resolved(
    unit: UnitModelBlockData, package: PhysicalParameterBlock | None
) -> PhysicalParameterBlock:
    if package is not None:
        return package
    resolve_property_package(unit)
    return unit.config.property_package


def _add_state(
    unit: UnitModelBlockData, port: str, package: PhysicalParameterBlock | None, **flags: bool
) -> None:
    package = _resolved(unit, package)
    arguments: dict[str, Any] = dict(package.config.default_arguments)
    if package is unit.config.property_package:
        arguments |= unit.config.property_package_args
    unit.states[port] = package.build_state_block(unit.flowsheet().time, **arguments | flags)
    unit.add_component(_STATE_NAMES.get(port, f"{port}_state"), unit.states[port])


def lacks_temperature(unit: UnitModelBlockData, port: str, targets: list[Property]) -> bool:
    """Whether ``targets``, each set by one equation, leave an outlet to the energy balance.

    Raises ``ConfigurationError`` if they leave anything else unset, or set anything twice.
    """
    state, t = first_state(unit, port), unit.flowsheet().time.first()
    rows = [row.expr for row in state.component_data_objects(Constraint, True) if row.equality]
    rows += [target.at(unit, t) for target in targets]
    spare, excess = _unmatched(state, rows)
    where = f"{'outlet' if port == 'outlet' else f'outlet {port!r}'} of {unit.name}"
    if excess:
        raise ConfigurationError(
            f"The {where} has {excess} equations too many, from {listing(map(str, targets))}. "
            "Map to None a channel that the others imply."
        )
    thermal = any(target.name.startswith(("temperature", "enth", "entr")) for target in targets)
    with_temperature = _unmatched(state, rows + thermal_variables(state)[:1])[0]
    lacks = not thermal and with_temperature < spare
    balanced = bool(lacks and unit.config.has_heat_duty)
    if spare > balanced:
        named = {part for target in targets for part in (target.name, *target.index)}
        wanted = [*state.component_list, *["temperature"] * (lacks and not balanced), "pressure"]
        unset = listing(name for name in wanted if name not in named)
        raise ConfigurationError(
            f"Nothing sets {unset or 'the total flow, or the split between phases,'} at the "
            f"{where}, which lacks {spare - balanced} equations. Map a channel to each, name in "
            "pass_through the components, phases or properties that do not change, or name in "
            "specified the properties that you will fix."
        )
    return balanced


def _unmatched(state: StateBlockData, rows: list[NumericValue]) -> tuple[int, int]:
    """How many of a state's variables, and how many rows, a maximum matching leaves over."""
    own = ComponentSet(var for var in state.component_data_objects(Var) if not var.fixed)
    used = [ComponentSet(var for var in identify_variables(row) if var in own) for row in rows]
    unknowns = ComponentSet(var for part in (*used, state_variables(state)) for var in part)
    incidence = np.array([[var in part for var in unknowns if var in own] for part in used], bool)
    rank = int(structural_rank(csr_matrix(incidence))) if incidence.size else 0
    return sum(var in own for var in unknowns) - rank, len(rows) - rank
