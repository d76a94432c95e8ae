"""Rounding, interval arithmetic and functions of one variable, on NumPy arrays."""

import numpy as np

Array = np.ndarray
