"""IDAES trainers that fit a network to a table. Torch is imported when training starts."""
