"""A HuggingFace model from an object, a folder or the hub. No code in it is ever run."""

from __future__ import annotations

import copy
import importlib
import logging
import os
import pickle
import re
import zipfile
from numbers import Real
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import huggingface_hub
import torch
from huggingface_hub.errors import EntryNotFoundError
from safetensors import SafetensorError
from safetensors.torch import load_file

from idaes_tnn.graph.core import MAX_WEIGHTS, check_size
from idaes_tnn.importers.base import LARGEST_WEIGHTS, check_bytes, check_finite, read_json

if TYPE_CHECKING:
    from transformers import PreTrainedConfig, PreTrainedModel

_SAFETENSORS, _PICKLE = "model.safetensors", "pytorch_model.bin"


class Architecture(NamedTuple):
    """A model's class, the module that has it, and how to install that."""

    name: str
    module: str = "transformers"
    install: str = "pip install transformers"

    def stock(self) -> Any:
        # A root logger that has a handler ignores the logging.basicConfig of a maker's package.
        logging.root.addHandler(handler := logging.NullHandler())
        try:
            return getattr(importlib.import_module(self.module), self.name)
        except ImportError as error:
            raise ImportError(
                f"{self.name} needs its makers' package ({error}): {self.install}"
            ) from error
        finally:
            logging.root.removeHandler(handler)


class ModelSource:
    """Gives the configuration first, so that a model can be refused before its weights are read."""

    def __init__(
        self, source: PreTrainedModel | str | os.PathLike[str], revision: str | None = None
    ) -> None:
        source = getattr(source, "inner_model", source)  # of a Chronos pipeline
        self._revision = revision
        self._model = self._folder = self._hub_id = None
        self.dtype = torch.float64  # The weights' own, once private_model has read them.
        if isinstance(source, (str, os.PathLike)):
            if (path := Path(source).expanduser()).is_dir():
                self._folder = path
            elif path.exists():
                raise ValueError(f"{source} is a file. Give the folder that save_pretrained wrote.")
            elif isinstance(source, str) and re.fullmatch(r"\w[\w.-]*(/\w[\w.-]*)?", source):
                self._hub_id = source
            else:
                raise FileNotFoundError(f"There is no checkpoint folder {str(source)!r}.")
        elif hasattr(getattr(source, "config", None), "model_type"):
            self._model = source
        else:
            raise TypeError(
                "from_huggingface takes a HuggingFace model, a checkpoint folder or a hub id, "
                f"not a {type(source).__name__}."
            )
        if revision is not None and (self._hub_id is None or not isinstance(revision, str)):
            raise ValueError(
                f"revision is the name of a branch, tag or commit of a hub id, so {revision!r} "
                "does not fit. Leave it out for a folder or a model object."
            )
        if self._model is None:
            self._settings = self._json("config.json")
        else:
            self._settings = {"model_type": self._model.config.model_type}
        self.model_type = str(self._settings.get("model_type"))

    def config(self, architecture: Architecture) -> PreTrainedConfig:
        """The configuration, as the stock class reads it."""
        saved = self._settings.get("architectures")
        if isinstance(saved, list) and saved and architecture.name not in saved:
            raise ValueError(
                f"The checkpoint is a {saved[0]}, which is not supported. Of the model type "
                f"{self.model_type!r}, from_huggingface takes only {architecture.name}."
            )
        stock = architecture.stock()
        if self._model is None:
            try:
                _check_numbers(self._settings, stock.config_class().to_dict())
                return stock.config_class.from_dict(self._settings, attn_implementation="eager")
            except Exception as error:  # The library's validators share no narrower base class.
                raise ValueError(f"The checkpoint's config.json is invalid: {error}") from error
        if not isinstance(self._model, stock):
            raise TypeError(
                f"A {type(self._model).__name__} makes no forecast that can be imported. "
                f"Give a {architecture.name}."
            )
        return self._model.config

    def private_model(self, architecture: Architecture) -> Any:
        """A finite float64 copy on the CPU, in evaluation mode, that the caller may alter."""
        if self._model is not None:
            _check_weights(self._model)
            self.dtype = self._model.dtype
            model = copy.deepcopy(self._model).to("cpu", torch.float64)
        else:
            with torch.random.fork_rng(devices=[]):  # Initialising must not move the user's seed.
                with torch.device("meta"):
                    _check_weights(self._build(architecture))
                model = self._build(architecture)
            self._fill(model.to("cpu", torch.float64))
        check_finite(model.state_dict().items())
        return model.eval()

    def _build(self, architecture: Architecture) -> PreTrainedModel:
        config = self.config(architecture)
        for name, value in self._settings.items():
            if name.endswith(("layers", "levels")) and isinstance(value, int):
                check_size(nodes=10 * value)
        try:
            return architecture.stock()(config)
        except Exception as error:  # The makers' checks share no narrower base class.
            raise ValueError(f"The checkpoint's config.json is invalid: {error}") from error

    def _weight_files(self) -> tuple[str, list[str]]:
        """The format, and the names of the files. Safetensors are preferred."""
        for name in (_SAFETENSORS, _PICKLE):
            if self._find(name) is not None:
                return name, [name]
            if self._find(index := f"{name}.index.json") is not None:
                return name, sorted(set(self._json(index).get("weight_map", {}).values()))
        raise FileNotFoundError(
            f"The checkpoint {self._hub_id or self._folder} has no {_SAFETENSORS} or {_PICKLE}. "
            "Give a folder that save_pretrained wrote."
        )

    def _fill(self, model: PreTrainedModel) -> None:
        kind, names = self._weight_files()
        paths: list[Path] = []
        size = 0
        for name in names:
            paths.append(self._file(name))
            size += _unpacked_size(paths[-1]) if kind == _PICKLE else paths[-1].stat().st_size
            check_bytes(f"The checkpoint, with its {name},", size, LARGEST_WEIGHTS)
        read = _unpickled if kind == _PICKLE else load_file
        try:
            weights = {key: value for path in paths for key, value in read(path).items()}
            # A weight that layers share is saved under one of its names.
            own = model.state_dict(keep_vars=True)
            shared = {id(own[key]): value for key, value in weights.items() if key in own}
            weights = {key: shared[id(x)] for key, x in own.items() if id(x) in shared} | weights
            model.load_state_dict(weights)
            stored = weights[next(iter(dict(model.named_parameters())))].dtype
            # No model runs in integers or 8-bit floats.
            usable = stored.is_floating_point and stored.itemsize > 1
            self.dtype = stored if usable else model.dtype
        except (SafetensorError, RuntimeError) as error:
            raise ValueError(
                f"The checkpoint's weights are damaged, or are not those of the "
                f"{type(model).__name__} in its config.json: {str(error)[:400]}"
            ) from error

    def _json(self, name: str) -> dict[str, Any]:
        path = self._file(name)
        content = read_json(path)
        if not isinstance(content, dict):
            raise ValueError(f"{path} is not a file that save_pretrained wrote.")
        return content

    def _file(self, name: str) -> Path:
        if (path := self._find(name)) is None:
            raise FileNotFoundError(
                f"The checkpoint {self._hub_id or self._folder} has no {name}. "
                "Give a folder that save_pretrained wrote."
            )
        return path

    def _find(self, name: str) -> Path | None:
        if self._folder is not None:
            return self._folder / name if (self._folder / name).is_file() else None
        try:
            return Path(
                huggingface_hub.hf_hub_download(str(self._hub_id), name, revision=self._revision)
            )
        except Exception as error:  # Its HTTP client's errors share no narrower base class.
            # Offline, a file that the hub lacks looks like any other that is not in the cache.
            if name != "config.json" and isinstance(error, EntryNotFoundError):
                return None
            raise FileNotFoundError(
                f"{self._hub_id!r} is not a folder, and its {name} could not be fetched from the "
                f"HuggingFace hub, at the revision {self._revision or 'main'!r}: {error}"
            ) from error


def _unpacked_size(path: Path) -> int:
    try:
        with zipfile.ZipFile(path) as archive:
            return max(path.stat().st_size, sum(part.file_size for part in archive.infolist()))
    except zipfile.BadZipFile:  # Before release 1.6, torch wrote no archive.
        return path.stat().st_size


def _unpickled(path: Path) -> dict[str, torch.Tensor]:
    try:
        weights = torch.load(path, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError as error:
        raise ValueError(
            f"{path} is damaged, or holds more than tensors and so could run code. If you trust "
            "it, load the model yourself and pass the model object."
        ) from error
    except Exception as error:  # A damaged pickle can raise anything.
        raise ValueError(f"{path} is damaged: {str(error)[:400]}") from error
    if not isinstance(weights, dict) or not all(
        isinstance(key, str) and isinstance(value, torch.Tensor) for key, value in weights.items()
    ):
        raise ValueError(f"{path} is not the state_dict of a model.")
    return weights


def _check_weights(model: torch.nn.Module) -> None:
    """Count linear layers alone: of a table of embeddings, a forecast reads a few rows."""
    layers = [part for part in model.modules() if isinstance(part, torch.nn.Linear)]
    if (count := sum(layer.weight.numel() for layer in layers)) > MAX_WEIGHTS:
        raise ValueError(
            f"The network is too large: it has {count:,} weights, and the limit is "
            f"{MAX_WEIGHTS:,}. Use a smaller checkpoint, such as amazon/chronos-bolt-tiny or "
            "ibm-granite/granite-timeseries-ttm-r2, or train a small network on its forecasts."
        )


def _check_numbers(settings: dict[str, object], defaults: dict[str, object]) -> None:
    """Early releases of transformers 5 take a value of any type."""
    for name, default in defaults.items():
        value = settings.get(name, default)
        sized = type(default) is int or (name.endswith(("_length", "_sequence")) and value)
        items = value if isinstance(value, list) else [value]
        if sized and not all(isinstance(item, Real) for item in items):
            raise TypeError(f"{name} must be numeric, not {value!r}.")
