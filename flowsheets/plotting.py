"""Figures for the case studies. They need no screen, and leave pyplot's state alone."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

from idaes_tnn.common.files import atomic_write

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def new_figure(**options: Any) -> Figure:
    from matplotlib.figure import Figure

    options.setdefault("layout", "constrained")
    return Figure(**options)


def save(figure: Figure, path: Path) -> None:
    """Write the figure whole or not at all, in the format of the file's suffix, and say so."""
    with atomic_write(path, binary=True) as stream:
        figure.savefig(stream, format=path.suffix[1:] or "png", dpi=120)
    print(f"Saved {path}")
