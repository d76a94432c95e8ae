"""Trained transformers as IDAES surrogates, optimised to certified global optimality."""
