"""Runs benchmarks, and writes a table for each. Use a machine that is doing nothing else."""

from __future__ import annotations

import argparse
import importlib
import logging
import os
import platform
from pathlib import Path

from benchmarks.harness import Settings, Unavailable, markdown
from idaes_tnn.common.files import atomic_write

# Each is a module whose ``run(settings)`` yields the rows of its table.
NAMES = sorted(
    path.stem.removeprefix("bench_") for path in Path(__file__).parent.glob("bench_*.py")
)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="name", help=f"of {', '.join(NAMES)}; or all")
    parser.add_argument("--limit", type=float, default=60.0, help="seconds for each solve")
    parser.add_argument("--out", type=Path, default=Path("benchmarks/results"), help="a folder")
    parser.add_argument("--only", default="", help="run only the cases whose name has this text")
    options = parser.parse_args()
    if unknown := set(options.names) - set(NAMES):
        parser.error(f"no benchmark is named {', '.join(unknown)}. Choose from {', '.join(NAMES)}.")
    logging.getLogger("pyomo").setLevel(logging.ERROR)
    options.out.mkdir(parents=True, exist_ok=True)
    settings = Settings(options.limit, options.out, options.only)
    machine = f"{os.cpu_count()} cores, {platform.machine()}; limit {options.limit:g} s a solve."
    for name in options.names or NAMES:
        rows = []
        try:
            for row in importlib.import_module(f"benchmarks.bench_{name}").run(settings):
                rows.append(row)
                print(markdown([row]).splitlines()[-1], flush=True)
        except Unavailable as reason:
            print(f"Skipped {name}: {reason}")
            continue
        print(report := f"\n# {name}\n\n{machine}\n\n{markdown(rows)}\n")
        with atomic_write(options.out / f"{name}.md") as stream:
            stream.write(report)


if __name__ == "__main__":
    main()
