"""Fits a network to arrays, and makes its graph. The trainers and ``distil`` both use it."""
