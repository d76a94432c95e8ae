"""Trained models become graphs here. Only this package knows about their frameworks."""
