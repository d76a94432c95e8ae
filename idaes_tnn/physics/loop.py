"""A methanol synthesis loop with recycle, from stock IDAES units around any reactor."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from logging import WARNING

import pyomo.environ as pyo
from idaes.core import FlowsheetBlock
from idaes.core.scaling import set_scaling_factor
from idaes.core.surrogate.surrogate_block import SurrogateBlockData
from idaes.core.util.initialization import propagate_state
from idaes.models.properties.modular_properties import GenericParameterBlock
from idaes.models.unit_models import Compressor, Feed, Flash, Heater, Mixer, Separator
from idaes.models.unit_models.mixer import MomentumMixingType
from pyomo.core.base.var import VarData
from pyomo.core.expr import identify_variables
from pyomo.core.expr.calculus.derivatives import Modes, differentiate
from pyomo.network import Arc
from pyomo.opt import SolverResults

from idaes_tnn.physics.methanol_properties import vapour, vapour_liquid
from idaes_tnn.physics.reactor import COMPONENTS
from idaes_tnn.physics.reactor_collocation import CollocatedReactor
from idaes_tnn.solvers.idaes_defaults import use_in_idaes

TUBES = 1000
FEED = dict(zip(COMPONENTS, (45.0, 18.0, 152.0, 3.0, 1e-3, 1e-3, 1.0)))  # mol/s
COLD = dict(zip(COMPONENTS, (20.0, 20.0, 400.0, 60.0, 4.0, 0.2, 20.0)))  # a guess of the recycle
SUCTION, CHILLED = 30e5, 313.15  # Pa and K, of the feed and the flash
# The reactor's inlet in K and bar, and the share of the flash gas that is purged.
RANGES = {"temperature": (470.0, 530.0), "pressure": (56.0, 80.0), "purge": (0.02, 0.08)}
START = {"temperature": 500.0, "pressure": 68.0, "purge": 0.05}
_ORDER = ("feed", "mixer", "compressor", "heater", "reactor", "cooler", "flash", "splitter")


def build_loop(reactor: Callable[..., pyo.Block] = CollocatedReactor) -> pyo.ConcreteModel:
    """The square loop, not initialised. ``reactor(property_package=, tubes=)`` makes that unit."""
    m = pyo.ConcreteModel()
    fs = m.fs = FlowsheetBlock(dynamic=False)
    fs.gas = GenericParameterBlock(**vapour())
    fs.wet = GenericParameterBlock(**vapour_liquid())
    fs.feed = Feed(property_package=fs.gas)
    fs.mixer = Mixer(
        property_package=fs.gas,
        inlet_list=["feed", "recycle"],
        momentum_mixing_type=MomentumMixingType.none,
    )
    fs.compressor = Compressor(property_package=fs.gas)
    fs.heater = Heater(property_package=fs.gas)
    fs.reactor = reactor(property_package=fs.gas, tubes=TUBES)
    fs.cooler = Heater(property_package=fs.wet)
    fs.flash = Flash(property_package=fs.wet)
    fs.splitter = Separator(property_package=fs.gas, outlet_list=["purge", "recycle"])

    fs.syngas = Arc(source=fs.feed.outlet, destination=fs.mixer.feed)
    fs.mixed = Arc(source=fs.mixer.outlet, destination=fs.compressor.inlet)
    fs.compressed = Arc(source=fs.compressor.outlet, destination=fs.heater.inlet)
    fs.heated = Arc(source=fs.heater.outlet, destination=fs.reactor.inlet)
    fs.reacted = Arc(source=fs.reactor.outlet, destination=fs.cooler.inlet)
    fs.cooled = Arc(source=fs.cooler.outlet, destination=fs.flash.inlet)
    fs.unreacted = Arc(source=fs.flash.vap_outlet, destination=fs.splitter.inlet)
    fs.recycle = Arc(source=fs.splitter.recycle, destination=fs.mixer.recycle)
    pyo.TransformationFactory("network.expand_arcs").apply_to(m)

    for name, flow in FEED.items():
        fs.feed.flow_mol_comp[0, name].fix(flow)
    for port in (fs.feed.outlet, fs.cooler.outlet):
        port.temperature.fix(CHILLED)
    for port in (fs.feed.outlet, fs.mixer.outlet, fs.flash.vap_outlet):
        port.pressure.fix(SUCTION)
    fs.compressor.efficiency_isentropic.fix(0.75)
    fs.flash.heat_duty.fix(0)
    fs.flash.split.eps_flow = 0  # IDAES would put a trace of each gas into the liquid
    _add_bounds(m)
    set_decisions(m, START)
    return m


def decisions(m: pyo.ConcreteModel) -> dict[str, tuple[VarData, float]]:
    """Each decision's variable, and its value for one unit of ``RANGES``."""
    return {
        "temperature": (m.fs.heater.outlet.temperature[0], 1.0),
        "pressure": (m.fs.compressor.outlet.pressure[0], 1e5),
        "purge": (m.fs.splitter.split_fraction[0, "purge"], 1.0),
    }


def set_decisions(m: pyo.ConcreteModel, values: Mapping[str, float]) -> None:
    """Fix the decisions, which makes the loop square."""
    for name, (var, unit) in decisions(m).items():
        var.fix(unit * values[name])


def _add_bounds(m: pyo.ConcreteModel) -> None:
    for name, (var, unit) in decisions(m).items():
        var.bounds = [unit * end for end in RANGES[name]]
    # The hot gas has no liquid, and an interior-point method stalls on a variable at its bound.
    m.fs.cooler.control_volume.properties_in[0].flow_mol_phase["Liq"].setlb(-10)


def initialise(m: pyo.ConcreteModel, recycle: Mapping[str, float] = COLD) -> None:
    """Go once round the loop from a guess of the recycle's flows, with IDAES's Initializers."""
    tear = m.fs.mixer.recycle
    tear.temperature[0].value, tear.pressure[0].value = CHILLED, SUCTION
    for name, flow in recycle.items():
        tear.flow_mol_comp[0, name].value = flow
    with use_in_idaes():
        for name, arc in zip(_ORDER, m.fs.component_objects(Arc, descend_into=False)):
            unit = m.fs.component(name)
            unit.default_initializer(output_level=WARNING).initialize(unit, output_level=WARNING)
            if arc is not m.fs.recycle:
                propagate_state(arc)
    scale(m)


def scale(m: pyo.ConcreteModel) -> None:
    """Scale large variables by their present values, and each equation by its largest term."""
    for var in m.component_data_objects(pyo.Var):
        if abs(var.value or 0) > 1:
            set_scaling_factor(var, 1 / abs(var.value), overwrite=True)
    for row in m.component_data_objects(pyo.Constraint, active=True):
        if row.equality and not isinstance(row.parent_block(), SurrogateBlockData):
            free = list(identify_variables(row.body, include_fixed=False))
            slopes = differentiate(row.body, wrt_list=free, mode=Modes.reverse_numeric)
            size = max((abs(s) * max(1, abs(v.value)) for s, v in zip(slopes, free)), default=1)
            set_scaling_factor(row, 1 / size, overwrite=True)


def solve(m: pyo.ConcreteModel, tee: bool = False) -> SolverResults:
    """Solve locally. Raises ``RuntimeError`` unless that converges."""
    results = pyo.SolverFactory("tnn_local").solve(m, tee=tee)
    pyo.assert_optimal_termination(results)
    return results
