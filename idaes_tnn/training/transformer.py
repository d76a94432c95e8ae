"""Trains a time-series transformer on a table."""

from __future__ import annotations

import errno
import logging
import math
import os
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd
from pyomo.common.config import (
    Bool,
    ConfigDict,
    ConfigValue,
    In,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
)

from idaes_tnn.surrogate import TransformerSurrogate
from idaes_tnn.training.base import TableTrainer
from idaes_tnn.training.layout import TokenLayout
from idaes_tnn.training.scaling import Scaling
from idaes_tnn.training.splitting import split

if TYPE_CHECKING:
    from idaes_tnn.training.network import ForecastNetwork

_log = logging.getLogger(__name__)

_FEW = 200  # rows
_POOR_FIT = 0.7  # The held-out error, where a guess scores about 1.
_SETTINGS: dict[str, tuple[object, Callable[..., object], str]] = {
    "width": (24, PositiveInt, "Of each token"),
    "layers": (1, PositiveInt, "In the encoder, and as many in the decoder"),
    "heads": (2, PositiveInt, "Of attention. They must divide the width"),
    "feed_forward": (None, PositiveInt, "The hidden width of each layer. None: the width"),
    "activation": ("silu", In(["silu", "tanh", "gelu", "relu"]), "Of the feed-forward layers"),
    "epochs": (None, PositiveInt, "Passes over the table. None: about 1500 batches, or 10 passes"),
    "time_limit": (None, PositiveFloat, "Seconds. The schedule is shortened to fit"),
    "patience": (None, PositiveInt, "Epochs without gain before stopping. None: a quarter"),
    "batch_size": (128, PositiveInt, "Rows in each step of the optimiser"),
    "learning_rate": (0.01, PositiveFloat, "At its peak"),
    "validation_share": (0.15, PositiveFloat, "Rows held out, without a validation_dataframe"),
    "seed": (0, NonNegativeInt, "Of the split, the first weights and the batches"),
    "progress": (None, Bool, "Show a progress bar. None: on a terminal or in a notebook"),
    "device": (None, str, "A torch device. None: a CUDA GPU if there is one"),
    "ot_steps": (0, NonNegativeInt, "Euler steps of an OT-Transformer. 0: the stock model"),
    "ot_penalty": (0.01, NonNegativeFloat, "The weight of its transport cost"),
}


class TransformerTrainer(TableTrainer):
    """Fits a small HuggingFace time-series transformer to a table in the user's units.

    Labels such as ``T[0]`` and ``T[1]`` are read as channels and steps; others need no steps.
    After training, ``history`` has each epoch's scaled RMS errors, and
    ``training_rows`` and ``validation_rows`` are the rows that were fitted and held out.
    """

    CONFIG = TableTrainer.CONFIG()
    for _name, _setting in _SETTINGS.items():
        CONFIG.declare(_name, ConfigValue(*_setting))

    history: pd.DataFrame | None = None
    training_rows: pd.DataFrame | None = None
    validation_rows: pd.DataFrame | None = None
    n_parameters: int | None = None
    _trained: ForecastNetwork | None = None

    def train_surrogate(self) -> TransformerSurrogate:
        """The surrogate that forecasts the held-out rows best, with the labels as they were given.

        The same seed gives the same one, unless ``time_limit`` shortens the run. No global random
        state moves.
        """
        config = self._checked_config()
        layout = TokenLayout(self.input_labels(), self.output_labels())
        frame, training, held_out = self._training_dataframe, self._training, self._validation
        rows = frame, self._validation_dataframe
        if held_out is None:
            share = config.validation_share
            kept, held = split(
                training, layout.labels, self.n_inputs(), frame.index, share, config.seed
            )
            training, held_out = training[kept], training[held]
            rows = frame.iloc[kept], frame.iloc[held]

        from idaes_tnn.training.conversion import to_graph
        from idaes_tnn.training.fitting import fit
        from idaes_tnn.training.network import ForecastNetwork

        scaling = Scaling(layout, training)
        network = ForecastNetwork(scaling, config)
        examples = scaling.examples(training), scaling.examples(held_out)
        history = fit(network, *examples, config)
        surrogate = self._surrogate(to_graph(network, training))
        # A few rows cannot place a 99% margin. Cross-validation can, where no windows overlap.
        independent = len(training) + len(held_out) == len(frame)
        surrogate.fit_domains(rows[0], None if independent and len(held_out) < _FEW else rows[1])
        if (error := history["validation_error"].min()) > _POOR_FIT:
            _log.warning(
                "The fit is poor: the held-out error is %.2g, where a guess scores about 1. Give "
                "more rows, more epochs or the inputs that explain the outputs.",
                error,
            )
        self.history, self._trained = history, network
        self.training_rows, self.validation_rows = rows
        self.n_parameters = sum(p.numel() for p in network.parameters() if p.grad is not None)
        return surrogate

    def export_huggingface(self, folder: str | os.PathLike[str]) -> None:
        """Write the trained model to a new or empty folder, as an ordinary checkpoint.

        Its ``import.json`` holds the keyword arguments for ``from_huggingface``, and
        ``labels.json`` maps each label of that import to the table's.
        """
        if self._trained is None:
            raise ValueError("There is no model to export yet. Call train_surrogate first.")
        if self._trained.ot_steps:
            raise ValueError(
                "HuggingFace has no OT-Transformer, and would run these weights as another "
                "network. Use the surrogate's save_to_file, or train with ot_steps=0."
            )
        path = Path(folder).expanduser().resolve()
        if path.exists() and (not path.is_dir() or any(path.iterdir())):
            raise FileExistsError(errno.EEXIST, "Give a new or an empty folder", str(folder))

        from idaes_tnn.training.conversion import export

        export(self._trained, self.input_bounds(), path)

    def _checked_config(self) -> ConfigDict:
        config = self.config
        for name, (default, _, _) in _SETTINGS.items():
            value = config[name]
            if (value is None and default is not None) or (
                isinstance(value, float) and not math.isfinite(value)
            ):
                raise ValueError(f"{name} cannot be {value}. Leave it out for the default.")
        if config.width % config.heads or config.width < 3:
            raise ValueError(
                f"width must be 3 or more and a multiple of heads, but they are {config.width} "
                f"and {config.heads}."
            )
        if config.validation_share >= 1:
            raise ValueError(f"validation_share must be below 1, not {config.validation_share}.")
        return config
