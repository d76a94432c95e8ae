"""Keras on its torch back end, and ``.keras`` files read without running code from them."""

from __future__ import annotations

import io
import json
import os
import re
import sys
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING

from idaes_tnn._compat.keras import CLASS_MODULES, FUNCTION_MODULES
from idaes_tnn.importers.base import LARGEST_CONFIG, LARGEST_WEIGHTS, check_bytes

if TYPE_CHECKING:
    from keras import Model

# Layers that hold code or pickles, or that open whatever path their configuration gives.
_UNSAFE = re.compile(
    r"__lambda__|__typespec__|Lambda|TorchModuleWrapper|(TFSM|Jax|Flax)Layer"
    r"|\w*Lookup|TextVectorization|FeatureSpace"
)
_WEIGHTS = "model.weights.h5"
_IF_TRUSTED = "If you trust the file, load it with keras.saving.load_model and pass the model."


def keras_on_torch() -> ModuleType:
    """The ``keras`` module. The back end is chosen here only if nobody has chosen one yet."""
    if (loaded := sys.modules.get("keras")) is None:
        backend = os.environ.get("KERAS_BACKEND") or _configured_backend()
    elif not loaded.__version__.startswith(("1.", "2.")):
        backend = loaded.config.backend()
    else:
        raise ImportError(f"from_keras needs Keras 3, not {loaded.__version__}. Upgrade keras.")
    if backend != "torch":
        raise RuntimeError(
            f"from_keras needs Keras's torch back end, not {backend!r}. Save the model with "
            "model.save('model.keras'), which any back end reads, and import that file in a "
            "process started with KERAS_BACKEND=torch."
        )
    before = os.environ.get("KERAS_BACKEND")
    os.environ["KERAS_BACKEND"] = "torch"
    try:
        import keras
    except ImportError as error:
        raise ImportError("from_keras needs Keras 3: pip install 'idaes-tnn[keras]'") from error
    finally:
        del os.environ["KERAS_BACKEND"]
        if before is not None:
            os.environ["KERAS_BACKEND"] = before
    return keras


def _configured_backend() -> str:
    """Keras itself writes "tensorflow" into keras.json, so that is nobody's choice."""
    home = Path(os.environ.get("KERAS_HOME", "~/.keras")).expanduser()
    try:
        backend = str(json.loads((home / "keras.json").read_bytes())["backend"])
    except (OSError, ValueError, KeyError, TypeError):
        return "torch"
    return "torch" if backend == "tensorflow" else backend


def load(source: str | os.PathLike[str]) -> Model:
    """The model in a file, which may name only Keras's own parts and those already registered."""
    path = Path(source).expanduser().absolute()
    if not path.exists():
        raise FileNotFoundError(f"There is no file {str(source)!r}.")
    check_bytes(str(source), path.stat().st_size, LARGEST_WEIGHTS)
    if path.suffix != ".keras" or not zipfile.is_zipfile(path):
        raise ValueError(
            f"{source} is not a .keras file, as Keras 3's model.save('model.keras') writes. "
            f"Older formats can run code, so they are never read. {_IF_TRUSTED}"
        )
    keras = keras_on_torch()
    _check_names(config := _read_config(path), keras)
    _check_arrays(path)
    _check_declared(path, config, keras)
    try:
        return keras.saving.load_model(path, compile=False, safe_mode=True)
    except Exception as error:  # Keras and h5py share no narrower base class.
        raise ValueError(f"Keras cannot load {source}: {str(error)[:400]}") from error


@contextmanager
def _archive(path: Path) -> Iterator[zipfile.ZipFile]:
    try:
        with zipfile.ZipFile(path) as archive:
            yield archive
    except Exception as error:  # Each decompressor has errors of its own.
        raise ValueError(f"{path} is damaged, or Keras 3 did not write it: {error}") from error


def _read_config(path: Path) -> dict[str, object]:
    """No member unpacks to more than its stated size, so those are checked before any is read."""
    with _archive(path) as archive:
        members = archive.infolist()
    check_bytes(f"{path}, unpacked,", sum(x.file_size for x in members), LARGEST_WEIGHTS)
    for member in members:
        if member.filename.endswith(".json"):
            check_bytes(f"The {member.filename} in {path}", member.file_size, LARGEST_CONFIG)
    with _archive(path) as archive:
        if _WEIGHTS not in archive.namelist():
            raise ValueError(f"it has no {_WEIGHTS}, and other weights may be pickles")
        # The optimiser and the loss are never loaded.
        return {**json.loads(archive.read("config.json")), "compile_config": None}


def _check_arrays(path: Path) -> None:
    """HDF5 has compression of its own, so a small member can hold huge arrays."""
    import h5py

    sizes: list[int] = []
    with _archive(path) as archive, h5py.File(io.BytesIO(archive.read(_WEIGHTS))) as weights:
        weights.visititems(lambda _, item: sizes.append(getattr(item, "nbytes", 0)))
    check_bytes(f"{path}, with its arrays unpacked,", sum(sizes), LARGEST_WEIGHTS)


def _check_declared(path: Path, config: dict[str, object], keras: ModuleType) -> None:
    """Keras builds the layers before it reads their weights. On this device they take no memory."""
    size = 0
    with suppress(Exception), keras.device("meta"):  # Loading says what else is wrong.
        model = keras.saving.deserialize_keras_object(config, safe_mode=True)
        size = sum(weight.value.nbytes for weight in model.weights)
    check_bytes(f"The model that {path} describes", size, LARGEST_WEIGHTS)


def _check_names(config: object, keras: ModuleType) -> None:
    """A file may name only the parts that models are made of.

    Keras's safe mode is a second guard: it works by exclusion, and any code can switch it off.
    """
    pending = [config]
    while pending:
        entry = pending.pop()
        if isinstance(entry, list):
            pending += entry
        elif isinstance(entry, dict):
            pending += entry.values()
            if "class_name" in entry:
                _check_name(entry, keras)


def _check_name(entry: dict[str, object], keras: ModuleType) -> None:
    function = entry["class_name"] == "function"
    name = str(entry.get("config") if function else entry["class_name"])
    alias = str(entry.get("registered_name") or name)
    if unsafe := [given for given in (name, alias) if _UNSAFE.fullmatch(given)]:
        raise ValueError(
            f"The file has a {unsafe[0].strip('_')}, which can run code or open other files as it "
            f"loads. {_IF_TRUSTED}"
        )
    if keras.saving.get_registered_object(name if function else alias) is not None:
        return
    module = str(entry.get("module", "builtins"))
    allowed = FUNCTION_MODULES if function else CLASS_MODULES
    if not (name.isidentifier() and allowed.fullmatch(module)):
        raise ValueError(
            f"The file names {name!r} from the module {module!r}, which is not one of Keras's "
            "building blocks, and a file is never allowed to import code. If it is your own, "
            "define it with @keras.saving.register_keras_serializable() before the import, or "
            "load the model yourself and pass the model."
        )
