"""What the network does not set at the outlets: it passes through, or the user specifies it."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from idaes.core import UnitModelBlockData
from idaes.core.util.exceptions import ConfigurationError
from pyomo.core.expr import EqualityExpression

from idaes_tnn.common.choices import listing
from idaes_tnn.unit.ports import check_names
from idaes_tnn.unit.properties import Index, Property, first_state, in_units_of


@dataclass(frozen=True)
class Balance:
    """``target`` is the sum of ``sources``, less that of ``others``. An empty sum is 0."""

    target: Property
    sources: tuple[Property, ...] = ()
    others: tuple[Property, ...] = ()

    def row(self, unit: UnitModelBlockData, t: float) -> EqualityExpression:
        own = self.target.at(unit, t)
        entering, leaving = (
            sum(in_units_of(part.at(unit, t), own) for part in parts)
            for parts in (self.sources, self.others)
        )
        return own + leaving == entering


def read_specified(unit: UnitModelBlockData, taken: list[Property]) -> list[Property]:
    """The outlets' properties that are left for the user to fix."""
    found = []
    for ports, name in _items(unit.config.specified, unit.outlet_names, "specified"):
        unset = [k for p in ports or unit.outlet_names if (k := Property(p, name)) not in taken]
        if not unset:
            raise ConfigurationError(f"specified has {name!r}, which a channel already sets.")
        found += [target.checked(unit, f"specified has {name!r}") for target in unset]
    return list(dict.fromkeys(found))


def read_passed(unit: UnitModelBlockData, taken: list[Property]) -> list[Balance]:
    """The balances of ``pass_through``, for the properties that are not ``taken``.

    One that another's ``others`` refers to comes before it.
    """
    balances: dict[Property, Balance] = {}
    absent = []
    for ports, name in _items(unit.config.pass_through, list(unit.states), "pass_through"):
        inlets = [port for port in ports if port in unit.inlet_names]
        outlets = [port for port in ports if port not in inlets] or unit.outlet_names
        sharing, context = outlets if inlets else unit.outlet_names, f"pass_through has {name!r}"
        found = [target for port in outlets for target in _named(unit, port, name, taken)]
        if not found:
            found = [Property(port, name).checked(unit, context) for port in outlets]
        if not (found := [target for target in found if not _is_set(unit, target, taken)]):
            raise ConfigurationError(f"{context}, which a channel already sets.")
        for target in found:
            sources = _alike(unit, target, inlets or unit.inlet_names, context)
            rest = [port for port in sharing if port != target.port and target.extensive]
            balance = Balance(target, sources, _alike(unit, target, rest, context))
            _check(balance, name, [*found, *balances])
            if balances.setdefault(target, balance) != balance:
                raise ConfigurationError(f"pass_through sets {target} in two ways. Keep one.")
            absent += [k for k in balance.others if k.index and not _is_set(unit, k, taken)]
    return [*(Balance(k) for k in dict.fromkeys(absent) if k not in balances), *balances.values()]


def _items(given: Any, ports: list[str], option: str) -> Iterator[tuple[Sequence[str], str]]:
    """``(ports, name)`` from a list of names, or from a dict of such lists keyed by ports."""
    for key, names in (given if isinstance(given, Mapping) else {(): given}).items():
        check_names(named := key if isinstance(key, tuple) else (key,), ports, f"{option}'s ports")
        several = isinstance(names, Iterable) and not isinstance(names, str)
        for name in list(names) if several else [] if names is None else [names]:
            if not isinstance(name, str):
                raise ConfigurationError(
                    f"{option} has {name!r}. Give a list of names, or a dict from an outlet to one."
                )
            yield named, name


def _indices(unit: UnitModelBlockData, port: str, flow: str) -> list[Index]:
    state = first_state(unit, port)
    by_phase = flow.endswith("phase_comp")
    return list(state.phase_component_set) if by_phase else [(j,) for j in state.component_list]


def _named(unit: UnitModelBlockData, port: str, name: str, taken: list[Property]) -> list[Property]:
    """The flows of a component or a phase at an outlet."""
    by_phase = any(k.name.endswith("phase_comp") for k in taken if k.port == port)
    mass = any(k.startswith("flow_mass") for k in first_state(unit, port).define_state_vars())
    flow = f"flow_{'mass' if mass else 'mol'}_{'phase_' * by_phase}comp"
    found = [Property(port, flow, index) for index in _indices(unit, port, flow) if name in index]
    return [target.checked(unit, f"pass_through has {name!r}") for target in found]


def _is_set(unit: UnitModelBlockData, target: Property, taken: list[Property]) -> bool:
    """Whether the channels set it. They may set a flow in another basis, or by a fraction."""
    if target in taken or not target.index or len(unit.outlet_names) == 1:
        return target in taken
    here = [k for k in taken if k.port == target.port]
    if len(target.index) > 1:
        return any(k.index in (target.index, target.index[1:]) for k in here)
    unnamed = set(first_state(unit, target.port).component_list)
    unnamed -= {part for k in here for part in k.index}
    has_total = any(k.extensive and not k.index for k in here)
    return target.index[0] not in unnamed or (has_total and len(unnamed) == 1)


def _alike(
    unit: UnitModelBlockData, target: Property, ports: Sequence[str], context: str
) -> tuple[Property, ...]:
    """The same property at each of the ports whose package has its component and phase."""
    having = [
        p for p in ports if not target.index or target.index in _indices(unit, p, target.name)
    ]
    return tuple(replace(target, port=port).checked(unit, context) for port in having)


def _check(balance: Balance, name: str, passed: list[Property]) -> None:
    target = balance.target
    if not target.extensive and len(balance.sources) != 1:
        raise ConfigurationError(
            f"pass_through has {name!r}, but does not say which one inlet's. Write "
            f"{{(inlet, {target.port!r}): [{name!r}]}}, with that inlet's name."
        )
    if rivals := [other.port for other in balance.others if other in passed]:
        raise ConfigurationError(
            f"pass_through has {name!r}, which may leave by {listing([target.port, *rivals])}. "
            f"Name the one outlet that takes what is left, as in {{{target.port!r}: [{name!r}]}}, "
            f"or pair it with its inlet, as in {{(inlet, {target.port!r}): [{name!r}]}}."
        )
