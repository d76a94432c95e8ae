"""The certified global search. Only ``reader`` knows of Pyomo."""
