"""A HuggingFace model from an object, a folder or the hub. Only JSON and safetensors are read."""

from __future__ import annotations

import copy
import json
import os
import re
from numbers import Real
from pathlib import Path
from typing import TYPE_CHECKING, Any

import huggingface_hub
import torch
import transformers
from huggingface_hub.errors import EntryNotFoundError
from safetensors import SafetensorError
from safetensors.torch import load_file

from idaes_tnn.importers.base import LARGEST_CONFIG, LARGEST_WEIGHTS, check_bytes, check_finite

if TYPE_CHECKING:
    from transformers import PreTrainedConfig, PreTrainedModel

_WEIGHTS = "model.safetensors"
_INDEX = "model.safetensors.index.json"


class ModelSource:
    """Gives the configuration first, so that a model can be refused before its weights are read."""

    def __init__(self, source: PreTrainedModel | str | os.PathLike[str]) -> None:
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
            self._settings = self._json("config.json")
        elif hasattr(getattr(source, "config", None), "model_type"):
            self._model = source
            self._settings = {"model_type": source.config.model_type}
        else:
            raise TypeError(
                "from_huggingface takes a HuggingFace model, a checkpoint folder or a hub id, "
                f"not a {type(source).__name__}."
            )
        self.model_type = str(self._settings.get("model_type"))

    def config(self, architecture: str) -> PreTrainedConfig:
        """The configuration, as the stock class of that name reads it."""
        stock = getattr(transformers, architecture)
        if self._model is None:
            try:
                _check_numbers(self._settings, stock.config_class().to_dict())
                return stock.config_class.from_dict(self._settings, attn_implementation="eager")
            except Exception as error:  # The library's validators share no narrower base class.
                raise ValueError(f"The checkpoint's config.json is invalid: {error}") from error
        if not isinstance(self._model, stock):
            raise TypeError(
                f"A {type(self._model).__name__} makes no forecast. Give a {architecture}."
            )
        return self._model.config

    def private_model(self, architecture: str) -> Any:
        """A finite float64 copy on the CPU, in evaluation mode, that the caller may alter."""
        if self._model is not None:
            self.dtype = self._model.dtype
            model = copy.deepcopy(self._model).to("cpu", torch.float64)
        else:
            with torch.random.fork_rng(devices=[]):  # Initialising must not move the user's seed.
                model = getattr(transformers, architecture)(self.config(architecture))
            self._fill(model.to("cpu", torch.float64))
        check_finite(model.state_dict().items())
        return model.eval()

    def _fill(self, model: PreTrainedModel) -> None:
        names = [_WEIGHTS]
        if self._find(_WEIGHTS) is None:
            if self._find(_INDEX) is None:
                raise FileNotFoundError(
                    f"The checkpoint has no {_WEIGHTS}. Pickled weights (pytorch_model.bin) can "
                    "run code, so they are never read. If you trust them, load the model yourself "
                    "with from_pretrained and pass the model object."
                )
            names = sorted(set(self._json(_INDEX).get("weight_map", {}).values()))
        paths: list[Path] = []
        size = 0
        for name in names:
            paths.append(self._file(name))
            size += paths[-1].stat().st_size
            check_bytes(f"The checkpoint, with its {name},", size, LARGEST_WEIGHTS)
        try:
            weights = {key: value for path in paths for key, value in load_file(path).items()}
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
        check_bytes(str(path), path.stat().st_size, LARGEST_CONFIG)
        try:
            content = json.loads(path.read_bytes())
        except (ValueError, RecursionError) as error:
            raise ValueError(f"{path} is not valid JSON: {error}") from None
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
            return Path(huggingface_hub.hf_hub_download(str(self._hub_id), name))
        except Exception as error:  # Its HTTP client's errors share no narrower base class.
            # Offline, a file that the hub lacks looks like any other that is not in the cache.
            if name != "config.json" and isinstance(error, EntryNotFoundError):
                return None
            raise FileNotFoundError(
                f"{self._hub_id!r} is not a folder, and its {name} could not be fetched from the "
                f"HuggingFace hub: {error}"
            ) from error


def _check_numbers(settings: dict[str, object], defaults: dict[str, object]) -> None:
    """Early releases of transformers 5 take a value of any type."""
    for name, default in defaults.items():
        value = settings.get(name, default)
        sized = type(default) is int or (name.endswith(("_length", "_sequence")) and value)
        items = value if isinstance(value, list) else [value]
        if sized and not all(isinstance(item, Real) for item in items):
            raise TypeError(f"{name} must be numeric, not {value!r}.")
