"""Write a network onto a Pyomo block, in each formulation, and find it again in a model."""
