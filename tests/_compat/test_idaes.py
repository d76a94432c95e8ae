"""Each private name of IDAES that the project uses still does what it is used for."""

import io

import pyomo.environ as pyo
from idaes.core import FlowsheetBlock, declare_process_block_class, useDefault
from idaes.core.initialization import InitializationStatus, InitializerBase
from idaes.core.surrogate.base.surrogate_base import SurrogateBase
from idaes.core.util.testing import PhysicalParameterTestBlock
from pyomo.common.config import ConfigValue

from idaes_tnn._compat.idaes import (
    ReportingUnit,
    resolve_property_package,
    set_input_bounds,
    set_status,
)


@declare_process_block_class("Gauge")
class GaugeData(ReportingUnit):
    CONFIG = ReportingUnit.CONFIG()
    CONFIG.declare("property_package", ConfigValue(useDefault))
    CONFIG.declare("property_package_args", ConfigValue({}))

    def reported_variables(self, time_point):
        return {"Level": self.level}

    def reported_ports(self):
        return {"drain": self.drain}


def flowsheet():
    m = pyo.ConcreteModel()
    m.fs = FlowsheetBlock(dynamic=False)
    m.fs.gauge = globals()["Gauge"]()
    return m


def test_a_units_report_lists_its_variables_and_ports():
    (m := flowsheet()).fs.gauge.level = pyo.Var(initialize=4.25)
    m.fs.package = PhysicalParameterTestBlock()
    m.fs.gauge.state = m.fs.package.build_state_block(m.fs.time)
    m.fs.gauge.add_port("drain", m.fs.gauge.state)
    m.fs.gauge.report(ostream=(stream := io.StringIO()))
    assert "Level : 4.25" in stream.getvalue()
    assert "drain" in stream.getvalue()


def test_a_unit_takes_the_flowsheets_default_package():
    (m := flowsheet()).fs.package = PhysicalParameterTestBlock()
    m.fs.config.default_property_package = m.fs.package
    resolve_property_package(m.fs.gauge)
    assert m.fs.gauge.config.property_package is m.fs.package


def test_an_initializer_records_a_status():
    set_status(initializer := InitializerBase(), m := pyo.ConcreteModel(), InitializationStatus.Ok)
    assert initializer.summary[m]["status"] is InitializationStatus.Ok


def test_a_surrogates_bounds_can_be_set_later():
    set_input_bounds(surrogate := SurrogateBase(["x"], ["y"]), {"x": (0.0, 1.0)})
    assert surrogate.input_bounds() == {"x": (0.0, 1.0)}
