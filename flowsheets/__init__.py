"""Runnable case studies: ``python -m idaes_tnn.flowsheets.<name>``."""
