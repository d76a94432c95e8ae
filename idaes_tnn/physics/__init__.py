"""The first-principles models of the examples, which their training scripts share."""
