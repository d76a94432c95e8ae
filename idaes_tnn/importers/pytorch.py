"""Imports a PyTorch module by tracing a copy of it, and checks the result against that copy."""

from __future__ import annotations

import copy
from collections.abc import Callable, Mapping
from contextlib import suppress
from types import CellType, FunctionType
from typing import Any

import numpy as np
import torch
from torch.overrides import TorchFunctionMode

from idaes_tnn.graph import Array, Graph, evaluate
from idaes_tnn.importers.base import TOLERANCE, Imported, across_bounds
from idaes_tnn.importers.torch_tracing import Refusal, trace
from idaes_tnn.labels import Bounds, checked_bounds, checked_labels, listing

_TRIALS = 6
# In units of the module's own rounding, for one that computes in less than float64.
_ROUNDINGS = 1000
_REFUSED = {
    "InformerProbSparseAttention": "Informer's attention samples keys at random and picks queries "
    "by their scores, so its forecast is not one continuous function of the inputs",
    "AutoformerAttention": "Autoformer picks the lags with the largest autocorrelation, so its "
    "forecast jumps where their ranking changes, and no bound across a jump can close",
}


def import_module(
    module: Any, example_input: Any, input_labels: Any, output_labels: Any, input_bounds: Any
) -> Imported:
    """The parts of a surrogate. ``module`` and torch's random state are left as they were."""
    _check_module(module)
    example = _checked_example(example_input)
    inputs = flat_labels(input_labels, "input_labels", "x", example.numel())
    bounds = None if input_bounds is None else checked_bounds(input_bounds, inputs)
    with torch.random.fork_rng(devices=[]):
        model, example = _runnable_copy(module, example)

        def forward(x: torch.Tensor) -> torch.Tensor:
            return _prediction(model(x))

        graph, precision = trace(forward, example, model)
        outputs = flat_labels(output_labels, "output_labels", "y", graph.n_outputs)
        check_agreement(graph, forward, example, bounds, outputs, precision)
    return Imported(graph, inputs, outputs, bounds, [])


def check_agreement(
    graph: Graph,
    forward: Callable[[torch.Tensor], torch.Tensor],
    example: torch.Tensor,
    bounds: Bounds | None,
    output_labels: list[str],
    precision: float,
) -> None:
    """Raise ``ValueError`` unless ``graph`` agrees with ``forward`` at several seeded points.

    ``precision`` is the machine epsilon of the coarsest type that ``forward`` computes in.
    """
    points = torch.tensor(_trial_points(example, bounds)).to(example.dtype)
    with torch.no_grad(), _Unfused():
        results = [forward(x.reshape(example.shape).clone()).double().flatten() for x in points]
    theirs = torch.stack(results).numpy()
    defined = np.isfinite(theirs).all(axis=1)
    if defined.sum() < (2 if bounds is None else len(points)):
        raise ValueError(
            "The model gives NaN or infinity at trial inputs. Check its weights and masks, and "
            "give input_bounds within which it is defined."
        )
    with np.errstate(all="ignore"):
        ours, theirs = evaluate(graph, points.double().numpy()[defined]), theirs[defined]
    size = np.abs(theirs).max(axis=0)
    errors = np.abs(ours - theirs).max(axis=0) / np.maximum(size, min(size.max(), 1) or 1)
    tolerance = float(np.clip(_ROUNDINGS * precision, TOLERANCE, 0.05))
    if not errors.max() <= tolerance:
        raise ValueError(
            f"The imported network differs from the model by {errors.max():.1e} at "
            f"{output_labels[errors.argmax()]!r}, and the tolerance is {tolerance:.1g}. Either the "
            "model keeps state between calls, is random or computes outside torch, or it magnifies "
            "rounding: then check that example_input and input_bounds are in the model's units."
        )


def _trial_points(example: torch.Tensor, bounds: Bounds | None) -> Array:
    """The example, points near it and points far from it; across the bounds where finite."""
    centre = example.double().numpy().ravel()
    shares = np.random.default_rng(0).random((_TRIALS, centre.size))
    reach = np.geomspace(0.01, 2, _TRIALS)[:, None] * np.where(centre == 0, 1, np.abs(centre))
    points = across_bounds(centre + (2 * shares - 1) * reach, shares, bounds)
    if bounds is not None:
        centre = centre.clip(*np.array(list(bounds.values())).T)
    return np.vstack([centre, points])


def flat_labels(given: Any, what: str, letter: str, count: int) -> list[str]:
    default = (f"{letter}[{position}]" for position in range(count))
    return checked_labels(default if given is None else given, what, count)


def _check_module(module: Any) -> None:
    if not isinstance(module, torch.nn.Module):
        raise TypeError(
            f"from_torch takes a torch.nn.Module, not a {type(module).__name__}. Build the "
            "module, load its weights with load_state_dict, and pass the module."
        )
    for name, part in module.named_modules():
        if (kind := type(part).__name__) in _REFUSED:
            raise Refusal(f"Cannot import the module {name!r} ({kind}): {_REFUSED[kind]}.")


def _checked_example(given: Any) -> torch.Tensor:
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
    return example


def _runnable_copy(module: Any, example: torch.Tensor) -> tuple[Any, torch.Tensor]:
    """A copy in eval mode and its input: in float64, or in float32 if it runs only so."""
    for dtype in (torch.float64, torch.float32):
        model = _copy(module, dtype)
        try:
            with torch.no_grad(), _Unfused():
                model(example.to(dtype, copy=True))
        except Exception as error:  # The user's code may raise anything.
            failure = error
        else:
            return model, example.to(dtype)
    raise ValueError(
        f"{type(module).__name__} fails on example_input, as real numbers of the shape "
        f"{tuple(example.shape)}: {type(failure).__name__}: {failure}. If it takes several "
        "arguments or token ids, wrap it in a module whose forward takes one real tensor."
    ) from failure


def _copy(module: Any, dtype: torch.dtype) -> Any:
    while isinstance(module, torch.nn.DataParallel) or hasattr(module, "_orig_mod"):
        (module,) = module.children()  # The wrappers of DataParallel and torch.compile.
    copies: dict[int, Any] = {}
    try:
        with _Detaching():
            model = copy.deepcopy(module, copies)
    except Exception as error:
        raise TypeError(
            f"{type(module).__name__} cannot be copied ({error}), and the import works on a copy. "
            "Remove attributes such as open files and locks."
        ) from error
    given = next((p.dtype for p in model.parameters() if p.is_floating_point()), torch.float32)
    for part in model.modules():
        part.training = False  # Exported modules refuse eval().
        if isinstance(part, torch.nn.RMSNorm) and part.eps is None:
            # The default follows the type, and must stay the one that the model was trained with.
            part.eps = torch.finfo(torch.promote_types(given, torch.float32)).eps
        for name, value in vars(part).items():
            if isinstance(value, torch.Tensor) and value.is_floating_point():
                vars(part)[name] = value.detach().to("cpu", dtype)
            elif isinstance(value, FunctionType) and value.__closure__:
                vars(part)[name] = _rebound(value, copies)
    with suppress(NotImplementedError):
        model.eval()
    # Unlike to(dtype), these keep the imaginary parts of complex buffers.
    return model.cpu().double() if dtype == torch.float64 else model.cpu().float()


def _rebound(function: Any, copies: dict[int, Any]) -> Any:
    """A closure on the copies. ``deepcopy`` leaves ``lambda x: self.norm(x)`` on the original."""
    cells = list(function.__closure__)
    for position, cell in enumerate(cells):
        with suppress(KeyError, ValueError):  # Not part of the model, or an empty cell.
            cells[position] = CellType(copies[id(cell.cell_contents)])
    bound = FunctionType(
        function.__code__, function.__globals__, None, function.__defaults__, tuple(cells)
    )
    bound.__kwdefaults__ = function.__kwdefaults__
    return bound


def _prediction(result: Any) -> torch.Tensor:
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


class _Unfused(TorchFunctionMode):
    """Under any mode, torch's encoder takes the path it trains on, which keeps padded tokens."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return func(*args, **kwargs or {})


class _Detaching(TorchFunctionMode):
    """Lets ``deepcopy`` pass computed tensors, such as weight norm's and saved attention maps."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is torch.Tensor.__deepcopy__ and not args[0].is_leaf:
            return args[0].detach().clone()
        return func(*args, **kwargs or {})
