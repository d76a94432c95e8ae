"""Starting values for a unit's network and outlets, with no solver."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress

import numpy as np
from idaes.core import UnitModelBlockData
from pyomo.core import value
from pyomo.core.base.block import BlockData
from pyomo.core.base.units_container import units as pyunits
from pyomo.core.base.var import VarData

from idaes_tnn.common.labels import interval
from idaes_tnn.graph import evaluate
from idaes_tnn.modeling.equation_blocks import find_blocks, forward_pass, restoring
from idaes_tnn.modeling.inputs import surrogate_bounds
from idaes_tnn.unit.properties import Property, as_tuple, in_units_of
from idaes_tnn.unit.states import thermal_variables

Values = dict[Property, float]
_TRACE = 1e-8


def start(var: VarData, x: float) -> None:
    """Give a free variable a finite value, even outside its bounds."""
    if not var.fixed and np.isfinite(x):
        var.set_value(float(x), skip_validation=True)


def feed_inputs(unit: UnitModelBlockData, t: float) -> None:
    """Set the network's inputs from the ports and the design."""
    for label, link in unit._feeds.items():
        start(unit._fed(label, t), link.to_network(unit, t))
    for label, (name, size) in unit._designed.items():
        start(unit._fed(label, t), value(unit.component(name)) / size)
        start(unit.component(name), size * value(unit._fed(label, t)))


def run_network(block: BlockData) -> None:
    """Set all else in a network's block from its inputs."""
    point = [value(var) for var in block.inputs.values()]
    with np.errstate(all="ignore"):
        with restoring(block.inputs.values()):  # which the pass moves into their bounds
            forward_pass(find_blocks(block))
        for var, y in zip(block.outputs.values(), evaluate(block.surrogate.graph, [point])[0]):
            start(var, y)
    if hasattr(block.domain, "initialize"):
        block.domain.initialize()


def implied_outlets(unit: UnitModelBlockData, t: float) -> Values:
    """What the network's present outputs, and the balances, make of the outlets' properties."""
    outputs = {key: value(unit._predicted(key, t)) for key in unit._products}
    return _with_balances(unit, t, _products(unit, t, outputs))


def is_possible(unit: UnitModelBlockData, outlets: Values, t: float) -> bool:
    """Whether no flow is negative, and no variable outside its bounds."""
    for target, x in outlets.items():
        quantity = target.at(unit, t)
        lower, upper = interval(*quantity.bounds) if quantity.is_variable_type() else (0, np.inf)
        if (quantity.is_variable_type() or target.extensive) and not lower - _TRACE <= x <= upper:
            return False
    return True


def guess_outlets(unit: UnitModelBlockData, t: float) -> Values:
    """Set the outlets' states: to what the network implies, which is returned, or like the feed."""
    known = implied_outlets(unit, t)
    if not is_possible(unit, known, t):
        known = _estimate(unit, t)
    for port in unit.outlet_names:
        state, derived = unit.states[port][t], known | _derived(unit, t, port, known)
        parts = {part.local_name: part for part in state.define_state_vars().values()}
        parts |= {var.local_name: var for var in thermal_variables(state)}
        for name, part in parts.items():
            for index, var in part.items():
                target = Property(port, name, as_tuple(index))
                guess = derived[target] if target in derived else _like_feed(unit, t, target)
                if guess is not None:
                    start(var, np.clip(guess, *interval(*var.bounds)))
            if name in ("mole_frac_comp", "mass_frac_comp"):
                whole = sum(value(var) for var in part.values()) or 1.0
                for var in part.values():
                    start(var, value(var) / whole)
    return known


def _products(unit: UnitModelBlockData, t: float, outputs: Mapping[str, float]) -> Values:
    links = unit._products
    found = {key: link.to_stream(unit, t, outputs[key]) for key, link in links.items()}
    wholes = {key: sum(found[k] for k in shares) for key, shares in unit._shares.items()}
    return {links[key].target: x / (wholes.get(key) or 1.0) for key, x in found.items()}


def _with_balances(unit: UnitModelBlockData, t: float, known: Values) -> Values:
    """``known``, and what passes through. A remainder that needs a solve is left out."""
    known = dict(known)
    for link in unit._feeds.values():
        if link.properties == (link.target,) and link.target in unit._specified:
            known[link.target] = link.to_stream(unit, t, value(unit.inputs[t, link.label]))
    for balance in unit._passed.values():
        own, others = balance.target.at(unit, t), {}
        for other in balance.others:
            x = (_derived(unit, t, other.port, known) | known).get(other)
            others[other] = None if x is None else x * _conversion(unit, t, other, balance.target)
        if None not in others.values():
            entering = sum(value(in_units_of(k.at(unit, t), own)) for k in balance.sources)
            known[balance.target] = entering - sum(x or 0.0 for x in others.values())
    return known


def _conversion(unit: UnitModelBlockData, t: float, source: Property, target: Property) -> float:
    return float(value(in_units_of(pyunits.get_units(source.at(unit, t)), target.at(unit, t))))


def _derived(unit: UnitModelBlockData, t: float, port: str, known: Values) -> Values:
    """An outlet's total flow, fractions, and flows by component and phase, from one another."""
    state = unit.states[port][t]
    found: Values = {}
    for basis, kind in (("mol", "mole"), ("mass", "mass")):
        whole, flow, fraction = f"flow_{basis}", f"flow_{basis}_comp", f"{kind}_frac_comp"
        flows, shares = (
            {k.index[0]: x for k, x in known.items() if (k.port, k.name) == (port, name)}
            for name in (flow, fraction)
        )
        if (given := known.get(Property(port, whole))) is not None:
            flows |= {j: given * x for j, x in shares.items()}
            if len(missing := [j for j in state.component_list if j not in flows]) == 1:
                flows[missing[0]] = given - sum(flows.values())
        found |= {Property(port, flow, (j,)): x for j, x in flows.items()}
        if len(flows) < len(state.component_list) or (total := sum(flows.values())) <= 0:
            continue
        found[Property(port, whole)] = total
        found |= {Property(port, fraction, (j,)): x / total for j, x in flows.items()}
        split = state.define_state_vars().get(name := f"flow_{basis}_phase_comp", {})
        fed = {k: (_like_feed(unit, t, Property(port, name, k)) or 0.0) + _TRACE for k in split}
        for (p, j), x in fed.items():
            in_all = sum(other for key, other in fed.items() if key[1] == j)
            found[Property(port, name, (p, j))] = flows[j] * x / in_all
    return {target: x for target, x in found.items() if target not in known}


def _like_feed(unit: UnitModelBlockData, t: float, target: Property) -> float | None:
    """An equal share of the inlets' flow, or the first inlet's value, if any inlet has one."""
    found = []
    for port in unit.inlet_names:
        state = unit.states[port][t]
        # Asking for any other property would add it to the model.
        if target.name == "flow_mol_comp" or state.is_property_constructed(target.name):
            with suppress(AttributeError, KeyError):
                quantity = target.members(state)[target.index]
                found.append(value(in_units_of(quantity, target.at(unit, t))))
    if not found:
        return None
    return float(sum(found) / len(unit.outlet_names) if target.extensive else found[0])


def _estimate(unit: UnitModelBlockData, t: float) -> Values:
    """The feed plus the change at the nearest point of the bounds, cut short to stay possible.

    The whole change is shortened alike, so the balances that the surrogate keeps still hold.
    """
    ends = _products(unit, t, _nearest_outputs(unit, t))
    starts = {k: end if (x := _like_feed(unit, t, k)) is None else x for k, end in ends.items()}
    for share in (1, 0.5, 0.25, 0.1, 0):
        between = {k: starts[k] + share * (end - starts[k]) for k, end in ends.items()}
        if is_possible(unit, outlets := _with_balances(unit, t, between), t):
            break
    return outlets


def _nearest_outputs(unit: UnitModelBlockData, t: float) -> dict[str, float]:
    """The outputs with the change that the nearest point of the bounds has, or else a forecast."""
    if unit.config.dynamic:
        return {key: value(unit._predicted(key, t)) for key in unit._products}
    block = unit.network[t]
    surrogate = block.surrogate
    point = [value(var) for var in block.inputs.values()]
    nearest = np.clip(point, *np.array(surrogate_bounds(surrogate)).T)
    beyond = dict(zip(surrogate.input_labels(), point - nearest))
    moved = {link.channel: beyond[label] for label, link in unit._feeds.items()}
    there = dict(zip(surrogate.output_labels(), evaluate(surrogate.graph, [nearest])[0]))
    return {key: there[k.label] + moved.get(k.channel, 0) for key, k in unit._products.items()}
