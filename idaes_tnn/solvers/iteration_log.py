"""A local solve's log, in the layout of Ipopt's, which IDAES and Pyomo parse."""

from __future__ import annotations

import math
import os
import sys
import time
from collections.abc import Mapping
from contextlib import ExitStack

_HEADER = "iter    objective    inf_pr   inf_du lg(mu)  ||d||  lg(rg) alpha_du alpha_pr  ls"
_FIGURES = ("obj_value", "inf_pr", "inf_du", "mu", "d_norm", "regularization_size", "alpha_du")


class IterationLog(ExitStack):
    """Writes to the screen if ``shown``, and to the file ``path`` if there is one."""

    def __init__(self, shown: bool = False, path: str | os.PathLike[str] | None = None) -> None:
        super().__init__()
        self._shown, self._streams = shown, [sys.stdout] * shown
        if path:
            self._streams.append(self.enter_context(open(path, "w", encoding="utf-8")))  # noqa: SIM115
        self._rows = self._steps = 0
        self._started = time.process_time()

    def note(self, text: str) -> None:
        """For the screen alone: parsers take any line among the iterations for one of them."""
        if self._shown:
            print(text)

    def iteration(self, state: Mapping[str, float]) -> None:
        """One row, from the state that POUNCE passes to its callback."""
        if not self._streams:
            return
        if not self._rows:
            self._write(_HEADER)
        self._rows, self._steps = self._rows + 1, self._steps + bool(state["iter_count"])
        objective, primal, dual, mu, step, shift, dual_step = (state[key] for key in _FIGURES)
        self._write(
            f"{self._steps:4d}{'r' if state['alg_mod'] else ' '}{objective:14.7e} {primal:8.2e} "
            f"{dual:8.2e} {_log10(mu):>5} {step:8.2e} {_log10(shift):>5} {dual_step:8.2e} "
            f"{state['alpha_pr']:8.2e} {state['ls_trials']:3.0f}"
        )

    def finish(self, message: str) -> None:
        if not self._rows:  # Parsers read the last row, so a solve that took no step has one too.
            keys = (*_FIGURES, "iter_count", "alg_mod", "alpha_pr", "ls_trials")
            self.iteration(dict.fromkeys(keys, 0) | dict.fromkeys(_FIGURES[:3], math.nan))
        seconds = time.process_time() - self._started
        self._write(
            f"\nNumber of Iterations....: {self._steps}\n\n"
            f"Total CPU secs in IPOPT (w/o function evaluations)   = {seconds:10.3f}\n\n"
            f"EXIT: {message}"
        )

    def _write(self, text: str) -> None:
        for stream in self._streams:
            print(text, file=stream)


def _log10(number: float) -> str:
    return f"{math.log10(number):.1f}" if number > 0 else "-"
