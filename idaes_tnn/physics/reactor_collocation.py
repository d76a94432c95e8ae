"""The first-principles tube as an IDAES unit, by Radau collocation."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
import pyomo.environ as pyo
from idaes.core import StateBlock, UnitModelBlockData, declare_process_block_class
from idaes.core.initialization import BlockTriangularizationInitializer
from idaes.core.util.initialization import fix_state_vars
from pyomo.common.config import ConfigValue
from pyomo.core.expr import EqualityExpression, NumericValue
from pyomo.dae import ContinuousSet, DerivativeVar
from scipy.interpolate import CubicSpline

from idaes_tnn.physics.reactor import CHANNELS, COMPONENTS, Tube

TUBE = Tube()
_LIMITS = {"T": (400.0, 650.0), "P": (1.0, 120.0)}


class _Initializer(BlockTriangularizationInitializer):
    """Starts the profile from an integration of the tube."""

    def initialization_routine(self, model: CollocatedReactorData) -> None:
        inlet = [pyo.value(term) for term in model.channels(model.properties_in)]
        points = np.linspace(0, TUBE.length, 201)
        profile = CubicSpline(points, [inlet, *TUBE.profile(inlet, 200)])
        for z in model.z:
            for channel, value, slope in zip(CHANNELS, profile(z), profile(z, 1)):
                model.state[z, channel].value, model.slope[z, channel].value = value, slope
        return super().initialization_routine(model)


CollocatedReactor: Callable[..., pyo.Block]  # Made by the decorator below.


@declare_process_block_class("CollocatedReactor")
class CollocatedReactorData(UnitModelBlockData):
    """Parallel tubes at steady state. ``heat_duty`` closes the energy balance, in W."""

    default_initializer = _Initializer
    CONFIG = UnitModelBlockData.CONFIG()
    CONFIG.declare("property_package", ConfigValue(description="Gas, in SI units"))
    CONFIG.declare("tubes", ConfigValue(1, int))

    def build(self) -> None:
        super().build()
        package, time = self.config.property_package, self.flowsheet().time
        self.properties_in = package.build_state_block(time, defined_state=True)
        self.properties_out = package.build_state_block(time, defined_state=False)
        self.add_port("inlet", self.properties_in)
        self.add_port("outlet", self.properties_out)

        # The hot spot is in the first metre, so the elements grow along the tube.
        self.z = ContinuousSet(initialize=(TUBE.length * np.linspace(0, 1, 33) ** 2.5).tolist())
        self.state = pyo.Var(self.z, CHANNELS, bounds=lambda _, z, c: _LIMITS.get(c, (0, None)))
        self.slope = DerivativeVar(self.state, wrt=self.z)
        pyo.TransformationFactory("dae.collocation").apply_to(
            self, wrt=self.z, nfe=len(self.z) - 1, ncp=3
        )
        slopes = {z: TUBE.slopes([self.state[z, c] for c in CHANNELS], pyo.exp) for z in self.z}
        ends = {0: self.properties_in, TUBE.length: self.properties_out}

        @self.Constraint(self.z, CHANNELS)
        def physics(b: CollocatedReactorData, z: float, channel: str) -> EqualityExpression:
            return b.slope[z, channel] == slopes[z][CHANNELS.index(channel)]

        @self.Constraint(list(ends), CHANNELS)
        def at_ports(b: CollocatedReactorData, z: float, channel: str) -> EqualityExpression:
            return b.state[z, channel] == b.channels(ends[z])[CHANNELS.index(channel)]

        @self.Expression(time)
        def heat_duty(b: CollocatedReactorData, t: float) -> NumericValue:
            inlet, outlet = (end[t].get_enthalpy_flow_terms("Vap") for end in ends.values())
            return outlet - inlet

    def channels(self, states: StateBlock) -> list[NumericValue]:
        """A stream as the state of one tube, in the order and units of ``CHANNELS``."""
        stream, per_tube = states[0], pyo.units.mol / pyo.units.s * self.config.tubes
        return [
            stream.temperature / pyo.units.K,
            stream.pressure / (1e5 * pyo.units.Pa),
            *(stream.flow_mol_comp[name] / per_tube for name in COMPONENTS),
        ]

    def fix_initialization_states(self) -> None:
        fix_state_vars(self.properties_in)
