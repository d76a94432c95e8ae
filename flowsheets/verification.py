"""Can a small change to an image change its class? Prove that it cannot, or find the change.

This is the problem of Hallsworth (2024), equations 4.3 to 4.9.
"""

from __future__ import annotations

import argparse
import json
import math
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyomo.environ as pyo
from idaes.core.surrogate.surrogate_block import SurrogateBlock
from numpy.typing import ArrayLike

from idaes_tnn import TransformerSurrogate
from idaes_tnn.flowsheets.plotting import new_figure, save
from idaes_tnn.graph import Array, evaluate
from idaes_tnn.surrogates import FOLDER

NORMS = ("linf", "l1")
# A seven, drawn for this example. Each digit is a pixel, from 0 to 8.
SEVEN = "00677883 00334780 00000750 00236830 00688860 00057100 00074000 00281000"


@dataclass(frozen=True)
class Verdict:
    """``margins[k]`` is class ``k``'s largest lead over the label that was seen, and a bound."""

    answer: str  # "robust", "counterexample" or "unknown"
    margins: dict[int, tuple[float, float]]
    worst: Array  # the image that came closest to another class, or reached it

    @property
    def bound(self) -> float:
        """No class's logit exceeds the label's by more than this, anywhere in the ball."""
        return max(bound for _, bound in self.margins.values())


def build(
    classifier: TransformerSurrogate,
    image: ArrayLike,
    label: int,
    rival: int,
    radius: float,
    norm: str = "l1",
    **options: object,
) -> pyo.ConcreteModel:
    """Maximise the rival's logit less the label's, over a ball of images with pixels in [0, 1]."""
    pixels, classes = np.ravel(image).astype(float), range(classifier.n_outputs())
    if len(pixels) != classifier.n_inputs() or not ((pixels >= 0) & (pixels <= 1)).all():
        raise ValueError(f"The image must have {classifier.n_inputs()} pixels, each in [0, 1].")
    if label not in classes or rival not in classes or label == rival:
        raise ValueError(f"The label and its rival must be two of the classes 0 to {classes[-1]}.")
    if norm not in NORMS or not radius >= 0:
        raise ValueError(f"The ball needs a radius of 0 or more, and a norm from {NORMS}.")
    m = pyo.ConcreteModel()
    m.pixels = pyo.RangeSet(0, len(pixels) - 1)
    m.x = pyo.Var(
        m.pixels,
        initialize=lambda _, p: pixels[p],
        bounds=lambda _, p: (max(0.0, pixels[p] - radius), min(1.0, pixels[p] + radius)),
    )
    if norm == "l1":
        m.change = pyo.Var(m.pixels, bounds=(0, radius), initialize=0)
        m.up = pyo.Constraint(m.pixels, rule=lambda m, p: m.change[p] >= m.x[p] - pixels[p])
        m.down = pyo.Constraint(m.pixels, rule=lambda m, p: m.change[p] >= pixels[p] - m.x[p])
        m.ball = pyo.Constraint(expr=pyo.quicksum(m.change.values()) <= radius)
    m.network = SurrogateBlock()
    m.network.build_model(classifier, input_vars=[m.x], **options)
    logits = list(m.network.outputs.values())
    m.margin = pyo.Objective(expr=logits[rival] - logits[label], sense=pyo.maximize)
    return m


def verify(
    classifier: TransformerSurrogate,
    image: ArrayLike,
    label: int,
    radius: float,
    norm: str = "linf",
    time_limit: float = 60.0,
) -> Verdict:
    """Whether every image in the ball is classified as ``label``. Likelier rivals go first."""
    deadline = time.monotonic() + time_limit
    rivals = [k for k in range(classifier.n_outputs()) if k != label]
    models = {k: build(classifier, image, label, k, radius, norm) for k in rivals}
    worst = np.ravel(image).astype(float)
    logits = evaluate(classifier.graph, [worst])[0]
    margins = {k: (float(logits[k] - logits[label]), math.inf) for k in rivals}
    for done, rival in enumerate(sorted(rivals, key=lambda k: -logits[k])):
        share = max(0.0, deadline - time.monotonic()) / (len(rivals) - done)
        options = {"threshold": 0.0, "time_limit": share}
        found = pyo.SolverFactory("tnn_global").solve(models[rival], options=options).problem
        if found.lower_bound > max(seen for seen, _ in margins.values()):
            worst = np.array([x.value for x in models[rival].x.values()])
        margins[rival] = max(margins[rival][0], found.lower_bound), found.upper_bound
        if margins[rival][0] > 0:
            return Verdict("counterexample", margins, worst)
    proven = all(bound < 0 for _, bound in margins.values())
    return Verdict("robust" if proven else "unknown", margins, worst)


def plot(image: Array, verdict: Verdict, path: Path) -> None:
    """Save the image, the worst change found, and each rival's margin with its bound."""
    figure = new_figure(figsize=(13, 3.8))
    original, change, margins = figure.subplots(1, 3, width_ratios=[1, 1.2, 1.8])
    side = math.isqrt(image.size)
    shape = (side, side) if side * side == image.size else (1, -1)
    original.imshow(image.reshape(shape), cmap="gray_r", vmin=0, vmax=1)
    difference = (verdict.worst - image.ravel()).reshape(shape)
    reach = max(np.abs(difference).max(), 1e-12)
    figure.colorbar(change.imshow(difference, cmap="RdBu_r", vmin=-reach, vmax=reach))
    original.set(title="Image", xticks=[], yticks=[])
    change.set(title="Worst change found", xticks=[], yticks=[])
    rivals, (seen, bound) = list(verdict.margins), np.array(list(verdict.margins.values())).T
    margins.plot(rivals, seen, "o", label="attained")
    margins.plot(rivals, bound, "v", label="proven bound")
    margins.axhline(0, color="black", linewidth=1)
    margins.set(title=verdict.answer, xlabel="Rival class", ylabel="Lead over the label")
    margins.set_xticks(rivals)
    margins.legend()
    save(figure, path)


def load_classifier(path: Path) -> TransformerSurrogate:
    """A saved surrogate, or the weights of a vision transformer as ``.safetensors``."""
    if path.suffix != ".safetensors":
        return TransformerSurrogate.load_from_file(path)
    from idaes_tnn.surrogates.vision import load_weights

    return load_weights(path).surrogate()


def _case(path: Path | None) -> tuple[Array, int]:
    if path is None:
        return np.array([list(map(int, row)) for row in SEVEN.split()]) / 8, 7
    case = json.loads(path.read_text(encoding="utf-8-sig"))
    if not isinstance(case, dict) or not {"image", "label"} <= set(case):
        raise ValueError(f'{path} must hold a JSON object with an "image" and its "label".')
    return np.array(case["image"], dtype=float), case["label"]


def main(arguments: Sequence[str] | None = None) -> int:
    """Verify, report and plot. Returns 0 once the question is settled, either way."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--network", type=Path, default=FOLDER / "digits.json")
    parser.add_argument("--case", type=Path, help='a JSON file with "image" and "label"')
    parser.add_argument("--norm", choices=NORMS, default="linf")
    parser.add_argument("--radius", type=float, default=0.01)
    parser.add_argument("--time-limit", type=float, default=60.0, help="in seconds")
    parser.add_argument("--plot", type=Path, default=Path("verification.png"))
    options = parser.parse_args(arguments)
    try:
        image, label = _case(options.case)
        classifier = load_classifier(options.network)
        verdict = verify(classifier, image, label, options.radius, options.norm, options.time_limit)
    except (OSError, ValueError) as error:
        parser.error(str(error))
    rival = max(verdict.margins, key=lambda k: verdict.margins[k][0])
    print(
        f"{verdict.answer}: within an {options.norm} distance of {options.radius:g}, class {rival} "
        f"comes closest to class {label}, with a lead of {verdict.margins[rival][0]:.6g}."
    )
    if verdict.answer != "counterexample":
        print(f"No class leads by more than {verdict.bound:.6g}.")
    plot(image, verdict, options.plot)
    return int(verdict.answer == "unknown")


if __name__ == "__main__":
    raise SystemExit(main())
