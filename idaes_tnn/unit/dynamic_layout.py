"""Whether a unit is dynamic, and how its surrogate's labels lie in time."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import count

from idaes.core import UnitModelBlockData
from idaes.core.util.exceptions import ConfigurationError

from idaes_tnn.common.choices import listing
from idaes_tnn.common.labels import split_label
from idaes_tnn.surrogate import TransformerSurrogate


def choose_dynamics(unit: UnitModelBlockData) -> None:
    """Settle ``dynamic`` and ``has_heat_duty``. A unit is dynamic if it has a sample time."""
    config = unit.config
    if config.sample_time is None:
        if config.dynamic is True or config.has_holdup is True:
            raise ConfigurationError(
                f"{unit.name} needs sample_time=, the time between its surrogate's steps, such as "
                "6 * units.s. To be steady at each time point, leave out dynamic and has_holdup."
            )
    elif config.dynamic is False:
        raise ConfigurationError(f"{unit.name} has a sample_time, but dynamic=False. Drop one.")
    elif config.has_heat_duty and "has_heat_duty" in (k.name() for k in config.user_values()):
        raise ConfigurationError(
            f"{unit.name} stores energy that its surrogate does not state, so no balance gives a "
            "heat duty. Leave out has_heat_duty, and make the duty a control or a forecast channel."
        )
    else:
        config.has_heat_duty = False
    config.dynamic = config.sample_time is not None


@dataclass(frozen=True)
class WindowLayout:
    """A forecasting surrogate's channels.

    ``forecasts`` are outputs at each step from 1 to ``horizon``, ``controls`` the other inputs with
    steps, and ``static`` those without. ``history`` is what precedes a run, as (channel, step).
    """

    forecasts: tuple[str, ...]
    controls: tuple[str, ...]
    static: tuple[str, ...]
    horizon: int
    history: tuple[tuple[str, int], ...]

    @classmethod
    def of(cls, surrogate: TransformerSurrogate) -> WindowLayout:
        """Raises ``ConfigurationError`` if its windows cannot follow one another."""
        inputs, outputs = _steps(surrogate.input_labels()), _steps(surrogate.output_labels())
        if not outputs:
            raise ConfigurationError(
                "A dynamic unit needs a surrogate that forecasts, with outputs such as 'T[1]' and "
                f"'T[2]'. This one has {listing(surrogate.output_labels())}."
            )
        gaps = {name: next(k for k in count(1) if k not in own) for name, own in outputs.items()}
        if missing := [f"{name}[1]" for name, gap in gaps.items() if gap == 1]:
            raise ConfigurationError(
                f"A dynamic unit needs each channel's forecast from step 1, and the surrogate has "
                f"no output {listing(missing)}. Import it with those."
            )
        controls = tuple(name for name in inputs if name not in outputs)
        static = tuple(k for k in surrogate.input_labels() if split_label(k)[1] is None)
        if both := [name for name in static if name in inputs or name in outputs]:
            raise ConfigurationError(f"The surrogate has {listing(both)} with and without a step.")
        if ahead := [name for name in outputs if max(inputs.get(name, [0])) > 0]:
            raise ConfigurationError(
                f"The surrogate both forecasts {listing(ahead)} and reads it after step 0."
            )
        history = tuple(
            (name, step)
            for name in (*outputs, *controls)
            for step in range(min(0, *inputs.get(name, [0])), name in outputs)
        )
        return cls(tuple(outputs), controls, static, min(gaps.values()) - 1, history)


def port_labels(unit: UnitModelBlockData) -> tuple[list[str], list[str]]:
    """The keys of ``unit.inputs`` and ``unit.outputs`` at one time: channels, if it is dynamic."""
    surrogate = unit.config.surrogate
    if not unit.config.dynamic:
        return surrogate.input_labels(), surrogate.output_labels()
    layout = WindowLayout.of(surrogate)
    return [*layout.controls, *layout.static], list(layout.forecasts)


def _steps(labels: list[str]) -> dict[str, list[int]]:
    found: dict[str, list[int]] = {}
    for name, step in map(split_label, labels):
        if step is not None:
            found.setdefault(name, []).append(step)
    return found
