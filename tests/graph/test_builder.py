"""The builder folds, shares and drops work, and refuses what is not a network."""

import copy

import numpy as np
import pytest

from idaes_tnn.graph import Graph, GraphBuilder, Node, evaluate, select_outputs


def operations(graph):
    return [node.op for node in graph.nodes]


def test_constants_are_folded_and_dead_nodes_dropped():
    b = GraphBuilder(2)
    b.elementwise("exp", b.input)
    shift = b.softmax(b.layer_norm(np.array([1.0, 3.0]), 1e-12))
    graph = b.build(b.add(b.input, shift))
    assert operations(graph) == ["input", "scale"]
    assert evaluate(graph, [[0, 0]])[0, 1] == pytest.approx(1 / (1 + np.exp(-2)))


def test_repeated_work_and_weights_are_shared_and_private():
    b, weight = GraphBuilder(2), np.eye(2)
    once = b.affine(b.input, weight)
    assert b.affine(b.input, weight.copy()) == once
    graph = b.build(b.affine(once, weight.copy()))
    assert graph.nodes[1].params["weight"] is graph.nodes[2].params["weight"]
    weight[0, 0] = 5
    assert evaluate(graph, [[1, 2]]).tolist() == [[1, 2]]
    assert copy.deepcopy(graph) is graph


def test_selecting_outputs_drops_the_work_of_the_others():
    b = GraphBuilder(2)
    graph = b.build(b.concatenate([b.elementwise(f, b.input) for f in ("exp", "sin", "cos")], 0))
    kept = select_outputs(graph, [5, 0])
    assert {node.params.get("function") for node in kept.nodes} == {None, "exp", "cos"}
    assert evaluate(kept, [[1, 2]])[0] == pytest.approx([np.cos(2), np.e])


def test_nan_in_weights_names_the_layer():
    b = GraphBuilder(1)
    with b.scope("encoder"), b.scope("fc1"):
        y = b.affine(b.input, [[np.nan]])
    with pytest.raises(ValueError, match=r"encoder\.fc1.*NaN.*weight"):
        b.build(y)


def test_a_graph_past_the_size_limit_is_refused():
    b = GraphBuilder(1)
    with pytest.raises(ValueError, match="too large.*limit"):
        b.broadcast(b.input, (100_000, 100_000))


@pytest.mark.parametrize(
    "node",
    [
        Node("unheard_of", (0,), (2,)),
        Node("add", (0, 1), (2,)),
        Node("gather", (0,), (1,), {"index": np.array([2])}),
        Node("scale", (0,), (2,), {"factor": np.ones(3), "shift": np.zeros(1)}),
        Node("softmax", (0,), (2,), {"mask": np.zeros(2, bool)}),
        Node("layer_norm", (0,), (2,), {"eps": 0.0, "centre": True}),
        Node("max", (0,), (2,)),
    ],
)
def test_malformed_nodes_are_refused(node):
    with pytest.raises(ValueError, match=node.op):
        Graph((Node("input", (), (2,)), node))
