"""Branch and bound on the inputs and the units of networks that are piecewise linear."""
