"""A plain NumPy twin of each bounding rule, term for term: the oracle for the compiled ones."""
