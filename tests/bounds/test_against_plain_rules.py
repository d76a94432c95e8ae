"""The compiled rules agree with their plain twins so closely that a dropped term shows.

Beside any other error, an allowance for rounding is too small to compare. So the rules also run
uncompiled with a far coarser ``EPS`` and ``UP``, and there each term of each sum is dropped in
turn. ``TINY`` is left out of that, as are the fits, which both sides share.
"""

import ast
import copy
import inspect
import sys
import textwrap
from functools import cache
from types import SimpleNamespace

import numpy as np
import pytest
from graphs import CASES as GRAPHS
from graphs import N_INPUTS, make
from numba.extending import is_jitted
from numpy.testing import assert_allclose
from plain_bounds import linear, model, nonlinear, products
from rule_trials import CASES, RENUMBERING, run

from idaes_tnn.bounds import Bounder, ellipsoids, lanes, propagation

PLAIN = SimpleNamespace(
    linear=linear,
    moving=linear,
    nonlinear=nonlinear,
    products=products,
    TaylorModel=model.TaylorModel,
)


def differences(ours, theirs, share, factored=False):
    """The parts of two models that differ by more than this share of their row's size."""
    ours, theirs = model.parts(ours), model.parts(theirs)
    size = np.nan_to_num(theirs["size"], posinf=0.0).max(axis=-1, keepdims=True) + 1e-3
    scales = {"poly": size[..., None], "generators": size[..., None], "noise": 0}
    scales["ellipsoid"] = size[..., None] ** 2
    for parts in ours, theirs:  # Fresh numbers differ, so compare which rows share them.
        parts["noise"] = np.unique(np.r_[-1, parts["noise"]], return_inverse=True)[1]
        if factored:  # The Cholesky factor of a flat ellipsoid is ill-conditioned: multiply it out.
            parts["generators"], factor = np.split(parts["generators"], [1], axis=2)
            parts["ellipsoid"] = parts["ellipsoid"] + factor.mT @ factor
    return [
        name
        for name in ours
        if ours[name].shape != theirs[name].shape
        or not np.allclose(ours[name], theirs[name], rtol=0, atol=share * scales.get(name, size))
    ]


@pytest.mark.parametrize("name", CASES | RENUMBERING)
def test_each_compiled_rule_agrees_with_its_twin(name, monkeypatch):
    for seed in range(9 + 3 * (name in CASES)):
        if seed == 9:
            monkeypatch.setattr(ellipsoids, "MAX_WIDTH", 1)
        ours, theirs = run(name, seed)[1], run(name, seed, PLAIN)[1]
        assert not differences(ours, theirs, 1e-9, factored="condense" in name), seed


@pytest.mark.parametrize("order", [1, 3])
@pytest.mark.parametrize("name", GRAPHS)
def test_whole_networks_agree(name, order, monkeypatch):
    bounder = Bounder(make(name)[0])
    centre = np.random.default_rng(order).normal(size=(2, N_INPUTS))
    box = centre - 0.01, centre + 0.01
    compiled = bounder.enclose(*box, order=order)
    for attribute, plain in vars(PLAIN).items():
        monkeypatch.setattr(propagation, attribute, plain)
    for ours, theirs in zip(compiled, bounder.enclose(*box, order=order)):
        floor = 1e-13 * (1 + np.abs(theirs.coefficients).max())
        assert_allclose(ours.coefficients, theirs.coefficients, rtol=1e-7, atol=floor)
        assert_allclose(ours.remainder, theirs.remainder, rtol=1e-7, atol=floor)


@pytest.fixture
def coarse(monkeypatch):
    """Every rule as plain Python, so that nothing is compiled with these constants."""
    for name, module in list(sys.modules.items()):
        if module is lanes:  # It reads none of them.
            continue
        if name.startswith(("idaes_tnn.bounds.", "idaes_tnn.maths.", "plain_bounds.")):
            for key, value in vars(module).copy().items():
                if is_jitted(value) and value not in (lanes.times, lanes.gram):
                    monkeypatch.setattr(module, key, value.py_func)
                elif key in ("EPS", "UP"):
                    monkeypatch.setattr(module, key, 2.0**-20 + (key == "UP"))
    monkeypatch.setattr(ellipsoids, "JOINT_TERMS", 3)


MUTATED = ["ellipsoids", "linear", "model", "moving", "nonlinear", "polynomials", "products"]
LINEAR = ["add", "scale", "affine", "gather", "join_columns", "condense"]
PRODUCTS = ["multiply", "dot", "scores", "mix", "attend", "scale_rows"]
NONLINEAR = ["exp", "relu", "max", "layer_norm", "rms_norm"]
# A rule, a seed, how many boxes, and the widest row that gets an ellipsoid.
TRIALS = [
    (name, *setting)
    for setting in [(1, 4, 9), (3, 4, 9), (4, 4, 1), (7, 4, 9)]
    for name in LINEAR + PRODUCTS + NONLINEAR
    if setting[2] > 1 or name in CASES
]
TRIALS += [("exp", 5, 4, 9), ("condensed_rms_norm", 6, 4, 9)]
TRIALS += [("multiply", seed, 1, 9) for seed in (0, 1, 9, 10)]  # too narrow to vectorise
COUNTING = {"range", "slice", "np.zeros", "np.ones", "np.empty", "np.pad", "blank"}
# The terms that no comparison can see.
UNSEEN = {
    "_shifts: top",  # Any weights are sound, and these two only keep them accurate.
    "_shifts: 0.5",
    "multiply: rest += np.abs(total.poly[:, :, 0])",  # It is 0 while the range is symmetric.
}


def outcome(trial, rules):
    name, seed, boxes, widest = trial
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(ellipsoids, "MAX_WIDTH", widest)
        return run(name, seed, rules, boxes)[1]


def terms(node):
    """Each ``(sum, what is left of it, the dropped term)``. A factor ``UP`` counts as a term."""
    skipped = (ast.Subscript, ast.While, ast.Compare)  # These hold indices and choices.
    for field, value in ast.iter_fields(node):
        for child in value if isinstance(value, list) and field != "decorator_list" else [value]:
            if not isinstance(child, ast.AST) or isinstance(child, skipped):
                continue
            if isinstance(child, ast.Call) and ast.unparse(child.func) in COUNTING:
                continue
            if isinstance(child, ast.AugAssign) and isinstance(child.op, ast.Add):
                yield child, ast.Pass(), child
            elif isinstance(child, ast.BinOp):
                if isinstance(child.op, ast.Add):
                    yield child, child.right, child.left
                if isinstance(child.op, ast.Add | ast.Sub) or ast.unparse(child.right) == "UP":
                    yield child, child.left, child.right
            yield from terms(child)


def mutants(function):
    """The function's code with each of its terms dropped, and a name for that."""
    tree = ast.parse(textwrap.dedent(inspect.getsource(function))).body[0]
    tree.decorator_list = []
    for node, replacement, dropped in terms(tree):
        if not ast.unparse(dropped).startswith("TINY"):
            changed = copy.deepcopy(tree, {id(node): replacement})
            scope = {}
            exec(ast.unparse(changed), dict(function.__globals__), scope)
            yield f"{tree.name}: {ast.unparse(dropped)}", scope[tree.name].__code__


def test_a_dropped_term_is_caught(coarse, monkeypatch):
    expected, reaching = cache(lambda trial: outcome(trial, PLAIN)), {}
    for trial in TRIALS:
        called = set()
        sys.setprofile(lambda frame, *_, called=called: called.add(frame.f_code))
        try:
            found = outcome(trial, propagation)
        finally:
            sys.setprofile(None)
        assert not differences(found, expected(trial), 1e-11), trial
        for code in called:
            reaching.setdefault(code, []).append(trial)

    def caught(trial):
        try:
            return bool(differences(outcome(trial, propagation), expected(trial), 1e-9))
        except (ValueError, IndexError, TypeError):  # The term also gave the sum its shape.
            return True

    count, unseen = 0, set()
    for module in (sys.modules[f"idaes_tnn.bounds.{name}"] for name in MUTATED):
        for function in vars(module).values():
            if inspect.isfunction(function) and function.__module__ == module.__name__:
                trials = reaching.get(function.__code__, [])
                for name, code in [x for x in mutants(function) if x[0] not in UNSEEN]:
                    with monkeypatch.context() as patch:
                        patch.setattr(function, "__code__", code)
                        count += 1
                        if not (trial := next(filter(caught, trials), None)):
                            unseen.add(name)
                        else:  # It is the likeliest to catch the next term too.
                            trials.insert(0, trials.pop(trials.index(trial)))
    assert not unseen and count > 250
