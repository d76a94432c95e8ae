"""Small ONNX files, written in ONNX's text form or exported, and checks on their imports."""

import warnings
from collections import Counter

import numpy as np
import pytest
import torch

from idaes_tnn import TransformerSurrogate
from idaes_tnn.graph import evaluate

onnx = pytest.importorskip("onnx")
onnxruntime = pytest.importorskip("onnxruntime")


def parsed(
    body, signature="(float[N,2,4] x) => (float[?,?,?] y)", opset=13, functions="", **arrays
):
    """A model whose weights are ``arrays``; those that are not integers are float32."""
    model = onnx.parser.parse_model(
        f'<ir_version: 10, opset_import: ["": {opset}, "ai.onnx.ml": 1, "own": 1]>'
        f"main {signature} {{ {body} }} {functions}"
    )
    for name, value in arrays.items():
        array = np.asarray(value)
        array = array.astype(np.float32) if array.dtype.kind == "f" else array
        model.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
    return model


def saved(folder, model):
    path = folder / "model.onnx"
    path.write_bytes(model.SerializeToString())
    return path


def imported(folder, *args, **options):
    return TransformerSurrogate.from_onnx(saved(folder, parsed(*args, **options)))


def exported(folder, module, *example, **options):
    path = folder / "exported.onnx"
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(module.eval(), example, path, **{"dynamo": False} | options)
    return path


def values(surrogate, rows):
    return evaluate(surrogate.graph, np.asarray(rows, dtype=float).reshape(len(rows), -1))


def nonlinear(surrogate):
    """How many of each nonlinear operation its graph has."""
    linear = ("input", "constant", "affine", "scale", "add", "gather", "concatenate", "matmul")
    nodes = (node for node in surrogate.graph.nodes if node.op not in linear)
    return Counter(node.params.get("function", node.op) for node in nodes)
