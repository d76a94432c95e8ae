"""Rigorous spatial branch and bound, on arrays. Nothing here knows of Pyomo."""
