"""HiGHS for the project's own linear programs, run so that the user's next solve is unaffected."""

from __future__ import annotations

import highspy


def new_highs(**options: bool | int | float | str) -> highspy.Highs:
    """A silent solver on one thread, without presolve unless ``options`` ask for it."""
    highs = highspy.Highs()
    for name, value in {"output_flag": False, "threads": 1, "presolve": "off", **options}.items():
        highs.setOptionValue(name, value)  # type: ignore[call-overload]
    return highs


def run_highs(highs: highspy.Highs) -> highspy.HighsModelStatus:
    """Solve. HiGHS keeps the first run's thread count, and fails any run that asks for another."""
    highspy.Highs.resetGlobalScheduler(True)
    try:
        highs.run()
    finally:
        highspy.Highs.resetGlobalScheduler(True)
    return highs.getModelStatus()
