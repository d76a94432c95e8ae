"""The command's flags. Only those of ``optimize`` need more than the standard library."""

from __future__ import annotations

import argparse
import math
import os
import re
from collections.abc import Callable
from importlib.metadata import version
from typing import Any, NoReturn

_EXIT_CODES = (
    "Exit codes: 0 success; 1 a check failed; 2 a mistake in the command or a file; 3 proved "
    "infeasible; 4 stopped before the optimum; 70 a defect; 130 interrupted."
)


class _Parser(argparse.ArgumentParser):
    def __init__(self, **settings: Any) -> None:
        super().__init__(allow_abbrev=False, epilog=_EXIT_CODES, **settings)

    def error(self, message: str) -> NoReturn:
        raise ValueError(f"{message}. See '{self.prog} --help'.")


class _Names(argparse.Action):
    """Names separated by spaces or commas, over any number of uses of the flag."""

    def __call__(self, parser: object, namespace: object, values: Any, flag: object = None) -> None:
        names = [name.strip() for word in values for name in re.split(r",(?![^(\[]*[)\]])", word)]
        earlier = getattr(namespace, self.dest) or []
        setattr(namespace, self.dest, [*earlier, *filter(None, names)])


class _Version(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: object, **__: object) -> None:
        print("idaes-tnn", version("idaes-tnn"))
        parser.exit()


def _number(kind: type, what: str, fits: Callable[[float], bool]) -> Callable[[str], float]:
    def convert(text: str) -> float:
        try:
            if math.isfinite(value := kind(text)) and fits(value):
                return value
        except (ValueError, OverflowError):
            pass
        raise argparse.ArgumentTypeError(f"needs {what}, not {text!r}")

    return convert


_COUNT = _number(int, "a whole number above 0", lambda x: x > 0)
_WHOLE = _number(int, "a whole number, 0 or more", lambda x: x >= 0)
_POSITIVE = _number(float, "a number above 0", lambda x: x > 0)
_SIZE = _number(float, "a number, 0 or more", lambda x: x >= 0)
_SHARE = _number(float, "a number between 0 and 1", lambda x: 0 < x < 1)
_RADIUS = _number(float, "a number from 1e-4 to 1", lambda x: 1e-4 <= x <= 1)
_R2 = _number(float, "a number, 1 or less", lambda x: x <= 1)

# TransformerTrainer's settings of the same names. It holds the defaults.
TRAINING: dict[str, tuple[Callable[[str], object], str]] = {
    "certifiable": (
        lambda text: _SIZE(text) if text else True,
        "train to be cheap to bound; the weight is searched for unless given, and 0 is off",
    ),
    "architecture": (str, "transformer, or mlp for a perceptron (the default if certifiable)"),
    "nonnegative": (str, "channels or outputs that are never negative; with no name, all; or none"),
    "width": (_COUNT, "of each token; small networks certify faster"),
    "layers": (_COUNT, "in the encoder and in the decoder, or hidden in a perceptron"),
    "heads": (_COUNT, "of attention; they must divide the width"),
    "feed_forward": (_COUNT, "the width of each hidden layer"),
    "activation": (str, "silu, tanh, gelu or relu"),
    "epochs": (_COUNT, "the most passes over the table"),
    "time_limit": (_POSITIVE, "seconds; the schedule is shortened to fit"),
    "patience": (_COUNT, "epochs without gain before stopping"),
    "batch_size": (_COUNT, "rows in each step of the optimiser"),
    "learning_rate": (_POSITIVE, "at its peak"),
    "weight_decay": (_SIZE, "shrinks the weights, for a smoother fit to few rows"),
    "validation_share": (_SHARE, "of the rows, held out"),
    "seed": (_WHOLE, "of the split, the first weights and the batches"),
    "device": (str, "a torch device, such as cpu"),
    "ot_steps": (_WHOLE, "Euler steps of an OT-Transformer"),
    "ot_penalty": (_SIZE, "the weight of its transport cost"),
}
_OPTIONAL_VALUES: dict[str, dict[str, Any]] = {
    "certifiable": {"nargs": "?", "const": True, "metavar": "WEIGHT"},
    "nonnegative": {"action": _Names, "nargs": "*", "metavar": "NAME"},
}
_NAMES: dict[str, Any] = {"action": _Names, "nargs": "+", "default": [], "metavar": "NAME"}
_MANY: dict[str, Any] = {"action": "extend", "nargs": "+", "default": []}


def parse(words: list[str]) -> argparse.Namespace:
    """The options. A mistake raises ``ValueError``; help and the version raise ``SystemExit``."""
    parser = _Parser(
        prog="idaes-tnn",
        description="Train or import a transformer, validate it, and find its certified optimum.",
    )
    parser.add_argument("--version", action=_Version, nargs=0, help="show the version and exit")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    for name, add_flags, text in (
        ("info", _info, "describe a surrogate, or a data file as it is read"),
        ("train", _train, "train a surrogate on a data file"),
        ("import", _import, "make a surrogate of a HuggingFace, Keras or ONNX model"),
        ("distil", _distil, "fit a small certifiable twin to a surrogate"),
        ("intervals", _intervals, "add calibrated intervals to a surrogate's outputs"),
        ("validate", _validate, "measure a surrogate on data that it has not seen"),
        ("optimize", _optimize, "find the best inputs of a surrogate"),
        ("suggest", _suggest, "write the next runs of a simulator, around the optimum"),
        ("demo", _demo, "run a case study"),
    ):
        command = commands.add_parser(name, help=text, description=f"{text[0].upper()}{text[1:]}.")
        if name in words:
            add_flags(command)
        if name != "demo":
            command.add_argument("--json", action="store_true", help="print the result as JSON")
    if words[:1] == ["demo"]:  # Flags that demo lacks are the case study's, also with no name.
        if words[1:] and words[1][:1] == "-" and words[1] not in ("-h", "--help", "--list"):
            words = ["demo", "reactor", *words[1:]]
    elif words[:1] in (["optimize"], ["suggest"]):
        words = _attached(words)
    elif words[:1] in (["train"], ["distil"]):
        words = [word + "=" * _is_bare(word, after) for word, after in zip(words, [*words[1:], ""])]
    return parser.parse_args(words or ["--help"])


def training_settings(options: argparse.Namespace) -> dict[str, Any]:
    """The flags that were given, as the trainer's settings."""
    found = {name: given for name in TRAINING if (given := getattr(options, name)) is not None}
    if options.nonnegative in ([], ["none"]):
        found["nonnegative"] = not options.nonnegative
    return found | {"progress": False if options.quiet else None}


def _is_bare(flag: str, after: str) -> bool:
    """Whether a flag whose value is optional is followed by the command's file, and not by one."""
    if flag == "--certifiable":
        return not re.fullmatch(r"[-+]?[\d.,]+([eE][-+]?\d+)?", after)
    return flag == "--nonnegative" and os.path.isfile(after) and bool(re.search(r"[./\\]", after))


def _attached(words: list[str]) -> list[str]:
    """Join an expression that starts with a minus to its flag, or argparse takes it for one."""
    joined = words[:1]
    for word in words[1:]:
        if joined[-1] in ("--maximize", "--minimize", "--limit") and re.match("-[^-]", word):
            joined[-1] += f"={word}"
        else:
            joined.append(word)
    return joined


def _info(command: argparse.ArgumentParser) -> None:
    command.add_argument("data", metavar="FILE", help="a saved surrogate or a data file")
    _table(command)


def _train(command: argparse.ArgumentParser) -> None:
    command.add_argument("data", metavar="DATA", help="a CSV, TSV, whitespace or xlsx file")
    command.add_argument("more", nargs="*", metavar="MORE", help="further files, such as results")
    command.add_argument(
        "-o", "--out", required=True, metavar="FILE", help="where to save the surrogate"
    )
    command.add_argument("--export", metavar="FOLDER", help="also write a HuggingFace checkpoint")
    _report(command)
    _table(command)
    add = _training(command).add_argument
    add("--start-from", metavar="FILE", help="a surrogate to continue from, with its labels")
    add("--forget", action="store_true", help="the data replace the runs of --start-from")
    add("--weights", metavar="COLUMN", help="of each row; a window takes the least of its rows'")


def _import(command: argparse.ArgumentParser) -> None:
    _table(command, labelled=True)
    add = command.add_argument
    add("source", metavar="SOURCE", help="a HuggingFace name or folder, or a .keras or .onnx file")
    add("-o", "--out", "--output", required=True, metavar="FILE", help="where to save it")
    add("--overwrite", action="store_true", help="replace a file that exists")
    add("--inputs", **_NAMES, help="Keras, ONNX: their labels, in order (default: x[0], ...)")
    add("--outputs", **_NAMES, help="likewise; of a forecaster, the labels or channels to keep")
    add("--bounds", **_MANY, metavar="LABEL=LOW:HIGH", help="of an input, or a whole channel")
    add("--data", metavar="FILE", help="training rows, which give the bounds and fit the domains")
    add("--settings", metavar="FILE", help="JSON, of the importer's further arguments in Python")
    _quiet(command)
    add = command.add_argument_group("a forecaster, whose channels --channels names").add_argument
    add("--horizon", type=_COUNT, metavar="N", help="forecast steps (default: the model's)")
    add("--context-length", type=_COUNT, metavar="N", help="past steps (default: the model's)")
    add(
        "--history",
        choices=["free", "constant"],
        help="an input for each past step (default), or one",
    )
    add("--quantiles", type=_SHARE, **_MANY, metavar="X", help="further outputs, as 'y[1].q0.9'")
    add("--revision", metavar="NAME", help="a branch, tag or commit on the hub")


def _distil(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add("surrogate", metavar="SURROGATE", help="the original: a saved surrogate")
    add("-o", "--out", required=True, metavar="TWIN", help="where to save the twin")
    add("--overwrite", action="store_true", help="replace a file that exists")
    _box(command)
    add("--runs", type=_COUNT, metavar="N", help="points of the box to fit (default: 8192)")
    _training(command)


def _intervals(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add("surrogate", metavar="SURROGATE", help="a saved surrogate")
    add("data", metavar="DATA", help="a file of rows that it was not trained on")
    add("-o", "--out", required=True, metavar="FILE", help="where to save it; may be SURROGATE")
    add("--overwrite", action="store_true", help="replace a file that exists")
    add("--level", type=_SHARE, default=0.95, metavar="X", help="share of rows to cover (0.95)")
    _quiet(command)
    _table(command, labelled=True)


def _training(command: argparse.ArgumentParser) -> argparse._ArgumentGroup:
    _quiet(command)
    group = command.add_argument_group("training")
    for name, (kind, text) in TRAINING.items():
        flag = f"--{name.replace('_', '-')}"
        group.add_argument(flag, type=kind, help=text, **_OPTIONAL_VALUES.get(name, {}))
    return group


def _quiet(command: argparse.ArgumentParser) -> None:
    command.add_argument("--quiet", action="store_true", help="show no progress")


def _box(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add("--fix", **_MANY, metavar="LABEL=VALUE", help="fix an input, or every step of a channel")
    add("--bounds", **_MANY, metavar="LABEL=LOW:HIGH", help="narrow the range of one, likewise")
    group = command.add_argument_group("inputs from a data file")
    add = group.add_argument
    add("--fix-from", metavar="FILE", help="a log that ends at step 0, or a wide table's last row")
    add("--free", **_NAMES, help="inputs or channels that the file does not fix")
    add("--time", metavar="COLUMN", help="sorts the rows; by default the last is the latest")
    add("--channels", **_NAMES, help="NAME=COLUMN, where a channel's column has another name")
    add("--delay", type=_WHOLE, metavar="N", help="rows from a control to its effect (default: 0)")
    _reading(group)


def _validate(command: argparse.ArgumentParser) -> None:
    command.add_argument("surrogate", metavar="SURROGATE", help="a saved surrogate")
    command.add_argument("data", metavar="DATA", help="a CSV, TSV, whitespace or xlsx file")
    _report(command)
    command.add_argument("--min-r2", type=_R2, metavar="X", help="exit 1 if any R2 is lower")
    command.add_argument(
        "--max-relative-rmse", type=_SIZE, metavar="X", help="exit 1 if any output's is higher"
    )
    command.add_argument("--strict", action="store_true", help="exit 1 if the report has warnings")
    command.add_argument(
        "--training-data", metavar="FILE", help="what it was trained on, read as DATA is"
    )
    command.add_argument("--no-equations", action="store_true", help="do not check the equations")
    _quiet(command)
    _table(command, labelled=True)


def _report(command: argparse.ArgumentParser) -> None:
    command.add_argument("--report", metavar="FILE", help="write an HTML report with plots")
    command.add_argument("--overwrite", action="store_true", help="replace files that exist")


def _table(command: argparse.ArgumentParser, labelled: bool = False) -> None:
    """The flags that say how to read a data file. A ``labelled`` command has a surrogate."""
    group = command.add_argument_group(
        "the data file",
        "Wide (the default): a row for each run. Long (--run and --position): a row for each run "
        "and position. Log (--time or --log): a row for each sample.",
    )
    add = group.add_argument
    command.set_defaults(weights=None)
    if labelled:
        command.set_defaults(inputs=[], outputs=[], history=None, horizon=None)
    else:
        add("--inputs", **_NAMES, help="wide: columns or channels; by default, steps up to 0")
        add("--outputs", **_NAMES, help="wide: columns or channels; by default, steps above 0")
        add("--history", type=_COUNT, metavar="N", help="known steps in a window (default: 1)")
        add("--horizon", type=_COUNT, metavar="N", help="forecast steps (long: all by default)")
    add("--run", metavar="COLUMN", help="names each row's run")
    order = group.add_mutually_exclusive_group()
    order.add_argument("--position", metavar="COLUMN", help="long: the position in the run")
    order.add_argument("--time", metavar="COLUMN", help="log: the time of each sample")
    order.add_argument("--log", action="store_true", help="log: evenly spaced rows, in order")
    add("--channels", **_NAMES, help="the columns to forecast; NAME=COLUMN renames one")
    add("--controls", **_NAMES, help="the columns that can be chosen at each step")
    add("--static", **_NAMES, help="long: inputs that are constant within a run")
    add("--stride", type=_COUNT, metavar="N", help="samples between windows (default: 1)")
    add("--delay", type=_WHOLE, metavar="N", help="rows from a control to its effect (default: 0)")
    _reading(group)


def _reading(group: argparse._ArgumentGroup) -> None:
    add = group.add_argument
    add("--sheet", metavar="NAME", help="of a workbook that has several tables")
    add("--decimal", choices=[".", ","], metavar="MARK", help=". or , where a file leaves doubt")
    add("--names", **_NAMES, help="of all the columns, in a file that has no header")
    add("--encoding", metavar="NAME", help="such as gbk, if neither Unicode nor Windows-1252")


def _optimize(command: argparse.ArgumentParser) -> None:
    from idaes_tnn.domains.kinds import KINDS

    add = command.add_argument
    add("surrogate", metavar="SURROGATE", help="a saved surrogate")
    goal = command.add_mutually_exclusive_group(required=True)
    goal.add_argument("--maximize", metavar="EXPR", help="such as 'CH3OH[8] - 1e-4*P[0]'")
    goal.add_argument("--minimize", metavar="EXPR", help="likewise")
    add("--limit", action="append", default=[], metavar="EXPR", help="such as 'CO[8] <= 0.02'")
    _box(command)
    add(
        "--domain",
        choices=[*KINDS, "none"],
        default="box",
        help="keeps the inputs near the training data (default: box)",
    )
    add("--solver", choices=["global", "local"], default="global", help="(default: global)")
    add("--time-limit", type=_SIZE, metavar="SECONDS", help="then report the best so far")
    add("--rel-gap", type=_SIZE, metavar="X", help="global: done at this relative gap (1e-4)")
    add("--abs-gap", type=_SIZE, metavar="X", help="global: or at this absolute gap (1e-9)")
    add("--threads", type=_COUNT, metavar="N", help="global: (default: the cores available)")
    _quiet(command)


def _suggest(command: argparse.ArgumentParser) -> None:
    _optimize(command)
    command.set_defaults(time_limit=60.0)  # The best point so far serves: no proof is needed.
    add = command.add_argument_group("the runs").add_argument
    add("-o", "--out", required=True, metavar="FILE", help="CSV (see --decimal), .tsv or .xlsx")
    add("--overwrite", action="store_true", help="replace a file that exists")
    add("--count", type=_COUNT, metavar="N", help="(default: two for each free input, and one)")
    add("--radius", type=_RADIUS, metavar="X", help="of the steps, in inputs' ranges (0.05)")
    add(
        "--avoid",
        **_MANY,
        metavar="FILE",
        help="earlier tables, for their failed or unfinished runs",
    )
    add("--seed", type=_WHOLE, metavar="N", help="(default: 0)")


def _demo(command: argparse.ArgumentParser) -> None:
    command.add_argument("--list", action="store_true", help="list the case studies")
    command.add_argument("name", nargs="?", default="reactor", help="(default: the reactor)")
    command.add_argument("rest", nargs=argparse.REMAINDER, help="flags for the case study")
