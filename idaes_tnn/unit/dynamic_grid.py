"""A forecasting surrogate's samples on a flowsheet's time grid."""

from __future__ import annotations

import math
from dataclasses import dataclass
from itertools import pairwise

from idaes.core import FlowsheetBlockData
from idaes.core.util.exceptions import ConfigurationError
from pyomo.core import Set, value
from pyomo.core.base.units_container import UnitsError
from pyomo.core.base.units_container import units as pyunits

from idaes_tnn._compat.pyomo import Derivatives, PythonEvaluated

MAX_SAMPLES = 100_000
_ROUNDING = 1.1e-6  # Pyomo rounds the points that it adds to six decimals.


@dataclass(frozen=True)
class SampleGrid:
    """Sample ``k`` is at ``start + k * step``, from 0 to ``samples``, in the flowsheet's units."""

    unit: str
    start: float
    step: float
    samples: int
    units: str

    @classmethod
    def of(cls, unit: str, flowsheet: FlowsheetBlockData, sample_time: object) -> SampleGrid:
        """Raises ``ConfigurationError`` if no discretisation could make the time match."""
        time, units = flowsheet.time, flowsheet.time_units
        try:
            step = float(value(pyunits.convert(sample_time, units)))
        except (UnitsError, TypeError, ValueError, AttributeError):
            step = math.nan
        if not 0 < step < math.inf:
            raise ConfigurationError(
                f"The sample_time of {unit} must be a positive time with Pyomo units, such as "
                f"6 * units.s, not {sample_time}."
            )
        length = time.last() - time.first()
        if length / step > MAX_SAMPLES:
            raise ConfigurationError(
                f"{time.name} is {length / step:.3g} samples of {unit} long, and the limit is "
                f"{MAX_SAMPLES:,}. Check the units of sample_time, or shorten the time."
            )
        grid = cls(unit, time.first(), step, max(1, round(length / step)), str(units))
        if grid.sample(time.last()) != grid.samples:
            raise ConfigurationError(
                f"{time.name} is {length:g} {units} long, which is no whole number of the sample "
                f"time of {unit}, {step:g} {units}. End it at {grid.start + grid.samples * step:g}."
            )
        if any(grid.sample(t) is None for t in time):
            raise grid.mismatch(time)
        return grid

    def sample(self, t: float) -> int | None:
        """The sample that is taken at ``t``, if one is."""
        k = round((t - self.start) / self.step)
        tolerance = min(_ROUNDING, 1e-2 * self.step) + 1e-6 * self.step
        return k if abs(self.start + k * self.step - t) <= tolerance else None

    def matches(self, time: Set) -> bool:
        return [self.sample(t) for t in time] == list(range(self.samples + 1))

    def mismatch(self, time: Set) -> ConfigurationError:
        steps = [later - earlier for earlier, later in pairwise(time)]
        found = " to ".join(dict.fromkeys(f"{x:.6g}" for x in (min(steps), max(steps))))
        return ConfigurationError(
            f"The time grid does not match the sample time of {self.unit}, {self.step:g} "
            f"{self.units}: {time.name} has steps of {found} {self.units}. The surrogate gives "
            "values at its samples alone, and needs each of them. Give the flowsheet a time_set of "
            f"its two ends, and apply dae.finite_difference with nfe={self.samples}; collocation "
            "adds points between samples."
        )


class GridRefusal(PythonEvaluated):
    """Raises when a solver reads it. Pyomo tells no one of a discretisation that adds no point."""

    def __init__(self, grid: SampleGrid) -> None:
        super().__init__()
        self.grid = grid

    def derivatives(self, arguments: list[float], order: int) -> Derivatives:
        raise self.grid.mismatch(self.parent_block().flowsheet().time)

    def link(self) -> tuple[str | None, str]:
        return None, "tnn_time_grid"
