"""Which property of which port each of a surrogate's channels stands for, and in which units."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from idaes.core import UnitModelBlockData
from idaes.core.util.exceptions import ConfigurationError
from pyomo.core import value
from pyomo.core.base.units_container import units as pyunits
from pyomo.core.expr import EqualityExpression, NumericValue

from idaes_tnn.common.choices import did_you_mean, listing
from idaes_tnn.common.labels import checked_mapping, split_label
from idaes_tnn.unit.dynamic_layout import port_labels
from idaes_tnn.unit.ports import check_names
from idaes_tnn.unit.properties import Index, Property, as_tuple, total

_OFFSET_SCALES = ("degC", "degF")  # given by name, because Pyomo has no such units


@dataclass(frozen=True)
class ChannelEntry:
    """A value of ``channels``, with the ports as it names them. ``basis`` is what it is per."""

    ports: tuple[str, ...]
    name: str
    index: Index
    units: NumericValue | str
    basis: ChannelEntry | None = None


@dataclass(frozen=True)
class Link:
    """The sum of ``properties`` is ``multiplier * (factor * x + offset)``, for the network's x.

    The sum is in the first property's units. ``label`` is that of x, an input or an output.
    """

    label: str
    properties: tuple[Property, ...]
    factor: float
    offset: float
    basis: tuple[Property, ...] = ()

    @property
    def channel(self) -> str:
        return split_label(self.label)[0]

    @property
    def target(self) -> Property:
        """The first property, which at an outlet is the only one."""
        return self.properties[0]

    def multiplier(self, unit: UnitModelBlockData, t: float) -> NumericValue | int:
        """The basis of a yield or a ratio, or else the number of tubes for a flow, or else 1."""
        if self.basis:
            basis = total(self.basis, unit, t)
            return basis / pyunits.get_units(basis)
        return unit.tubes if self.target.extensive else 1

    def row(self, unit: UnitModelBlockData, t: float, x: NumericValue) -> EqualityExpression:
        """It is in the network's units times the multiplier, and divides by no variable."""
        quantity = total(self.properties, unit, t)
        ours = self.multiplier(unit, t) * (x + self.offset / self.factor)
        return (1 / self.factor) * quantity == ours * pyunits.get_units(quantity)

    def to_stream(self, unit: UnitModelBlockData, t: float, x: float) -> float:
        return float(value(self.multiplier(unit, t)) * (self.factor * x + self.offset))

    def to_network(self, unit: UnitModelBlockData, t: float) -> float:
        """The x that the streams now imply. It is NaN where the multiplier is 0."""
        size = value(self.multiplier(unit, t)) or float("nan")
        return float((value(total(self.properties, unit, t)) / size - self.offset) / self.factor)


def by_channel(labels: Sequence[str]) -> dict[str, dict[int | None, str]]:
    """``{channel: {step: label}}``."""
    found: dict[str, dict[int | None, str]] = {}
    for label in labels:
        name, step = split_label(label)
        found.setdefault(name, {})[step] = label
    return found


def is_units(given: object) -> bool:
    return hasattr(given, "is_expression_type")


def read_entries(unit: UnitModelBlockData) -> dict[str, ChannelEntry]:
    """The mapped channels, as far as they can be read before there are state blocks."""
    surrogate = unit.config.surrogate
    inputs, outputs = by_channel(surrogate.input_labels()), by_channel(surrogate.output_labels())
    try:
        given = checked_mapping(unit.config.channels, "channels")
    except TypeError as error:
        raise ConfigurationError(str(error)) from None
    check_names(given, inputs | outputs, "channels")
    forecast = [name for name, labels in outputs.items() if set(labels) != {None}]
    if unmapped := [name for name in forecast if name not in given]:
        raise ConfigurationError(
            f"The surrogate forecasts {listing(unmapped)}, which channels does not map. Give each "
            "a (property, units), or None if it is no property of the stream."
        )
    ports = [*unit.inlet_names, *unit.outlet_names]
    return {k: _read_entry(k, entry, ports) for k, entry in given.items() if entry is not None}


def read_links(
    unit: UnitModelBlockData, entries: Mapping[str, ChannelEntry]
) -> tuple[dict[str, Link], dict[str, Link]]:
    """The links of the inputs, by label, and those of the outputs that set an outlet.

    The latter are keyed by channel, or by ``"port.channel"`` where one sets several outlets.
    """
    inputs, outputs = map(by_channel, port_labels(unit))
    feeds: dict[str, Link] = {}
    products = {}
    for name, entry in entries.items():
        outlets = [port for port in entry.ports if port in unit.outlet_names]
        if name not in outputs and 0 < len(outlets) < len(entry.ports):
            raise ConfigurationError(
                f"The channel {name!r} is only an input, so it cannot set {listing(outlets)} from "
                "an inlet. Name the inlet alone, and put what does not change in pass_through."
            )
        if name in inputs:
            # An input that names outlets alone is a condition there, as a permeate's pressure is.
            ports = entry.ports if outlets and name not in outputs else _inlets(unit, name, entry)
            found = _resolve(unit, name, entry, ports)
            feeds |= {label: Link(label, *found) for label in inputs[name].values()}
        elif len(outlets) < len(entry.ports):
            raise ConfigurationError(
                f"The channel {name!r} is only an output, so it cannot be a property of an inlet. "
                f"Name one of {listing(unit.outlet_names)}."
            )
        if name in outputs:
            last = outputs[name][max(outputs[name], key=lambda step: step or 0)]
            outlets = outlets or _only(unit.outlet_names, "outlet", name, entry)
            for port in outlets:
                key = name if len(outlets) == 1 else f"{port}.{name}"
                products[key] = Link(last, *_resolve(unit, name, entry, [port]))
    _check_products(list(products.values()))
    return feeds, products


def _read_entry(name: str, given: Any, ports: list[str]) -> ChannelEntry:
    parts = list(given) if isinstance(given, tuple | list) else []
    basis = None
    if len(parts) > 1 and isinstance(parts[-1], tuple | list) and parts[-1]:
        basis = _read_property([*parts.pop(), pyunits.dimensionless], ports)
        parts += [] if is_units(parts[-1]) else [pyunits.dimensionless]
        parts = parts if basis else []
    if (entry := _read_property(parts, ports, basis)) is None:
        raise ConfigurationError(
            f"The channel {name!r} is mapped to {given!r}. Give (property, units) or (property, "
            "index, units), after any names of ports, with Pyomo units: ('flow_mol_comp', 'CO', "
            "units.mol / units.s). For Celsius, write 'degC'. For a yield, end with the property "
            "that it is a share of, in a tuple of its own."
        )
    return entry


def _read_property(
    parts: list[Any], ports: list[str], basis: ChannelEntry | None = None
) -> ChannelEntry | None:
    count = next((i for i, k in enumerate(parts) if not (isinstance(k, str) and k in ports)), 0)
    named, rest = tuple(dict.fromkeys(parts[:count])), parts[count:]
    if len(rest) < 2 or not isinstance(rest[0], str):
        return None
    if not (is_units(rest[-1]) or rest[-1] in _OFFSET_SCALES):
        return None
    index = tuple(k for part in rest[1:-1] for k in as_tuple(part))
    if not all(isinstance(k, str | int | float) for k in index):
        return None
    return ChannelEntry(named, rest[0], index, rest[-1], basis)


def _inlets(unit: UnitModelBlockData, name: str, entry: ChannelEntry) -> Sequence[str]:
    named = [port for port in entry.ports if port in unit.inlet_names]
    return named or _only(unit.inlet_names, "inlet", name, entry)


def _only(ports: list[str], kind: str, name: str, entry: ChannelEntry) -> list[str]:
    if not ports:
        raise ConfigurationError(f"The channel {name!r} needs an {kind}. Add one to {kind}s.")
    if len(ports) > 1:
        raise ConfigurationError(
            f"The channel {name!r} does not say which {kind} it belongs to. Before "
            f"{entry.name!r}, name one of {listing(ports)}.{did_you_mean(entry.name, ports)}"
        )
    return ports


def _properties(
    unit: UnitModelBlockData, name: str, entry: ChannelEntry, ports: Sequence[str]
) -> tuple[Property, ...]:
    found = [Property(port, entry.name, entry.index) for port in ports]
    if len(found) > 1 and not found[0].extensive:
        raise ConfigurationError(
            f"The channel {name!r} adds the {entry.name} of {listing(ports)}, but only flows add "
            "up. Name one of them, or mix them in a Mixer first."
        )
    return tuple(k.checked(unit, f"The channel {name!r} is mapped to {k}") for k in found)


def _resolve(
    unit: UnitModelBlockData, name: str, entry: ChannelEntry, ports: Sequence[str]
) -> tuple[tuple[Property, ...], float, float, tuple[Property, ...]]:
    """The fields of a ``Link`` after its label."""
    t, units = unit.flowsheet().time.first(), entry.units
    properties = _properties(unit, name, entry, ports)
    basis: tuple[Property, ...] = ()
    if entry.basis is not None:
        basis = _properties(unit, name, entry.basis, _inlets(unit, name, entry.basis))
        outside = set(entry.basis.ports) - set(unit.inlet_names)
        if outside or basis[0].extensive != properties[0].extensive:
            raise ConfigurationError(
                f"The channel {name!r} must be per a property of an inlet: a flow if and only if "
                f"{properties[0]} is one."
            )
        units = units * pyunits.get_units(basis[0].at(unit, t))
    theirs = str(pyunits.get_units(properties[0].at(unit, t)))
    named = isinstance(units, str)
    ours, size = (units, 1) if named else (str(pyunits.get_units(units)), value(units))
    try:
        zero, one = (pyunits.pint_registry.Quantity(x, ours).m_as(theirs) for x in (0, size))
    except TypeError:  # pint's DimensionalityError
        raise ConfigurationError(
            f"The channel {name!r} is in {units}, which cannot be converted to the {theirs} of "
            f"{properties[0]}. Give the units that the network was trained in, and a property to "
            "match."
        ) from None
    return properties, float(one - zero), float(zero), basis


def _check_products(links: list[Link]) -> None:
    for link in links:
        if len(rivals := [other.channel for other in links if other.target == link.target]) > 1:
            raise ConfigurationError(
                f"The channels {listing(rivals)} all set the outlet's {link.target}. Map each to "
                "a property of its own."
            )
    for port in dict.fromkeys(link.target.port for link in links):
        ends = {k.label: split_label(k.label)[1] for k in links if k.target.port == port}
        end = max((step for step in ends.values() if step is not None), default=None)
        if early := [label for label, step in ends.items() if step not in (None, end)]:
            raise ConfigurationError(
                f"The {port} is step {end}, but the outputs stop at {listing(early)}. Import the "
                "surrogate with the last step of every mapped channel."
            )


def read_design(unit: UnitModelBlockData) -> dict[str, tuple[NumericValue, list[str]]]:
    """Each design variable's units, and the labels of the network's inputs that equal it."""
    surrogate, found = unit.config.surrogate, {}
    inputs, taken = by_channel(port_labels(unit)[0]), {k.channel for k in unit._feeds.values()}
    for name, given in (unit.config.design_variables or {}).items():
        paired = isinstance(given, tuple | list) and len(given) == 2
        channel, units = given if paired else (name, given)
        shaped = isinstance(name, str) and name.isidentifier() and isinstance(channel, str)
        if not (shaped and is_units(units)):
            raise ConfigurationError(
                f"design_variables maps {name!r} to {given!r}. Map a name to Pyomo units, or to "
                "(input, units): {'length': ('L', units.m)}."
            )
        if paired or channel in by_channel(surrogate.output_labels()):
            check_names([channel], inputs, "design_variables, which takes the surrogate's inputs")
        if channel in taken:
            raise ConfigurationError(
                f"design_variables has the input {channel!r}, which is mapped already. Map it once."
            )
        taken.add(channel)
        found[name] = units, list(inputs.get(channel, {}).values())
    return found
