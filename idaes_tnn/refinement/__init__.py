"""Runs of the true model where the optimum needs them."""
