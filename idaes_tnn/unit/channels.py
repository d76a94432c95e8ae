"""Which state property each of a surrogate's channels stands for, and in which units."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from idaes.core import StateBlockData
from idaes.core.util.exceptions import (
    ConfigurationError,
    PropertyNotSupportedError,
    PropertyPackageError,
)
from pyomo.core import value
from pyomo.core.base.units_container import units as pyunits
from pyomo.core.expr import NumericValue

from idaes_tnn.common.choices import check_known, listing
from idaes_tnn.common.labels import checked_mapping, split_label
from idaes_tnn.surrogate import TransformerSurrogate

_OFFSET_SCALES = ("degC", "degF")  # given by name, because Pyomo has no such units


@dataclass(frozen=True)
class Property:
    """One number of a state block, such as ``flow_mol_comp["CO"]``."""

    name: str
    index: tuple[Hashable, ...] = ()

    @property
    def extensive(self) -> bool:
        return self.name.startswith("flow")

    def of(self, state: StateBlockData) -> NumericValue:
        return self.members(state)[self.index]

    def members(self, state: StateBlockData) -> dict[tuple[Hashable, ...], NumericValue]:
        """Every number of this name, by index. Component flows are made if the package has none."""
        try:
            found = getattr(state, self.name)
        except PropertyNotSupportedError:
            if self.name != "flow_mol_comp":
                raise
            return {(j,): state.flow_mol * x for j, x in state.mole_frac_comp.items()}
        return {as_tuple(index): member for index, member in found.items()}

    def __str__(self) -> str:
        return self.name + (f"[{','.join(map(str, self.index))}]" if self.index else "")


@dataclass(frozen=True)
class Channel:
    """For one tube, the property in its package's units is ``factor * value + offset``.

    The inlet sets the labels ``inputs``. The label ``output``, if any, sets the outlet.
    """

    property: Property
    factor: float
    offset: float
    inputs: tuple[str, ...]
    output: str | None


def as_tuple(index: Hashable) -> tuple[Hashable, ...]:
    """A Pyomo index of any length as a tuple. That of a scalar is empty."""
    return () if index is None else index if isinstance(index, tuple) else (index,)


def read_channels(
    given: Mapping[str, object] | None, surrogate: TransformerSurrogate, state: StateBlockData
) -> dict[str, Channel]:
    """The mapped channels. Raises an error that names any that is missing or does not fit."""
    inputs, outputs = _by_channel(surrogate.input_labels()), _by_channel(surrogate.output_labels())
    given = checked_mapping(given, "channels")
    try:
        check_known(given, list(inputs | outputs), "channels")
    except ValueError as error:
        raise ConfigurationError(str(error)) from None
    forecast = [name for name, labels in outputs.items() if set(labels) != {None}]
    if unmapped := [name for name in forecast if name not in given]:
        raise ConfigurationError(
            f"The surrogate forecasts {listing(unmapped)}, which channels does not map. Give each "
            "a (property, units), or None if it is no property of the stream."
        )
    channels = {}
    for name, entry in given.items():
        if entry is not None:
            target, units = _read_entry(name, entry, state)
            fed = tuple(inputs.get(name, {}).values())
            last = max(outputs.get(name, ()), key=lambda step: step or 0, default=None)
            conversion = _conversion(name, units, target, state)
            output = outputs[name][last] if name in outputs else None
            channels[name] = Channel(target, *conversion, fed, output)
    setting = {name: channel for name, channel in channels.items() if channel.output}
    for channel in setting.values():
        if len(rivals := [k for k, c in setting.items() if c.property == channel.property]) > 1:
            raise ConfigurationError(
                f"The channels {listing(rivals)} all set the outlet's {channel.property}. Map "
                "each to a property of its own."
            )
    ends = {c.output: split_label(c.output or "")[1] for c in setting.values()}
    end = max((step for step in ends.values() if step is not None), default=None)
    if early := [label for label, step in ends.items() if step not in (None, end)]:
        raise ConfigurationError(
            f"The outlet is step {end}, but the outputs stop at {listing(early)}. Import the "
            "surrogate with the last step of every mapped channel."
        )
    return channels


def read_passed(
    given: str | Iterable[str], channels: dict[str, Channel], state: StateBlockData
) -> list[Property]:
    """The properties that leave as they came, from names of components, phases or properties."""
    taken = [channel.property for channel in channels.values() if channel.output]
    by_phase = any(target.name.endswith("phase_comp") for target in taken)
    mass = any(name.startswith("flow_mass") for name in state.define_state_vars())
    flow = f"flow_{'mass' if mass else 'mol'}_{'phase_' * by_phase}comp"
    indices = list(state.phase_component_set) if by_phase else [(j,) for j in state.component_list]
    passed: list[Property] = []
    for name in [given] if isinstance(given, str) else given:
        found = [Property(flow, index) for index in indices if name in index] or [Property(name)]
        found = [_checked(target, state, f"pass_through has {name!r}") for target in found]
        if not (found := [target for target in found if target not in taken]):
            raise ConfigurationError(f"pass_through has {name!r}, which a channel already sets.")
        passed += [target for target in found if target not in passed]
    return passed


def _by_channel(labels: list[str]) -> dict[str, dict[int | None, str]]:
    found: dict[str, dict[int | None, str]] = {}
    for label in labels:
        name, step = split_label(label)
        found.setdefault(name, {})[step] = label
    return found


def _read_entry(
    name: str, entry: Any, state: StateBlockData
) -> tuple[Property, NumericValue | str]:
    shaped = isinstance(entry, tuple | list) and len(entry) > 1 and isinstance(entry[0], str)
    if not shaped or not (hasattr(entry[-1], "is_expression_type") or entry[-1] in _OFFSET_SCALES):
        raise ConfigurationError(
            f"The channel {name!r} is mapped to {entry!r}. Give (property, units) or (property, "
            "index, units), with Pyomo units: ('flow_mol_comp', 'CO', units.mol / units.s). For "
            "Celsius, write 'degC'."
        )
    index = tuple(k for part in entry[1:-1] for k in as_tuple(part))
    target = Property(entry[0], index)
    return _checked(target, state, f"The channel {name!r} is mapped to {target}"), entry[-1]


def _checked(target: Property, state: StateBlockData, context: str) -> Property:
    package = state.params.name
    try:
        keys = target.members(state)
    except (AttributeError, TypeError, PropertyNotSupportedError, PropertyPackageError):
        raise ConfigurationError(
            f"{context}, which {package} does not have. Its state variables are "
            f"{listing(state.define_state_vars())}, and its components "
            f"{listing(state.component_list)}."
        ) from None
    if target.index not in keys:
        choices = listing(str(Property(target.name, key)) for key in keys)
        raise ConfigurationError(f"{context}, which {package} does not have. It has {choices}.")
    return target


def _conversion(
    name: str, units: NumericValue | str, target: Property, state: StateBlockData
) -> tuple[float, float]:
    """The factor and the offset from the channel's units to the property's."""
    theirs = str(pyunits.get_units(target.of(state)))
    named = isinstance(units, str)
    ours, size = (units, 1) if named else (str(pyunits.get_units(units)), value(units))
    try:
        zero, one = (pyunits.pint_registry.Quantity(x, ours).m_as(theirs) for x in (0, size))
    except TypeError:  # pint's DimensionalityError
        raise ConfigurationError(
            f"The channel {name!r} is in {units}, which cannot be converted to the {theirs} of "
            f"{target}. Give the units that the network was trained in, and a property to match."
        ) from None
    return float(one - zero), float(zero)
