"""``idaes-tnn import``: from a HuggingFace, Keras or ONNX model to a surrogate."""

from __future__ import annotations

import errno
import inspect
import os
import re
import warnings
from argparse import Namespace
from pathlib import Path
from typing import Any

import pandas as pd

from idaes_tnn import TransformerSurrogate
from idaes_tnn.cli import data, info
from idaes_tnn.cli.box import read_bounds
from idaes_tnn.cli.outcome import Reply, check_targets, doing
from idaes_tnn.common.choices import check_known
from idaes_tnn.common.labels import Bounds, checked_bounds, data_bounds, point_labels, split_label
from idaes_tnn.importers.base import read_json

Settings = dict[str, Any]

_FORECASTER_FLAGS = ("horizon", "history", "context_length", "quantiles", "revision")
_FORMATS = {".keras": "keras", ".h5": "keras", ".hdf5": "keras", ".onnx": "onnx"}
_PICKLE_NAMES = r"\.(pkl|pickle|joblib|sav|dill|skops)(\.(gz|z|bz2|xz|lzma|lz4))?$"
_PICKLE_STARTS = tuple(bytes([0x80, protocol]) for protocol in range(2, 6))
_TORCH = (".pt", ".pth", ".ckpt", ".bin", ".safetensors")
# The importers' messages name their arguments.
_FLAGS = {
    "input_labels": "--inputs",
    "output_labels": "--outputs",
    "input_bounds": "--bounds",
    "training_data": "--data",
}


def run(options: Namespace) -> Reply:
    kind = _kind(options.source)
    if options.settings is None and (own := Path(options.source, "import.json")).is_file():
        options.settings = str(own)  # as train --export writes it
    read = [*_files(options.source, kind), *filter(None, [options.data, options.settings])]
    check_targets([options.out], read, options.overwrite)
    _check_flags(options, kind)
    settings = _settings(options, kind)
    if kind == "keras":
        os.environ["KERAS_BACKEND"] = "torch"  # It reads the files of every back end.
    try:
        with doing(f"Importing {options.source}", options.quiet):
            settings |= _bounds_and_data(options, kind, settings)
            surrogate = _constructor(kind)(options.source, **settings)
    except TypeError as error:
        if options.settings is None:
            raise
        raise ValueError(f"{error} Check {options.settings}.") from error
    except ValueError as error:
        named = re.sub(rf"\b({'|'.join(_FLAGS)})\b", lambda word: _FLAGS[word[0]], str(error))
        raise ValueError(named) from error
    if options.time or options.log:
        _calibrate_in_time(surrogate, settings["training_data"], options.stride or 1)
    surrogate.save_to_file(options.out, overwrite=options.overwrite)
    text, result, _ = info.describe(surrogate, options.out)
    return Reply(
        f"Saved {options.out}.\n{text}", {**result, "surrogate": options.out, "format": kind}
    )


def _kind(source: str) -> str:
    """The format. Of a file, only the name and the first two bytes are read."""
    path, start = Path(source), b""
    if path.is_dir():
        return "huggingface"
    if path.is_file():
        with path.open("rb") as stream:
            start = stream.read(2)
    suffix = path.suffix.lower()
    if suffix in _TORCH:
        raise ValueError(
            f"{source} is a PyTorch file, which may run code or hold weights alone, and is not "
            "loaded. Give a HuggingFace checkpoint's folder, export the model to ONNX, or call "
            "TransformerSurrogate.from_torch in Python."
        )
    if start in _PICKLE_STARTS or re.search(_PICKLE_NAMES, source, re.IGNORECASE):
        raise ValueError(
            f"{source} is a pickle or the like, which can run code, and is not loaded. If you "
            "trust it, load it in Python, call TransformerSurrogate.from_sklearn and save the "
            "result, or convert it to ONNX with skl2onnx."
        )
    if not path.exists():
        if suffix in _FORMATS:
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), source)
        return "huggingface"
    if suffix not in _FORMATS or not path.is_file():
        raise ValueError(
            f"{source} is not a .keras or .onnx file. Give one, or a HuggingFace model's name or "
            "folder. For scikit-learn, call from_sklearn in Python, or convert it with skl2onnx."
        )
    return _FORMATS[suffix]


def _constructor(kind: str) -> Any:
    return getattr(TransformerSurrogate, f"from_{kind}")


def _files(source: str, kind: str) -> list[str]:
    """Those that make up the model."""
    if kind == "onnx":
        from idaes_tnn.importers.onnx_models import onnx_files  # which names a missing extra

        return [source, *map(str, onnx_files.external_files(source))]
    parts = ("config.json", "*.safetensors", "*.bin", "*.index.json")
    return [source, *(str(file) for pattern in parts for file in Path(source).glob(pattern))]


def _check_flags(options: Namespace, kind: str) -> None:
    """Refuse a flag that would have no effect."""

    def refuse(flags: tuple[str, ...], why: str) -> None:
        for flag in flags:
            if getattr(options, flag) not in (None, [], False):
                raise ValueError(f"--{flag.replace('_', '-')} {why}.")

    if kind == "huggingface":
        refuse(("inputs",), "is for Keras and ONNX. Name a forecaster's channels with --channels")
    else:
        refuse(_FORECASTER_FLAGS, "is for a HuggingFace forecaster. Give --inputs and --outputs")
    if options.data is None:
        table = ("run", "position", "time", "log", "controls", "static", "stride", "delay")
        refuse((*table, "sheet", "decimal", "names", "encoding"), "describes the file of --data")
    if kind != "huggingface" and not (options.position or options.time or options.log):
        refuse(("channels",), "is for a forecaster, a long table or a log. Give --inputs")


def _settings(options: Namespace, kind: str) -> Settings:
    """The importer's arguments: those of the flags, and then those of the file."""
    found = {}
    if options.settings is not None:
        path = Path(options.settings)
        found = read_json(path)
        if not isinstance(found, dict):
            raise ValueError(f"{path} must hold one JSON object, of from_{kind}'s arguments.")
        known = list(inspect.signature(_constructor(kind)).parameters)[1:]
        check_known(found, [name for name in known if name != "training_data"], str(path))
    if kind != "huggingface":
        labels = {"input_labels": options.inputs, "output_labels": options.outputs}
        return found | {name: given for name, given in labels.items() if given}
    flags = {name: getattr(options, name) for name in (*_FORECASTER_FLAGS, "outputs")}
    flags["channels"] = list(data.renamed(options, "channels"))
    found = {"history": "free"} | found | {k: v for k, v in flags.items() if v not in (None, [])}
    if "channels" not in found:
        raise ValueError("Name the forecaster's channels, in its order, with --channels.")
    return found


def _labels(source: str, kind: str, settings: Settings) -> tuple[list[str], list[str]]:
    """The inputs, and the outputs that a data file may have."""
    if kind != "huggingface":
        if "input_labels" not in settings:  # Only an import counts them.
            return _constructor(kind)(source, **settings).input_labels(), []
        return settings["input_labels"], settings.get("output_labels", [])
    from idaes_tnn.importers.forecast import Forecast
    from idaes_tnn.importers.huggingface import prepared

    every = inspect.signature(_constructor(kind)).parameters
    given = {name: settings.get(name, every[name].default) for name in list(every)[1:]}
    revision, _, _ = map(given.pop, ("revision", "input_bounds", "training_data"))
    forecast = {k: given.pop(k) for k in inspect.signature(Forecast).parameters if k in given}
    _, importer = prepared(source, revision, forecast, given)
    return importer.input_labels, point_labels(importer.forecast.output_labels)


def _bounds_and_data(options: Namespace, kind: str, settings: Settings) -> Settings:
    if not options.bounds and options.data is None:
        return {}
    inputs, outputs = _labels(options.source, kind, settings)
    bounds: Bounds = {}
    rows = None
    if options.data is not None:
        rows = _rows(options, inputs, outputs)
        bounds = data_bounds(rows, inputs)
        if options.time or options.log:  # Any sample of a log can come at any step.
            ends = rows.agg(["min", "max"]).T.groupby(lambda label: split_label(label)[0])
            low, high = ends["min"].min(), ends["max"].max()
            bounds = {k: (low[name], high[name]) for k in inputs for name in split_label(k)[:1]}
    if "input_bounds" in settings:
        bounds = checked_bounds(settings["input_bounds"], inputs, bounds)
    return {"input_bounds": read_bounds(options.bounds, inputs, bounds), "training_data": rows}


def _rows(options: Namespace, inputs: list[str], outputs: list[str]) -> pd.DataFrame:
    """The wide table of ``--data``. A wide file need not have the outputs."""
    table = Namespace(**vars(options) | {"inputs": [], "outputs": []})
    table.history = table.horizon = None
    if not (options.position or options.time or options.log):
        table.channels = []
        if not all(map(data.open_table(table, inputs).has, outputs)):
            outputs = []
    return data.for_surrogate(table, inputs, outputs)


def _calibrate_in_time(surrogate: TransformerSurrogate, windows: pd.DataFrame, stride: int) -> None:
    """Set the domains' margins on a log's last fifth: windows that overlap make them too small."""
    steps = [split_label(label)[1] or 0 for label in surrogate.input_labels()]
    held_out, overlapping = len(windows) // 5, (max(steps) - min(steps)) // stride
    if 0 < held_out <= (fitted := len(windows) - held_out - overlapping):
        surrogate.fit_domains(windows[:fitted], windows[-held_out:])
    else:
        warnings.warn(
            "The log is too short to hold windows out, so every domain but the box may be too "
            "narrow for new data. Give a longer log, or a shorter --context-length.",
            stacklevel=1,
        )
