"""A report's figures, in words."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
import pandas as pd

from idaes_tnn.common.choices import listing
from idaes_tnn.validation.identity import counted

MARGIN = 1.05  # Errors within this ratio are alike.
SIMPLE = {"persistence": "repeating the last value", "linear": "a linear model"}
_NAMED, _FEW = 3, 30
_SHORTFALL = 0.04  # of an interval's coverage


def verdict(baselines: pd.DataFrame, rows: int) -> str:
    """How the surrogate stands beside the simple models. The first sentence is the judgement."""
    ratios = baselines[[f"vs_{name}" for name in SIMPLE]].dropna(how="all")
    few = f" That rests on only {counted(rows, 'row')}." * (rows < _FEW)
    if ratios.empty:
        return f"There is no simple model to compare the surrogate with.{few}"
    worst, known = ratios.max(axis=1), [k for k in SIMPLE if ratios[f"vs_{k}"].notna().any()]
    rivals = " and ".join(SIMPLE[name] for name in known)
    lost, won = worst > MARGIN, worst < 1 / MARGIN
    if lost.any():
        words = f"A simple model does better than the surrogate{_share(lost)}."
    elif won.all():
        words = f"The surrogate does better than {rivals}{_share(won)}."
    elif won.any():
        words = f"The surrogate does better than {rivals}{_share(won)}, and as well on the rest."
    else:
        words = "The surrogate does as well as a simple model, and no better."
    parts = []
    for name in known:
        low, high = (_times(x) for x in ratios[f"vs_{name}"].agg(["min", "max"]))
        parts.append(f"{low if low == high else f'{low} to {high}'} times that of {SIMPLE[name]}")
    return f"{words} The surrogate's RMS error is {', and '.join(parts)}.{few}"


def _share(which: pd.Series) -> str:
    if len(which) == 1:
        return ""
    return " on every channel" if which.all() else f" on {which.sum()} of {len(which)} channels"


def _times(ratio: float) -> str:
    if not 0.001 <= ratio < 1000:
        return "under 0.001" if ratio < 1 else "over 1,000"
    if ratio < 0.1:
        return f"{ratio:.2g}"
    return f"{ratio:.{2 if ratio < 1.5 else 1 if ratio < 10 else 0}f}"


def accuracy_flags(channels: pd.DataFrame, baselines: pd.DataFrame, rows: int) -> Iterator[str]:
    """For channels that overflow, or that a simple model or the mean predicts better."""
    named = ~np.isfinite(channels.rmse)
    if named.any():
        yield f"The surrogate overflows for {listing(channels.index[named], _NAMED)}."
    finite = baselines[~named]
    for name, words in SIMPLE.items():
        ratios = finite[f"vs_{name}"].sort_values(ascending=False)
        if len(lost := ratios[ratios > MARGIN]):
            named[lost.index], r2 = True, channels.r2[lost.index[0]]
            yield (
                f"{words.capitalize()} does better for {listing(lost.index, _NAMED)}. "
                f"{f'For {lost.index[0]!r}, the' if len(lost) > 1 else 'The'} surrogate has "
                f"{_times(lost.iloc[0])} times its RMS error"
                f"{f', although R2 is {_high(r2)}' if r2 >= 0.8 else ''}."
            )
    if rows >= _FEW and len(poor := channels.r2[~named & (channels.r2 < 0)].sort_values()):
        yield f"The mean does better for {listing(poor.index, _NAMED)}: R2 is below 0."


def _high(r2: float) -> str:
    return f"{r2:.2f}" if r2 < 0.995 else "above 0.99"


def free_run_flags(free_run: pd.DataFrame) -> Iterator[str]:
    """For channels that, fed back, do worse than both the starting value and the mean."""
    ratios = free_run.rmse / free_run[["persistence", "spread"]].max(axis=1)
    if len(lost := ratios[(ratios > MARGIN) & (free_run.spread > 0)].sort_values(ascending=False)):
        yield (
            f"Fed its own forecasts, the surrogate drifts away for {listing(lost.index, _NAMED)}: "
            "a constant does better. Do not use it beyond its horizon."
        )


def interval_flags(intervals: pd.DataFrame, level: float | None, rows: float) -> Iterator[str]:
    """For a coverage that is short by more than chance explains in so many independent rows."""
    if level is None:
        return
    least = level - max(_SHORTFALL, 3 * np.sqrt(level * (1 - level) / rows))
    if len(short := intervals.coverage[intervals.coverage < least].sort_values()):
        yield (
            f"The {100 * level:g}% intervals are too narrow for {listing(short.index, _NAMED)}: "
            f"they hold {'as little as ' * (len(short) > 1)}{short.iloc[0]:.0%} of the data."
        )


def hot_spot_notes(spots: pd.DataFrame) -> list[str]:
    if spots.empty:
        return ["These rows are too few, or too much alike, to tell."]
    clear = spots[spots.clear]
    ratios = (clear.rmse / clear.elsewhere).sort_values(ascending=False)
    notes = []
    for name, spot in clear.loc[ratios.index[: 2 * _NAMED]].iterrows():
        low, high = f"{spot.low:.5g}", f"{spot.high:.5g}"
        notes.append(
            f"The errors of {name!r} are largest where {spot.input!r} is "
            f"{low if low == high else f'from {low} to {high}'}: {_times(ratios[name])} times "
            f"those elsewhere. That is {spot.of_rows:.0%} of the rows, and {spot.of_worst:.0%} of "
            "the worst tenth."
        )
    return notes or ["The large errors do not gather in any part of one input's range."]


def band(rows: int) -> float:
    """The autocorrelation that independent errors stay within 95% of the time."""
    return 1.96 / rows**0.5


def autocorrelation_notes(table: pd.DataFrame, first: pd.Series, rows: int) -> list[str]:
    """``first`` has each channel's first step. Forecasts closer than that share their surprises."""
    found = {name: table[name][table.index >= first[name]].dropna() for name in table}
    nearest = pd.Series({name: own.iloc[0] for name, own in found.items() if len(own)}, dtype=float)
    if nearest.empty:
        return []
    notes, limit = [], max(band(rows), 0.2)
    if len(lasting := nearest[nearest > limit].sort_values(ascending=False)):
        notes.append(
            f"The errors of {listing(lasting.index, _NAMED)} persist from one sample to the next "
            f"(up to {lasting.iloc[0]:.2f}): the surrogate misses a slow effect or a disturbance, "
            "and the rows count as fewer."
        )
    if len(turning := nearest[nearest < -limit].sort_values()):
        notes.append(
            f"The errors of {listing(turning.index, _NAMED)} alternate in sign (down to "
            f"{turning.iloc[0]:.2f}), as when a forecast follows the noise of the last reading."
        )
    largest = pd.Series({name: found[name].abs().max() for name in nearest.index})
    # Of forty lags, some leave the band by chance.
    if not notes and len(echoes := largest[largest > max(1.7 * band(rows), 0.2)]):
        name = echoes.idxmax()
        lag = found[name].abs().idxmax()
        notes.append(
            f"The errors of {listing(echoes.index, _NAMED)} have a pattern in time. The strongest "
            f"is {found[name][lag]:.2f}, at a lag of {lag}."
        )
    return notes or ["One error says little about the next."]


def gains(responses: pd.DataFrame) -> pd.DataFrame:
    """The last step of each response."""
    last = responses.groupby(level=["control", "channel"], sort=False).tail(1).reset_index()
    return last.set_index("control")


def gain_notes(last: pd.DataFrame) -> list[str]:
    mixed = last[(last.low < -0.1 * last.high) & (last.high > -0.1 * last.low)]
    pairs = [f"{control} on {channel}" for control, channel in mixed.channel.items()]
    return [f"The sign depends on the window for {listing(pairs, _NAMED)}."] * bool(pairs)
