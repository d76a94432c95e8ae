"""The operations on ONNX's own node cases, against the outputs that ONNX publishes with them."""

import re
import warnings
from collections import Counter
from importlib import import_module
from pkgutil import iter_modules
from unittest import mock

import numpy as np
import pytest
from onnx_models import onnx, onnxruntime, parsed, saved, values

from idaes_tnn import TransformerSurrogate
from idaes_tnn.graph import evaluate
from idaes_tnn.importers.agreement import Trials, box
from idaes_tnn.importers.onnx_interpreter import OPERATIONS
from idaes_tnn.importers.onnx_models import trace_model

# How many of the floating-point inputs depend on the surrogate's input, where that is not one.
VARYING = dict.fromkeys(("Add", "Sub", "Mul", "Div", "Sum", "Mean", "Max", "Min", "Concat"), 9)
VARYING |= dict.fromkeys(("MatMul", "Gemm", "Einsum", "Where", "PRelu", "Attention"), 3)
VARYING |= {"ScatterND": 2, "ScatterElements": 2, "Scan": 2}
FIRST_OUTPUT_ONLY = ("LayerNormalization", "Dropout", "MaxPool")
# What may be refused, by its message.
REFUSALS = {
    "Attention": "hides every entry of a row|infinity in its shift",
    "BatchNormalization": "the batch's statistics",
    "Dropout": "random in training mode",
    "Erf": "part of a GELU",
    "Resize": "a crop|keep_aspect_ratio_policy",
    "Scan": "from opset 9",
    "ScatterElements": "without a reduction",
    "ScatterND": "without a reduction",
}
# These models, and the exported ones, have the operations with no small case on real numbers.
OWN_CASES = [
    "a = Mish(x) b = Trilu<upper=0>(a) c = CastLike(two, b) y = Mul(b, c)",
    "s = SplitToSequence<axis=2, keepdims=0>(x) a = SequenceAt(s, one) e = SequenceEmpty() "
    "f = SequenceInsert(e, a) b = Sin(a) g = SequenceInsert(f, b, zero) "
    "y = ConcatFromSequence<axis=1, new_axis=1>(g)",
    "s = SequenceConstruct(x, x) n = SequenceLength(s) m = Size(x) t = Equal(n, m) "
    "y = If<then_branch=a () => (float[] p) { p = Neg(x) }, "
    "else_branch=b () => (float[] q) { q = Exp(x) }>(t)",
    "a = IsNaN(x) b = IsInf(x) c = Or(a, b) d = Not(c) s = Sin(x) e = Less(s, two) f = And(d, e) "
    "g = Greater(s, two) h = GreaterOrEqual(s, two) i = LessOrEqual(two, s) j = Or(g, h) "
    "k = Or(j, i) u = Where(f, x, s) y = Where(k, two, u)",
    "a = Flatten(x) b = Sin(a) y = ai.onnx.ml.FeatureVectorizer<inputdimensions=[8, 8]>(a, b)",
]
EXPORTED = {"Erf", "Shape", "Imputer", "Normalizer", "Scaler", "SVMRegressor"}
EXPORTED |= {"LinearClassifier", "LinearRegressor"}
LARGEST = 2000


def real(x):
    return x.dtype in (np.float16, np.float32, np.float64) and x.size > 0


def cases():
    """Importing a module makes its cases, so only those of our operations are imported."""
    node = import_module("onnx.backend.test.case.node")
    wanted = tuple(name.lower() for name in OPERATIONS)
    with warnings.catch_warnings(), mock.patch.object(node, "import_recursive"):
        warnings.simplefilter("ignore")
        for _, name, _ in iter_modules(node.__path__):
            letters = name.replace("_", "")
            if letters in wanted or any(x.startswith(letters) for x in wanted if len(letters) > 7):
                import_module(f"{node.__name__}.{name}")
        import_module(f"{node.__name__}.ai_onnx_ml.array_feature_extractor")
        return [case for case in node.collect_testcases(None) if "expanded" not in case.name]


def arrays(given):
    plain = (onnx.numpy_helper.to_array(x) if isinstance(x, onnx.TensorProto) else x for x in given)
    return [np.asarray(x if isinstance(x, (np.ndarray, np.generic)) else None) for x in plain]


def passes(case):
    """Whether the case was run. It fails unless it agrees, or is refused for a known reason."""
    graph = case.model.graph
    op, (inputs, expected) = graph.node[0].op_type, map(arrays, case.data_sets[0])
    fixed = {declared.name: x for declared, x in zip(graph.input, inputs)}
    varying = [name for name, x in fixed.items() if real(x)][: VARYING.get(op, 1)]
    if op in FIRST_OUTPUT_ONLY:
        del graph.output[1:], expected[1:]
    if not varying or not all(map(real, expected)) or max(x.size for x in inputs) > LARGEST:
        return False
    if any(x.dtype == object or 0 in x.shape for x in inputs):
        return False
    free = {name: fixed.pop(name) for name in varying}
    point = np.concatenate(list(free.values()), axis=None, dtype=float)[None]
    try:
        traced = trace_model(case.model, free, fixed, Trials(point, 1, box(None, point.size)))
    except ValueError as error:
        assert re.search(REFUSALS.get(op, "$^"), str(error)), case.name
        return False
    theirs = np.concatenate(expected, axis=None)
    # The published outputs are rounded at each step in their own type, and ours are not.
    rounding = 8 * np.finfo(expected[0].dtype).eps * np.abs(theirs[np.isfinite(theirs)]).max()
    with np.errstate(all="ignore"):
        ours = evaluate(traced.graph, point)[0]
    np.testing.assert_allclose(ours, theirs, case.rtol, case.atol + rounding, err_msg=case.name)
    return True


def test_onnx_s_node_cases():
    run = Counter(
        op
        for case in cases()
        if (op := case.model.graph.node[0].op_type) in OPERATIONS and passes(case)
    )
    assert run.total() >= 570
    assert OPERATIONS - run.keys() <= EXPORTED | set(re.findall(r"\w+", " ".join(OWN_CASES)))


@pytest.mark.parametrize("body", OWN_CASES)
def test_the_other_operations_agree_with_onnx_runtime(tmp_path, body):
    model = parsed(body, opset=18, zero=0, one=1, two=2.0)
    x = np.random.default_rng(0).normal(size=(1, 2, 4)).astype(np.float32)
    (theirs,) = onnxruntime.InferenceSession(model.SerializeToString()).run(None, {"x": x})
    ours = values(TransformerSurrogate.from_onnx(saved(tmp_path, model)), x)
    np.testing.assert_allclose(ours[0], theirs.ravel(), atol=1e-6)
