"""ONNX files that are damaged, too large, or use what cannot be imported; and external data."""

import sys

import numpy as np
import pytest
from onnx_models import imported, onnx, onnxruntime, parsed, saved, values

from idaes_tnn import TransformerSurrogate
from idaes_tnn.importers import onnx_ops_maths

from_onnx = TransformerSurrogate.from_onnx
VECTOR = "(float[2] x) => (float[?] y)"
WEIGHTS = np.array([2, 3], np.float32)


def external(location, in_branch=False):
    body = "y = Mul(x, w)"
    if in_branch:
        branch = "g () => (float[2] z) { w = Constant<value=float[2] {0, 0}>() z = Mul(x, w) }"
        body = f"y = If<then_branch={branch}, else_branch=h () => (float[2] z) {{ z = Neg(x) }}>(t)"
    model = parsed(body, VECTOR, **{"t": True} if in_branch else {"w": WEIGHTS})
    graph = model.graph
    tensor = (
        graph.node[0].attribute[0].g.node[0].attribute[0].t if in_branch else graph.initializer[0]
    )
    tensor.CopyFrom(onnx.TensorProto(name="w", dims=[2], data_type=1, data_location="EXTERNAL"))
    tensor.external_data.add(key="location", value=location)
    return model


@pytest.mark.parametrize("in_branch", [False, True])
def test_external_data_is_read_from_below_the_model_s_folder(tmp_path, in_branch):
    (tmp_path / "data").mkdir()
    WEIGHTS.tofile(tmp_path / "data/w.bin")
    surrogate = from_onnx(saved(tmp_path, external("data/w.bin", in_branch)))
    assert values(surrogate, [[1, 1]]).tolist() == [[2, 3]]


@pytest.mark.parametrize("in_branch", [False, True])
@pytest.mark.parametrize("location", ["{}/w.bin", "../w.bin", "link.bin", "linked/w.bin"])
def test_external_data_elsewhere_is_never_read(tmp_path, monkeypatch, location, in_branch):
    WEIGHTS.tofile(tmp_path / "w.bin")
    (folder := tmp_path / "model").mkdir()
    (folder / "link.bin").symlink_to(tmp_path / "w.bin")
    (folder / "linked").symlink_to(tmp_path)
    monkeypatch.delattr(onnx.external_data_helper, "load_external_data_for_tensor")
    monkeypatch.delattr(onnxruntime, "InferenceSession")
    with pytest.raises(ValueError, match="outside its folder or behind a link"):
        from_onnx(saved(folder, external(location.format(tmp_path), in_branch)))


def test_external_data_that_is_missing_short_or_huge(tmp_path):
    path = saved(tmp_path, external("w.bin"))
    with pytest.raises(FileNotFoundError, match="'w.bin', which is missing"):
        from_onnx(path)
    for size, message in [(4, "damaged"), (12, "damaged"), (2**31, "external data .* too large")]:
        with (tmp_path / "w.bin").open("wb") as file:
            file.truncate(size)
        with pytest.raises(ValueError, match=message):
            from_onnx(path)


def test_damaged_files(tmp_path):
    whole = parsed("y = Mul(x, w)", VECTOR, w=WEIGHTS).SerializeToString()
    unsorted = parsed("y = Neg(z) z = Neg(x)", VECTOR).SerializeToString()
    for content in [b"", b"T,P\n1,2\n", whole[: len(whole) // 2], unsorted]:
        (path := tmp_path / "model.onnx").write_bytes(content)
        with pytest.raises(ValueError, match="model.onnx is damaged, or is not an ONNX model"):
            from_onnx(path)
    with path.open("wb") as file:
        file.truncate(2**31)
    with pytest.raises(ValueError, match="model.onnx is too large"):
        from_onnx(path)


def test_a_file_with_any_byte_changed_is_imported_or_refused(tmp_path):
    whole = parsed("z = Mul(x, w) y = Softmax<axis=0>(z)", VECTOR, w=WEIGHTS).SerializeToString()
    rng, refused = np.random.default_rng(0), 0
    for position in range(len(whole)):
        content = bytearray(whole)
        content[position] = rng.integers(256)
        (path := tmp_path / "model.onnx").write_bytes(content)
        try:
            from_onnx(path)
        except ValueError:
            refused += 1
    assert len(whole) / 2 < refused < len(whole)


LOOP = (
    "y = Loop<body=g (int64 i, bool c, float[2] a) => (bool c, float[2] b) "
    "{ b = Mul(a, x) }>(n, t, x)"
)
DOUBLING = " ".join(
    f'<domain: "own", opset_import: ["": 13, "own": 1]> f{k} (a) => (c) '
    + (f"{{ b = own.f{k - 1}(a) c = own.f{k - 1}(b) }}" if k else "{ c = Neg(a) }")
    for k in range(40)
)


@pytest.mark.parametrize(
    ("body", "options"),
    [
        ("z = ConstantOfShape(n) y = Add(x, z)", {"n": [10**6, 10**6, 2]}),
        ("z = ConstantOfShape(n) y = Add(x, z)", {"n": [2**40, 2**40, 2]}),
        ("y = Expand(x, n)", {"n": [10**12, 2]}),
        ("y = Tile(x, n)", {"n": [10**12]}),
        ("y = Tile(x, n)", {"n": [2**62]}),
        ("m = Mul(n, n) y = Pad(x, m)", {"n": [0, 10**6]}),
        ("z = Range(a, b, c) y = Concat<axis=0>(x, z)", {"a": 0.0, "b": 1e12, "c": 1.0}),
        ("z = Range(a, b, c) y = Concat<axis=0>(x, z)", {"a": 0.0, "b": 1e30, "c": 1.0}),
        ("z = Add(a, b) y = Add(x, z)", {"a": np.ones((10**5, 1, 1)), "b": np.ones((10**5, 1))}),
        (LOOP, {"n": 10**12, "t": True}),
        ("y = own.f39(x)", {"functions": DOUBLING}),
        ("y = Neg(x)", {"signature": "(float[N,1000000,1000000] x) => (float[?] y)"}),
    ],
)
def test_huge_shapes_are_refused_before_they_are_made(tmp_path, body, options):
    with pytest.raises(ValueError, match="too large|too big|overflow|size exceeded"):
        imported(tmp_path, body, **{"signature": VECTOR} | options)


def test_a_weight_that_declares_a_huge_shape(tmp_path):
    model = parsed("y = Mul(x, w)", VECTOR, w=WEIGHTS)
    model.graph.initializer[0].dims[0] = 10**12
    with pytest.raises(ValueError, match="too large.*weights"):
        from_onnx(saved(tmp_path, model))


def test_a_loop_is_unrolled(tmp_path):
    surrogate = imported(tmp_path, LOOP, VECTOR, n=2, t=True)
    assert values(surrogate, [[2, 3]]).tolist() == [[8, 27]]


def test_every_unknown_operation_is_named_at_once(tmp_path):
    body = (
        "a = Floor(x) b = own.Magic(a) c = Wave(b) r = RandomNormal<shape=[2]>() d = Round(w) "
        "unread = Ceil(x) y = Sum(c, r, d)"
    )
    names = "'Floor', 'own.Magic', 'nonstandard.Wave', 'RandomNormal'"
    with pytest.raises(ValueError, match=f"operations: {names}\\. .*supported: Abs, Add, "):
        imported(tmp_path, body, VECTOR, w=WEIGHTS)


@pytest.mark.parametrize(
    ("body", "options", "message"),
    [
        ("y = Mul(x, w)", {"w": [1, np.nan]}, "NaN or infinity in the weights 'w'"),
        ("y = Add(x, w)", {"w": np.ones(3)}, r"node 'y' \(Add\)"),
        ("y = Neg(x)", {"opset": 6}, "opset 6"),
        ("y = Neg(x)", {"opset": 1000}, "upgrade onnx"),
        ("i = Cast<to=7>(x) y = Cast<to=1>(i)", {}, r"'i' \(Cast\).*depend on the data"),
        ("t = Less(x, w) y = Where(t, w, v)", {"w": 1.0, "v": 2.0}, r"'t' \(Less\)"),
    ],
)
def test_other_refusals_name_their_cause(tmp_path, body, options, message):
    with pytest.raises(ValueError, match=message):
        imported(tmp_path, body, VECTOR, **options)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"outputs": ["Y"]}, "Did you mean 'y'"),
        ({"input_shapes": {"X": [2]}}, "Did you mean 'x'"),
        ({"input_shapes": {"x": [3]}}, "does not fit"),
        ({"constants": {"x": [1, 2]}}, "no input that is left free"),
        ({"input_labels": ["T"]}, r"needs 2, for 'x' \[2\]"),
    ],
)
def test_wrong_arguments(tmp_path, options, message):
    with pytest.raises(ValueError, match=message):
        from_onnx(saved(tmp_path, parsed("y = Neg(x)", VECTOR)), **options)


def test_a_guard_against_a_zero_scale_is_kept_as_a_jump(tmp_path):
    body = "m = ReduceMean(x) t = Equal(m, zero) s = Where(t, one, m) y = Div(x, s)"
    surrogate = imported(tmp_path, body, VECTOR, zero=0.0, one=1.0)
    surrogate.check_box([1, 1], [2, 2])
    with pytest.raises(ValueError, match="jump"):
        surrogate.check_box([-1, -1], [2, 2])


def test_a_wrong_rule_is_caught_by_onnx_runtime(tmp_path, monkeypatch):
    from idaes_tnn.importers import onnx_interpreter

    monkeypatch.setitem(
        onnx_interpreter._RULES, "Tanh", lambda x: onnx_ops_maths.RULES["Tanh"](x) * 1.001
    )
    with pytest.raises(ValueError, match="differs from the model"):
        imported(tmp_path, "y = Tanh(x)", VECTOR)


def test_the_extra_is_named_where_it_is_missing(monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    monkeypatch.delitem(sys.modules, "idaes_tnn.importers.onnx_models", raising=False)
    with pytest.raises(ImportError, match=r"idaes-tnn\[onnx\]"):
        from_onnx("model.onnx")
