"""``TransformerUnit``: state blocks and ports around a surrogate block."""

from __future__ import annotations

import math
import sys
from collections.abc import Callable, Mapping
from typing import Any, TextIO

import idaes.logger as idaeslog
from idaes.core import (
    ProcessBlockData,
    StateBlock,
    UnitModelBlockData,
    declare_process_block_class,
    useDefault,
)
from idaes.core.surrogate.surrogate_block import SurrogateBlock
from idaes.core.util import scaling
from idaes.core.util.config import is_physical_parameter_block
from idaes.core.util.exceptions import ConfigurationError, PropertyPackageError
from pyomo.common.config import Bool, ConfigDict, ConfigValue
from pyomo.core import Constraint, Reference, Var, value
from pyomo.core.base.block import BlockData
from pyomo.core.base.units_container import units as pyunits
from pyomo.core.base.var import VarData
from pyomo.core.expr import EqualityExpression, NumericValue
from pyomo.network import Port

from idaes_tnn._compat.idaes import ReportingUnit
from idaes_tnn.common.choices import listing
from idaes_tnn.common.labels import companions, point_labels, split_label
from idaes_tnn.surrogate import TransformerSurrogate
from idaes_tnn.unit import ports
from idaes_tnn.unit.box import InputBox, extrapolation
from idaes_tnn.unit.channels import read_design, read_entries, read_links
from idaes_tnn.unit.dynamic import ChainedForecast
from idaes_tnn.unit.dynamic_layout import choose_dynamics
from idaes_tnn.unit.initializer import TransformerUnitInitializer
from idaes_tnn.unit.passing import Balance, read_passed, read_specified
from idaes_tnn.unit.properties import Property, first_state
from idaes_tnn.unit.scaler import TransformerUnitScaler, scaling_factors
from idaes_tnn.unit.states import defining_variables

TransformerUnit: Callable[..., BlockData]  # declare_process_block_class defines it
"""An IDAES unit whose outlets a surrogate predicts. docs/unit.md lists its options."""


def _flags(given: object) -> bool | dict[str, bool]:
    return {k: Bool(x) for k, x in given.items()} if isinstance(given, Mapping) else Bool(given)


def _configuration() -> ConfigDict:
    config = UnitModelBlockData.CONFIG()
    for name, default, domain, description in (
        ("property_package", useDefault, is_physical_parameter_block, "Of ports that have none"),
        ("property_package_args", {}, dict, "Arguments for that package's state blocks"),
        ("inlets", ("inlet",), None, "Names, or {name: property package}"),
        ("outlets", ("outlet",), None, "Names, or {name: property package}"),
        ("surrogate", None, None, "A TransformerSurrogate of one tube"),
        ("channels", None, None, "{channel: (*ports, property, *index, units)}"),
        ("design_variables", {}, dict, "{name: units} or {name: (input, units)}"),
        ("tubes", 1, float, "The number of parallel tubes, which share the flows"),
        ("pass_through", (), None, "Components, phases or properties that leave as they came"),
        ("specified", (), None, "Properties of the outlets that you fix"),
        (
            "sample_time",
            None,
            None,
            "The time between steps, with units. It makes the unit dynamic",
        ),
        ("block_options", {}, dict, "Options of SurrogateBlock.build_model"),
        ("has_heat_duty", True, Bool, "Whether to add heat_duty and the energy balance"),
        ("has_phase_equilibrium", None, _flags, "At the outlets. By default, as the package has"),
    ):
        config.declare(name, ConfigValue(default, domain, description))
    return config


@declare_process_block_class("TransformerUnit")
class TransformerUnitData(ReportingUnit):
    """A unit whose inlets are a surrogate's step 0, and whose outlets are its last step.

    Every part is built by a rule over time, so it extends to points that a discretisation adds.
    """

    CONFIG = _configuration()
    default_initializer = TransformerUnitInitializer
    default_scaler = TransformerUnitScaler

    def build(self) -> None:
        """Build the unit. After an error it is no part of the flowsheet."""
        try:
            ProcessBlockData.build(self)  # reads the options, before "dynamic" is inherited
            self._check_configuration()
            choose_dynamics(self)
            super().build()
            self._forecast = ChainedForecast(self) if self.config.dynamic else None
            self._add_states()
            self._read_outlets()
            self.tubes = Var(initialize=self.config.tubes, bounds=(0, None), doc="Parallel tubes")
            self.tubes.fix()
            self._add_network()
            self._add_links()
            if self.config.has_heat_duty:
                self._add_energy_balance()
            self._add_design_variables()
            for port, states in self.states.items():
                ports.check_unused(self, port, "inlets" if port in self.inlet_names else "outlets")
                self.add_port(port, states)
        except Exception:
            if self.parent_block() is not None:
                self.parent_block().del_component(self.parent_component())
            raise

    def _check_configuration(self) -> None:
        config = self.config
        if not isinstance(config.surrogate, TransformerSurrogate):
            raise ConfigurationError(
                f"{self.name} needs surrogate=, a TransformerSurrogate, not {config.surrogate!r}."
            )
        if not 0 < config.tubes < math.inf:
            raise ConfigurationError(f"tubes must be a positive number, not {config.tubes}.")
        if not {"input_vars", "output_vars"}.isdisjoint(config.block_options):
            raise ConfigurationError(
                f"{self.name} makes its network's variables, so block_options takes no input_vars "
                "or output_vars. Link yours to the unit's inputs and outputs by constraints."
            )

    def _add_states(self) -> None:
        """Add a state block for each port, and read the channels against those."""
        inlets = ports.read_ports(self.config.inlets, "inlets")
        outlets = ports.read_ports(self.config.outlets, "outlets")
        if both := [name for name in inlets if name in outlets]:
            raise ConfigurationError(f"inlets and outlets both have {listing(both)}. Rename one.")
        if not inlets | outlets:
            raise ConfigurationError(f"{self.name} needs a port. Without, use a SurrogateBlock.")
        if isinstance(self.config.has_phase_equilibrium, dict):
            ports.check_names(self.config.has_phase_equilibrium, outlets, "has_phase_equilibrium")
        self.inlet_names, self.outlet_names = list(inlets), list(outlets)
        self.states: dict[str, StateBlock] = {}
        entries = read_entries(self)
        if self._forecast is not None:
            self._forecast.check_channels(entries)
        phased = [entry.ports for entry in entries.values() if "phase" in entry.name]
        for port, package in inlets.items():
            ports.add_inlet(self, port, package)
        for port, package in outlets.items():
            ports.add_outlet(self, port, package, any(port in k or not k for k in phased))
        self._feeds, self._products = read_links(self, entries)

    def _read_outlets(self) -> None:
        """Find what sets each outlet, and check that it is set exactly once."""
        taken = [link.target for link in self._products.values()]
        fed = dict.fromkeys(link.properties for link in self._feeds.values())
        leaving = [[k for k in parts if k.port in self.outlet_names] for parts in fed]
        self._specified = [parts[0] for parts in leaving if parts and parts[0] not in taken]
        self._specified += read_specified(self, taken + self._specified)
        taken += self._specified
        self._passed = {str(balance.target): balance for balance in read_passed(self, taken)}
        taken += [balance.target for balance in self._passed.values()]
        self._shares: dict[str, list[str]] = {}  # the keys of each full set of fractions
        self._balanced: list[str] = []  # the outlets whose temperature the energy balance sets
        for port in self.outlet_names:
            targets = [target for target in taken if target.port == port]
            shares = [
                key
                for key, link in self._products.items()
                if link.target in targets and not link.basis
                if link.target.name in ("mole_frac_comp", "mass_frac_comp")
            ]
            # The package makes fractions sum to one. A full set is normalised, one left to it.
            if len(shares) >= len(first_state(self, port).component_list):
                self._shares |= dict.fromkeys(shares, shares)
                targets.remove(self._products[shares[-1]].target)
            if ports.lacks_temperature(self, port, targets):
                self._balanced.append(port)

    def _add_network(self) -> None:
        """Add ``network[t]``, and the views ``inputs``, ``outputs`` and ``profile``."""
        if self._forecast is not None:
            self._forecast.build({k for _, labels in read_design(self).values() for k in labels})
            return
        self.network = SurrogateBlock(self.flowsheet().time, rule=_build_network)

    def _add_links(self) -> None:
        time = self.flowsheet().time
        implied = {shares[-1] for shares in self._shares.values()}

        @self.Constraint(time, list(self._feeds), doc="The network's inputs are one tube's feed")
        def inlet_link(unit: TransformerUnitData, t: float, label: str) -> EqualityExpression:
            return unit._feeds[label].row(unit, t, unit._fed(label, t))

        @self.Constraint(time, [key for key in self._products if key not in implied])
        def outlet_link(unit: TransformerUnitData, t: float, key: str) -> EqualityExpression:
            link = unit._products[key]
            if key not in unit._shares:
                return link.row(unit, t, unit._predicted(key, t))
            parts = {k: unit._products[k].factor * unit._predicted(k, t) for k in unit._shares[key]}
            return link.target.at(unit, t) * sum(parts.values()) == parts[key]

        @self.Constraint(time, list(self._passed))
        def passed_through(unit: TransformerUnitData, t: float, key: str) -> EqualityExpression:
            return unit._passed[key].row(unit, t)

    def _fed(self, label: str, t: float) -> VarData:
        """``inputs[t, label]``, without the slow way through a ``Reference``."""
        return self.inputs[t, label] if self._forecast else self.network[t].inputs[label]

    def _network_at(self, t: float) -> BlockData:
        return self._forecast.window_at(t) if self._forecast else self.network[t]

    def _predicted(self, key: str, t: float) -> VarData:
        """The network's variable that sets an outlet's property by ``_products[key]``."""
        label = self._products[key].label
        return self.outputs[t, label] if self._forecast else self.network[t].outputs[label]

    def _add_energy_balance(self) -> None:
        time, package = self.flowsheet().time, first_state(self, next(iter(self.states))).params
        power = package.get_metadata().get_derived_units("power")
        self.heat_duty = Var(time, initialize=0.0, units=power, doc="Heat added to all the tubes")
        for port in self.states:
            try:
                self._enthalpy_flow(port, time.first())
            except (AttributeError, NotImplementedError, PropertyPackageError) as error:
                raise ConfigurationError(
                    f"The package of {self.name}.{port} gives no enthalpy flow: {error} Give it "
                    "one, or pass has_heat_duty=False and set the outlets' temperatures."
                ) from error

        @self.Constraint(time)
        def energy_balance(unit: TransformerUnitData, t: float) -> EqualityExpression:
            entering, leaving = (
                sum(unit._enthalpy_flow(port, t) for port in side)
                for side in (unit.inlet_names, unit.outlet_names)
            )
            return unit.heat_duty[t] == leaving - entering

        @self.Constraint(time, self._balanced[1:], doc="Outlets that share one energy balance")
        def equal_temperature(unit: TransformerUnitData, t: float, port: str) -> EqualityExpression:
            first = Property(unit._balanced[0], "temperature")
            return Balance(Property(port, "temperature"), (first,)).row(unit, t)

    def _enthalpy_flow(self, port: str, t: float) -> NumericValue:
        state = self.states[port][t]
        flow = sum(state.get_enthalpy_flow_terms(phase) for phase in state.phase_list)
        return pyunits.convert(flow, self.heat_duty.get_units())

    def _add_design_variables(self) -> None:
        time, design = self.flowsheet().time, read_design(self)
        self.design_names = list(design)
        # By input label: the variable's name, and its value for an input of 1.
        self._designed: dict[str, tuple[str, float]] = {}
        for name, (units, labels) in design.items():
            ports.check_unused(self, name, "design_variables")
            start = self.inputs[time.first(), labels[0]].value if labels else 1.0
            var = Var(initialize=start * value(units), units=pyunits.get_units(units))
            self.add_component(name, var)
            self._designed |= dict.fromkeys(labels, (name, value(units)))

        @self.Constraint(time, list(self._designed), doc="All time points share one design")
        def design_link(unit: TransformerUnitData, t: float, label: str) -> EqualityExpression:
            name, size = unit._designed[label]
            var = unit.component(name)
            return var == size * unit.inputs[t, label] * pyunits.get_units(var)

    def fix_initialization_states(self) -> None:
        """Fix every inlet's state."""
        for port in self.inlet_names:
            for state in self.states[port].values():
                for var in defining_variables(state):
                    var.fix()

    def initialize(
        self,
        state_args: dict[str, Any] | None = None,
        outlvl: int = idaeslog.NOTSET,
        solver: str | None = None,
        optarg: dict[str, object] | None = None,
    ) -> None:
        """IDAES's older interface to the default Initializer.

        ``state_args`` guess the inlets: one dict for them all, or a dict of those by inlet.
        """
        given = state_args or {}
        if by_port := not set(given).isdisjoint(self.inlet_names):
            ports.check_names(given, self.inlet_names, "state_args")
        for port in self.inlet_names:
            for state in self.states[port].values():
                for name, guess in (given.get(port, {}) if by_port else given).items():
                    for index, var in state.define_state_vars()[name].items():
                        if not var.fixed:
                            var.set_value(guess if index is None else guess[index])
        chosen = {"solver": solver, "solver_options": optarg}
        settings = {key: setting for key, setting in chosen.items() if setting}
        self.default_initializer(output_level=outlvl, **settings).initialize(self)

    def calculate_scaling_factors(self) -> None:
        """IDAES's older interface to scaling. Factors that are already set stay."""
        super().calculate_scaling_factors()
        for component, factor in scaling_factors(self):
            if component.ctype is Constraint:
                scaling.constraint_scaling_transform(component, factor, overwrite=False)
            else:
                scaling.set_scaling_factor(component, factor, overwrite=False)

    def reported_ports(self) -> dict[str, Port]:
        titles = {"inlet": "Inlet", "outlet": "Outlet"}
        return {titles.get(port, port): self.component(port) for port in self.states}

    def reported_variables(self, time_point: float) -> dict[str, VarData]:
        shown = {"Tubes": self.tubes} | {name: self.component(name) for name in self.design_names}
        if self.config.has_heat_duty:
            shown["Heat Duty"] = self.heat_duty[time_point]
        if self._forecast is not None:
            return shown | self._forecast.reported_variables(time_point)
        block, linked = self.network[time_point], {*self._feeds, *self._designed}
        shown |= {label: var for label, var in block.inputs.items() if label not in linked}
        labels = self.config.surrogate.output_labels()
        plain = [label for label in point_labels(labels) if split_label(label)[1] is None]
        outlet, ends = [link.label for link in self._products.values()], companions(labels)
        plain += [end for label in plain + outlet for end in ends.get(label, ())]
        return shown | {label: block.outputs[label] for label in plain}

    def report(
        self,
        time_point: float = 0,
        dof: bool = False,
        ostream: TextIO | None = None,
        prefix: str = "",
    ) -> None:
        """IDAES's report, followed by whatever in the feed is outside the surrogate's domain."""
        super().report(time_point, dof, ostream, prefix)
        if fault := extrapolation(self._network_at(time_point)):
            print(prefix + fault, file=ostream or sys.stdout)


def _build_network(block: BlockData, t: float) -> None:
    unit, blocks = block.parent_block(), block.parent_component()
    config = unit.config
    block.build_model(config.surrogate, **config.block_options)
    if block.component("equations") is None:  # those are valid within the bounds alone
        block.box = InputBox(concrete=True)
        block.box.hold()
    forecast, profile = {split_label(label)[0] for label in block.outputs}, {}
    for label, var in (*block.inputs.items(), *block.outputs.items()):
        name, step = split_label(label)
        if name in forecast and step is not None and step >= 0:
            profile[name, step] = var
    if profile:
        block.profile = Reference(dict(sorted(profile.items())), ctype=Var)
    if len(blocks) == 1:
        # Only while there is one block does Pyomo see that these are indexed by time and a set.
        # Else its flatten_dae_components, and so IDAES's tools for dynamics, take them for scalars.
        unit.inputs = Reference(blocks[:].inputs[:])
        unit.outputs = Reference(blocks[:].outputs[:])
        unit.profile = Reference(blocks[:].profile[...] if profile else {}, ctype=Var)
