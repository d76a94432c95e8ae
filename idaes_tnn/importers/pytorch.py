"""Imports a PyTorch module by tracing a copy of it, and checks the result against the module."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np
import torch
from numpy.typing import ArrayLike

from idaes_tnn.common.choices import listing
from idaes_tnn.common.labels import Bounds, GivenBounds, checked_bounds, checked_labels
from idaes_tnn.graph import Graph
from idaes_tnn.graph.guards import Guard
from idaes_tnn.importers.agreement import (
    Trials,
    across_bounds,
    box,
    disagreement,
    output_sizes,
    trials,
)
from idaes_tnn.importers.base import Imported
from idaes_tnn.importers.torch_copies import ModuleCopy, double_copy, own_copy, unfused
from idaes_tnn.importers.torch_tracing import Forward, Intercept, TraceError, trace

Labels = Sequence[str] | None

_TRIALS = 6
_REFUSED = {
    "InformerProbSparseAttention": "Informer's attention samples keys at random and picks queries "
    "by their scores, so its forecast is not one continuous function of the inputs",
    "AutoformerAttention": "Autoformer picks the lags with the largest autocorrelation, so its "
    "forecast jumps where their ranking changes, and no bound across a jump can close",
}


def import_module(
    module: torch.nn.Module,
    example_input: ArrayLike,
    input_labels: Labels,
    output_labels: Labels,
    input_bounds: GivenBounds | None,
) -> Imported:
    """The parts of a surrogate. ``module`` and torch's random state are left as they were."""
    _check_module(module)
    example, dtype = _checked_example(example_input)
    inputs = flat_labels(input_labels, "input_labels", "x", example.numel())
    bounds = None if input_bounds is None else checked_bounds(input_bounds, inputs)
    at = trial_points(example, bounds)
    finite = 2 if bounds is None else at.typical
    with torch.random.fork_rng(devices=[]):
        own = own_copy(module, example, dtype)
        # Float64 allows a far stricter check, where it changes nothing but rounding.
        traced = double_copy(module, example, own) or own
        graph, precision, guards = trace(_forward(traced), traced.example, traced.model, at)
        outputs = flat_labels(output_labels, "output_labels", "y", graph.n_outputs)
        check_agreement(
            graph, _forward(traced), traced.example, at, outputs, precision, finite, guards
        )
        if traced is not own:
            precision = max(precision, own.calls.precision, torch.finfo(own.example.dtype).eps)
            check_agreement(graph, _forward(own), own.example, at, outputs, precision, 0, guards)
    return Imported(graph, inputs, outputs, bounds, guards)


def check_agreement(
    graph: Graph,
    forward: Forward,
    example: torch.Tensor,
    at: Trials,
    output_labels: list[str],
    precision: float,
    finite: int,
    guards: Sequence[Guard] = (),
) -> None:
    """Raise ``ValueError`` unless ``graph`` agrees with ``forward`` on inputs like ``example``.

    ``precision`` is the machine epsilon of the coarsest type that ``forward`` computes in. It must
    be finite at ``finite`` of the typical points, or more. Points at which one of the ``guards``
    may switch are left out.
    """
    at = at._replace(points=torch.tensor(at.points).to(example.dtype).double().numpy())
    at = at.where_hold(guards)
    if not at.typical:
        raise ValueError(
            f"The import cannot be checked, since {guards[0].reason}, and rounding may decide a "
            "check on the data at every trial input. Remove the check, or give other input_bounds."
        )
    points, finite = torch.tensor(at.points).to(example.dtype), min(finite, at.typical)
    with torch.inference_mode(), Intercept(unfused):
        results = [forward(x.reshape(example.shape).clone()).double().flatten() for x in points]
    theirs = torch.stack(results).numpy()
    if np.isfinite(theirs[: at.typical]).all(axis=1).sum() < finite:
        raise ValueError(
            "The model gives NaN or infinity at trial inputs. Check its weights and masks, and "
            "give input_bounds within which it is defined."
        )
    size = output_sizes(theirs[: at.typical])
    if found := disagreement(graph, at, theirs, size, precision, output_labels):
        raise ValueError(
            f"The imported network differs from the model, run on {example.dtype}, {found}. Either "
            "the model keeps state between calls, is random or computes outside torch, or its "
            "result rests on rounding: then check that example_input and input_bounds are in the "
            "model's units, or convert the model to float64 and use it so."
        )


def trial_points(example: torch.Tensor, bounds: Bounds | None) -> Trials:
    """The example, points near it and far from it or across the bounds, and the extreme ones."""
    centre = example.double().numpy().ravel()
    shares = np.random.default_rng(0).random((_TRIALS, centre.size))
    reach = np.geomspace(0.01, 2, _TRIALS)[:, None] * np.where(centre == 0, 1, np.abs(centre))
    points = across_bounds(centre + (2 * shares - 1) * reach, shares, bounds)
    return trials(np.vstack([centre.clip(*box(bounds, centre.size)), points]), bounds)


def _forward(runnable: ModuleCopy) -> Forward:
    return lambda x: _prediction(runnable.model(x))


def flat_labels(given: Labels, what: str, letter: str, count: int) -> list[str]:
    default = (f"{letter}[{position}]" for position in range(count))
    return checked_labels(default if given is None else given, what, count)


def _check_module(module: object) -> None:
    if not isinstance(module, torch.nn.Module):
        raise TypeError(
            f"from_torch takes a torch.nn.Module, not a {type(module).__name__}. Build the "
            "module, load its weights with load_state_dict, and pass the module."
        )
    for name, part in module.named_modules():
        if (kind := type(part).__name__) in _REFUSED:
            raise TraceError(f"Cannot import the module {name!r} ({kind}): {_REFUSED[kind]}.")


def _checked_example(given: object) -> tuple[torch.Tensor, torch.dtype | None]:
    """In float64, and the type that it had if it was a tensor."""
    parts = given if isinstance(given, (tuple, list)) else [given]
    tensors = [part for part in parts if isinstance(part, torch.Tensor)]
    if isinstance(given, Mapping) or (tensors and len(parts) > 1):
        raise TypeError(
            "example_input is one tensor. For a module with several arguments, wrap it in one "
            "whose forward(x) slices x into them, and holds masks and other constants as buffers."
        )
    try:
        example = tensors[0].detach().cpu() if tensors else torch.tensor(np.array(given, order="C"))
        example = example.to(torch.float64, copy=True).contiguous()
    except (TypeError, ValueError) as error:
        raise TypeError(f"example_input must be a tensor or an array of numbers: {error}") from None
    if 1 not in example.shape[:2] or not example.numel():
        raise ValueError(
            f"example_input needs a batch axis of 1, and has the shape {tuple(example.shape)}. "
            "Pass batch[:1], or batch[:, :1] if the module takes the sequence first."
        )
    if not example.isfinite().all():
        raise ValueError("example_input holds NaN or infinity. Pass a typical input.")
    return example, tensors[0].dtype if tensors else None


def _prediction(result: object) -> torch.Tensor:
    """A tensor; the first item of a tuple; or the prediction in a dict or ``ModelOutput``."""
    if isinstance(result, torch.Tensor):
        return result
    if isinstance(result, (tuple, list)) and result:
        return _prediction(result[0])
    if isinstance(result, Mapping) and result:
        known = [key for key in ("logits", "prediction_outputs") if key in result]
        if known or len(result) == 1 or hasattr(result, "to_tuple"):
            return _prediction(result[next(iter(known or result))])
    found = listing(result) if isinstance(result, Mapping) else f"a {type(result).__name__}"
    raise TypeError(
        f"The module returns {found}. Wrap it in one that returns the tensor of outputs."
    )
