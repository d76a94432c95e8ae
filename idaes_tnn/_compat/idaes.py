"""What the project assumes of IDAES beyond its public interface."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import pandas as pd
from idaes.core import StateBlockData, UnitModelBlockData
from idaes.core.initialization import InitializationStatus, InitializerBase
from idaes.core.scaling import CustomScalerBase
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


class _ScalingMembers(CustomScalerBase):
    def set_component_scaling_factor(self, component: Any, *args: Any, **kwargs: Any) -> None:
        for member in component.values() if component.is_indexed() else [component]:
            super().set_component_scaling_factor(member, *args, **kwargs)


@contextmanager
def mended_modular_scaler(state: StateBlockData) -> Iterator[None]:
    """Within this, IDAES's scaler of a modular state gets past two ``TypeError``s of its own.

    It indexes each component's ``phase_equilibrium_form``, which is ``None`` by default for one
    with one phase. And for ``FcPh`` with one phase, it gives a factor to a whole indexed row.
    """
    with ExitStack() as undo:

        def swap(config: Any, name: str, stand_in: object) -> None:
            undo.callback(setattr, config, name, config[name])
            config[name] = stand_in

        if "state_definition" in (config := state.params.config):
            for name in state.component_list:
                if (own := state.params.get_component(name).config).phase_equilibrium_form is None:
                    swap(own, "phase_equilibrium_form", {})
            if getattr(base := config.state_definition, "__name__", None) == "FcPh":
                scaler = type("FcPhScaler", (base.default_scaler, _ScalingMembers), {})
                swap(config, "state_definition", type("FcPh", (base,), {"default_scaler": scaler}))
        yield
