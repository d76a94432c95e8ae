"""From files as people save them to the wide ``channel[step]`` table that training takes."""

from idaes_tnn.tables.reading import read_table
from idaes_tnn.tables.windows import from_log, from_long, labels_of

__all__ = ["from_log", "from_long", "labels_of", "read_table"]
