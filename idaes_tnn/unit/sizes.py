"""The orders of magnitude in a ``TransformerUnit``, as far as they are known before a solve."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from idaes.core import UnitModelBlockData
from pyomo.core import value
from pyomo.core.base.units_container import units as pyunits

from idaes_tnn.common.labels import companions, split_label
from idaes_tnn.graph import evaluate
from idaes_tnn.modeling.inputs import start_value, surrogate_bounds
from idaes_tnn.surrogate import TransformerSurrogate
from idaes_tnn.unit.channels import Link
from idaes_tnn.unit.passing import Balance
from idaes_tnn.unit.properties import Property, as_tuple, first_state, in_units_of

# About how many mol/s each of these is, between a gas's density and a liquid's
_MOLES = {"mol/s": 1.0, "kg/s": 30.0, "m**3/s": 1e3}
_TRACE = 0.01  # of the throughput: the least size of a flow that passes through


def channel_sizes(surrogate: TransformerSurrogate) -> dict[str, float]:
    """Each channel's largest magnitude, at a few points about the middle of the bounds.

    The middle alone would make a channel that changes sign there seem tiny.
    """
    bounds = surrogate_bounds(surrogate)
    middle = np.array([start_value(*ends) for ends in bounds])
    reach = np.nan_to_num([(upper - lower) / 4 for lower, upper in bounds], posinf=0.0)
    points = middle + reach * np.random.default_rng(0).uniform(-1, 1, (8, len(bounds)))
    with np.errstate(all="ignore"):
        found = np.abs(np.hstack([points, evaluate(surrogate.graph, points)]))
    labels, sizes = surrogate.input_labels() + surrogate.output_labels(), dict[str, float]()
    for label, x in zip(labels, np.nan_to_num(found, posinf=0.0).max(axis=0).tolist()):
        name = split_label(label)[0]
        sizes[name] = max(sizes.get(name, 0.0), x)
    for label, others in companions(labels).items():
        sizes |= dict.fromkeys(others, sizes[split_label(label)[0]])
    return sizes


class Sizes:
    """Each is the same at every time: the surrogate's, or else the largest value there now is."""

    def __init__(self, unit: UnitModelBlockData) -> None:
        self._unit, self.channels = unit, channel_sizes(unit.config.surrogate)
        self._known: dict[Property, float] = {}
        links = [*unit._feeds.values(), *unit._products.values()]
        for link in sorted(links, key=lambda link: bool(link.basis)):  # a yield needs its basis
            size = self.row(link) * abs(link.factor) + abs(link.offset)
            for part in link.properties:
                self._known.setdefault(part, size / self._conversion(part, link.target))
        for balance in unit._passed.values():
            self._known |= {part: self.of(part) for part in balance.sources}
            self._known[balance.target] = self._sum(balance.sources, balance.target)
        for port in unit.inlet_names:
            unknown = not any(part.port == port and part.extensive for part in self._known)
            for name, var in first_state(unit, port).define_state_vars().items():
                for index, number in var.items():
                    part = Property(port, name, as_tuple(index))
                    if part.extensive and (unknown or number.fixed):
                        self._known[part] = self.of(part)
        # In mol/s
        self.throughput = sum(map(self._moles, unit.inlet_names or unit.outlet_names)) or 1.0

    def of(self, part: Property) -> float:
        """In the property's own units."""
        if part in self._known:
            return self._known[part]
        times = self._unit.flowsheet().time
        return max(abs(value(part.at(self._unit, t), exception=False) or 0.0) for t in times)

    def row(self, link: Link) -> float:
        """Of the terms of ``link.row``."""
        tubes = value(self._unit.tubes) if link.target.extensive else 1
        multiplier = self._sum(link.basis, link.basis[0]) if link.basis else tubes
        return float(self.channels[link.channel] * multiplier)

    def balance(self, balance: Balance) -> float:
        """Of the terms of ``balance.row``. A flow that is a trace now may not stay one."""
        target = balance.target
        least = _TRACE * self.throughput / self._molar(target) if target.extensive else 1.0
        return max(self.of(target), least)

    def flow(self, port: str) -> float:
        """The whole flow through a port, in mol/s."""
        return self._moles(port) or self.throughput

    def _moles(self, port: str) -> float:
        totals: dict[str, float] = defaultdict(float)  # a total and its parts do not add up
        for part, size in self._known.items():
            if part.port == port and part.extensive:
                totals[part.name] += size * self._molar(part)
        return max(totals.values(), default=0.0)

    def _molar(self, flow: Property) -> float:
        """About how many mol/s one of the flow's units is."""
        units = pyunits.get_units(flow.at(self._unit, self._unit.flowsheet().time.first()))
        one = pyunits.pint_registry.Quantity(1.0, str(units))
        return next((x * one.m_as(k) for k, x in _MOLES.items() if one.is_compatible_with(k)), 1.0)

    def _sum(self, parts: Sequence[Property], like: Property) -> float:
        return sum(self.of(part) * self._conversion(part, like) for part in parts)

    def _conversion(self, source: Property, target: Property) -> float:
        unit, t = self._unit, self._unit.flowsheet().time.first()
        return float(value(in_units_of(pyunits.get_units(source.at(unit, t)), target.at(unit, t))))
