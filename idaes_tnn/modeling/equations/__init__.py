"""A network as plain Pyomo equations, for any solver."""
