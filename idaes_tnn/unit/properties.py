"""One number of the stream at one of a unit's ports."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass

from idaes.core import MaterialFlowBasis, StateBlockData, UnitModelBlockData
from idaes.core.util.exceptions import (
    ConfigurationError,
    PropertyNotSupportedError,
    PropertyPackageError,
)
from pyomo.core.base.units_container import units as pyunits
from pyomo.core.expr import NumericValue

from idaes_tnn.common.choices import did_you_mean, listing

Index = tuple[Hashable, ...]


@dataclass(frozen=True)
class Property:
    """Such as ``flow_mol_comp["CO"]`` at the port ``permeate``."""

    port: str
    name: str
    index: Index = ()

    @property
    def extensive(self) -> bool:
        return self.name.startswith("flow")

    def at(self, unit: UnitModelBlockData, t: float) -> NumericValue:
        return self.members(unit.states[self.port][t])[self.index]

    def members(self, state: StateBlockData) -> dict[Index, NumericValue]:
        """Every number of this name, by index. Component flows are made if the package has none."""
        try:
            found = getattr(state, self.name)
        except PropertyNotSupportedError:
            if self.name != "flow_mol_comp":
                raise
            return _component_flows(state)
        return {as_tuple(index): member for index, member in found.items()}

    def checked(self, unit: UnitModelBlockData, context: str) -> Property:
        """Itself, or a ``ConfigurationError`` if the port's package has no such number."""
        state = first_state(unit, self.port)
        lacks = f"{context}, which {state.params.name} does not have."
        try:
            keys = self.members(state)
        except (AttributeError, TypeError, PropertyNotSupportedError, PropertyPackageError):
            # A misspelt port is read as a property, and the property as its index.
            misread = self.index and state.component(str(self.index[0])) is not None
            port = did_you_mean(self.name, unit.states) if misread else ""
            raise ConfigurationError(
                f"{lacks} Its state variables are {listing(state.define_state_vars())}, and its "
                f"components {listing(state.component_list)}.{port}"
            ) from None
        if self.index not in keys:
            choices = listing(str(Property(self.port, self.name, key)) for key in keys)
            raise ConfigurationError(f"{lacks} It has {choices}.")
        return self

    def __str__(self) -> str:
        port = "" if self.port in ("inlet", "outlet") else f"{self.port}."
        return port + self.name + (f"[{','.join(map(str, self.index))}]" if self.index else "")


def _component_flows(state: StateBlockData) -> dict[Index, NumericValue]:
    """From the total and its fractions, or for a package of concentrations its balances' terms."""
    by_fractions = "mole_frac_comp" in state.define_state_vars()
    if by_fractions or state.get_material_flow_basis() != MaterialFlowBasis.molar:
        return {(j,): state.flow_mol * x for j, x in state.mole_frac_comp.items()}
    pairs = state.phase_component_set
    return {
        (j,): sum(state.get_material_flow_terms(p, j) for p, k in pairs if k == j)
        for j in state.component_list
    }


def as_tuple(index: Hashable) -> Index:
    """A Pyomo index of any length as a tuple. That of a scalar is empty."""
    return () if index is None else index if isinstance(index, tuple) else (index,)


def first_state(unit: UnitModelBlockData, port: str) -> StateBlockData:
    return unit.states[port][unit.flowsheet().time.first()]


def in_units_of(quantity: NumericValue, other: NumericValue) -> NumericValue:
    """``quantity``, converted if ``other`` is in other units."""
    return pyunits.convert(quantity, pyunits.get_units(other))


def total(parts: Sequence[Property], unit: UnitModelBlockData, t: float) -> NumericValue:
    """The sum of one or more properties, in the units of the first."""
    first, *rest = (part.at(unit, t) for part in parts)
    return sum((in_units_of(quantity, first) for quantity in rest), first)
