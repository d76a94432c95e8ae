"""A plain NumPy implementation of each bounding rule: the oracle for the compiled ones."""
