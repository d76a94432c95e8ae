"""``TransformerUnit``: state blocks and ports around a surrogate block."""

from __future__ import annotations

import math
import sys
from collections.abc import Callable
from typing import Any, TextIO

import idaes.logger as idaeslog
from idaes.core import StateBlockData, UnitModelBlockData, declare_process_block_class, useDefault
from idaes.core.surrogate.surrogate_block import SurrogateBlock
from idaes.core.util import scaling
from idaes.core.util.config import is_physical_parameter_block
from idaes.core.util.exceptions import ConfigurationError
from pyomo.common.collections import ComponentSet
from pyomo.common.config import Bool, ConfigDict, ConfigValue
from pyomo.core import Constraint, Reference, Var
from pyomo.core.base.block import BlockData
from pyomo.core.base.units_container import units as pyunits
from pyomo.core.base.var import VarData
from pyomo.core.expr import EqualityExpression, identify_variables
from pyomo.dae import ContinuousSet

from idaes_tnn._compat.idaes import ReportingUnit, resolve_property_package
from idaes_tnn.common.choices import listing
from idaes_tnn.common.labels import interval_ends, point_labels, split_label
from idaes_tnn.surrogate import TransformerSurrogate
from idaes_tnn.unit.box import InputBox, extrapolation
from idaes_tnn.unit.channels import Channel, Property, read_channels, read_passed
from idaes_tnn.unit.initializer import TransformerUnitInitializer
from idaes_tnn.unit.scaler import TransformerUnitScaler, scaling_factors

TransformerUnit: Callable[..., BlockData]  # declare_process_block_class defines it
"""A steady IDAES unit whose inlet is a surrogate's step 0. docs/unit.md lists its options."""


def _configuration() -> ConfigDict:
    config = UnitModelBlockData.CONFIG()
    for name, default, domain, description in (
        ("property_package", useDefault, is_physical_parameter_block, "Of the inlet and outlet"),
        ("property_package_args", {}, dict, "Arguments for the state blocks"),
        ("surrogate", None, None, "A TransformerSurrogate of one tube"),
        ("channels", None, None, "{channel: (property, units) or (property, index, units)}"),
        ("tubes", 1, float, "The number of parallel tubes, which share the flows"),
        ("pass_through", (), None, "Components, phases or properties that leave as they came"),
        ("block_options", {}, dict, "Options of SurrogateBlock.build_model"),
        ("has_heat_duty", True, Bool, "Whether to add heat_duty and the energy balance"),
        ("has_phase_equilibrium", None, Bool, "At the outlet. By default, if the package has it"),
    ):
        config.declare(name, ConfigValue(default, domain, description))
    return config


@declare_process_block_class("TransformerUnit")
class TransformerUnitData(ReportingUnit):
    """A steady unit whose inlet is a surrogate's step 0, and whose outlet is its last step."""

    CONFIG = _configuration()
    default_initializer = TransformerUnitInitializer
    default_scaler = TransformerUnitScaler

    def build(self) -> None:
        """Build the unit. After an error it is no part of the flowsheet."""
        try:
            super().build()
            self._check_configuration()
            self._add_states()
            self._add_network()
            self._add_links()
            if self.config.has_heat_duty:
                self._add_heat_duty()
            self.add_port("inlet", self.properties_in)
            self.add_port("outlet", self.properties_out)
        except Exception:
            if self.parent_block() is not None:
                self.parent_block().del_component(self.parent_component())
            raise

    def _check_configuration(self) -> None:
        config = self.config
        if isinstance(self.flowsheet().time, ContinuousSet) or config.has_holdup:
            raise ConfigurationError(
                f"{self.name} has no holdup, and needs a steady flowsheet. For a network that "
                "forecasts in time, use a SurrogateBlock."
            )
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
        resolve_property_package(self)

    def _add_states(self) -> None:
        config, time = self.config, self.flowsheet().time
        package, given = config.property_package, config.property_package_args
        self.properties_in = package.build_state_block(
            time, **{**given, "defined_state": True, "has_phase_equilibrium": False}
        )
        inlet = self.properties_in[time.first()]
        self._channels = read_channels(config.channels, config.surrogate, inlet)
        self._passed = read_passed(config.pass_through, self._channels, inlet)
        flash = config.has_phase_equilibrium
        if flash is None:
            by_phase = any("phase" in channel.property.name for channel in self._channels.values())
            flash = not by_phase and bool(getattr(package, "phase_equilibrium_list", None))
        # Modular packages put the phases of any state that is not "defined" in equilibrium.
        apart = not flash and any(name.endswith("phase_comp") for name in inlet.define_state_vars())
        self.properties_out = package.build_state_block(
            time, **{**given, "defined_state": apart, "has_phase_equilibrium": flash}
        )

    def _add_network(self) -> None:
        self.tubes = Var(initialize=self.config.tubes, bounds=(0, None), doc="Parallel tubes")
        self.tubes.fix()
        self.network = SurrogateBlock(self.flowsheet().time)
        inputs: dict[tuple[float, str], VarData] = {}
        outputs: dict[tuple[float, str], VarData] = {}
        profile = {}
        forecast = {split_label(label)[0] for label in self.config.surrogate.output_labels()}
        for t, block in self.network.items():
            block.build_model(self.config.surrogate, **self.config.block_options)
            if block.component("equations") is None:  # those are valid within the bounds alone
                block.box = InputBox(concrete=True)
                block.box.hold()
            inputs |= {(t, label): var for label, var in block.inputs.items()}
            outputs |= {(t, label): var for label, var in block.outputs.items()}
        for (t, label), var in (inputs | outputs).items():
            name, step = split_label(label)
            if name in forecast and step is not None and step >= 0:
                profile[t, name, step] = var
        self.inputs, self.outputs = Reference(inputs), Reference(outputs)
        self.profile = Reference(dict(sorted(profile.items())), ctype=Var)

    def _add_links(self) -> None:
        time, channels = self.flowsheet().time, self._channels
        fed = {label: channel for channel in channels.values() for label in channel.inputs}
        setting = {name: channel for name, channel in channels.items() if channel.output}
        passed = {str(target): target for target in self._passed}
        # The package makes fractions sum to one. A full set is normalised, and one is left to it.
        shares = [
            name
            for name, channel in setting.items()
            if channel.property.name in ("mole_frac_comp", "mass_frac_comp")
        ]
        if len(shares) < len(self.config.property_package.component_list):
            shares = []

        @self.Constraint(time, list(fed), doc="The network's inputs are the inlet of one tube")
        def inlet_link(unit: TransformerUnitData, t: float, label: str) -> EqualityExpression:
            return unit._link(fed[label], unit.properties_in[t], unit.inputs[t, label])

        @self.Constraint(time, [name for name in setting if name not in shares[-1:]])
        def outlet_link(unit: TransformerUnitData, t: float, name: str) -> EqualityExpression:
            channel, state = setting[name], unit.properties_out[t]
            if name not in shares:
                return unit._link(channel, state, unit.outputs[t, channel.output])
            parts = {k: setting[k].factor * unit.outputs[t, setting[k].output] for k in shares}
            return channel.property.of(state) * sum(parts.values()) == parts[name]

        @self.Constraint(time, list(passed))
        def passed_through(unit: TransformerUnitData, t: float, name: str) -> EqualityExpression:
            return passed[name].of(unit.properties_out[t]) == passed[name].of(unit.properties_in[t])

        self._check_outlet([channel.property for channel in setting.values()] + self._passed)

    def _link(self, channel: Channel, state: StateBlockData, var: VarData) -> EqualityExpression:
        """The row is in the network's units, and has no division by a variable."""
        quantity = channel.property.of(state)
        ours = var + channel.offset / channel.factor
        ours = self.tubes * ours if channel.property.extensive else ours
        return (1 / channel.factor) * quantity == ours * pyunits.get_units(quantity)

    def _check_outlet(self, targets: list[Property]) -> None:
        """Raise ``ConfigurationError`` unless the outlet has as many equations as unknowns."""
        t = self.flowsheet().time.first()
        state = self.properties_out[t]
        rows = [row for row in state.component_data_objects(Constraint, True) if row.equality]
        links = (self.outlet_link, self.passed_through)
        rows += [row for link in links for key, row in link.items() if key[0] == t]
        used = ComponentSet(var for row in rows for var in identify_variables(row.expr))
        used.update(var for part in state.define_state_vars().values() for var in part.values())
        own = ComponentSet(state.component_data_objects(Var))
        spare = sum(var in used and not var.fixed for var in own) - len(rows)
        if spare < 0:
            raise ConfigurationError(
                f"The outlet of {self.name} has {-spare} equations too many, from "
                f"{listing(map(str, targets))}. Map to None a channel that the others imply."
            )
        if spare > 0:
            named = {part for target in targets for part in (target.name, *target.index)}
            wanted = [*state.component_list, "temperature", "pressure"]
            unset = listing(name for name in wanted if name not in named)
            raise ConfigurationError(
                f"Nothing sets {unset or 'the total flow, or the split between phases,'} at the "
                f"outlet of {self.name}, which lacks {spare} equations. Map a channel to each, or "
                "name in pass_through the components, phases or properties that do not change."
            )

    def _add_heat_duty(self) -> None:
        time = self.flowsheet().time
        power = self.config.property_package.get_metadata().get_derived_units("power")
        self.heat_duty = Var(time, initialize=0.0, units=power, doc="Heat added to all the tubes")

        @self.Constraint(time)
        def energy_balance(unit: TransformerUnitData, t: float) -> EqualityExpression:
            entering, leaving = (
                sum(state.get_enthalpy_flow_terms(phase) for phase in state.phase_list)
                for state in (unit.properties_in[t], unit.properties_out[t])
            )
            return unit.heat_duty[t] == pyunits.convert(leaving - entering, power)

    def initialize(
        self,
        state_args: dict[str, Any] | None = None,
        outlvl: int = idaeslog.NOTSET,
        solver: str | None = None,
        optarg: dict[str, object] | None = None,
    ) -> None:
        """IDAES's older interface to the default Initializer. ``state_args`` guess the inlet."""
        for state in self.properties_in.values():
            for name, guess in (state_args or {}).items():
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

    def reported_variables(self, time_point: float) -> dict[str, VarData]:
        shown = {"Tubes": self.tubes}
        if self.config.has_heat_duty:
            shown["Heat Duty"] = self.heat_duty[time_point]
        fed = {label for channel in self._channels.values() for label in channel.inputs}
        block = self.network[time_point]
        shown |= {label: var for label, var in block.inputs.items() if label not in fed}
        labels = self.config.surrogate.output_labels()
        plain, ends = (
            [k for k in point_labels(labels) if split_label(k)[1] is None],
            interval_ends(labels),
        )
        outlet = [channel.output for channel in self._channels.values() if channel.output]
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
        if fault := extrapolation(self.network[time_point]):
            print(prefix + fault, file=ostream or sys.stdout)
