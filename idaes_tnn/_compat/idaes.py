"""What the project assumes of IDAES beyond its public interface."""

from __future__ import annotations

import pandas as pd
from idaes.core import UnitModelBlockData
from idaes.core.initialization import InitializationStatus, InitializerBase
from idaes.core.surrogate.base.surrogate_base import SurrogateBase
from idaes.core.util.tables import create_stream_table_dataframe
from pyomo.core.base.block import BlockData
from pyomo.core.base.var import VarData
from pyomo.network import Port


class ReportingUnit(UnitModelBlockData):
    """A unit whose ``report`` lists ``reported_variables`` as its performance, and these ports."""

    def reported_ports(self) -> dict[str, Port]:
        raise NotImplementedError

    def reported_variables(self, time_point: float) -> dict[str, VarData]:
        raise NotImplementedError

    def _get_performance_contents(self, time_point: float = 0) -> dict[str, dict[str, VarData]]:
        return {"vars": self.reported_variables(time_point)}

    def _get_stream_table_contents(self, time_point: float = 0) -> pd.DataFrame:
        return create_stream_table_dataframe(self.reported_ports(), time_point=time_point)


def resolve_property_package(unit: UnitModelBlockData) -> None:
    """Put the flowsheet's default in ``unit.config.property_package``, if none was given."""
    unit._get_property_package()


def set_status(
    initializer: InitializerBase, model: BlockData, status: InitializationStatus
) -> None:
    """Record ``status`` in ``initializer.summary[model]``."""
    initializer._update_summary(model, "status", status)


def set_input_bounds(surrogate: SurrogateBase, bounds: dict[str, tuple[float, float]]) -> None:
    """Replace what ``surrogate.input_bounds()`` returns."""
    surrogate._input_bounds = bounds
