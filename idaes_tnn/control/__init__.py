"""Predictive control on a surrogate that forecasts a plant's states from its controls."""

from idaes_tnn.control.controller import Controller
from idaes_tnn.control.result import ControlResult

__all__ = ["ControlResult", "Controller"]
