"""Names every operation of an ONNX model that cannot be imported, before any of it is run."""

from __future__ import annotations

from collections.abc import Iterable

import onnx

from idaes_tnn.common.choices import listing
from idaes_tnn.importers.onnx_files import all_nodes, names_read, subgraphs
from idaes_tnn.importers.onnx_interpreter import OPERATIONS, operation
from idaes_tnn.importers.torch_tracing import TraceError

_LABEL = "the label of LinearClassifier"
_RANDOM = ("Random", "Bernoulli", "Multinomial")
# By how an operation's name begins.
_ADVICE = {
    ("TreeEnsemble",): "A tree is a step function, and a surrogate is continuous: fit a network to "
    "the same data, or to the trees' predictions, with TransformerTrainer.",
    (_LABEL, "ArgMax", "SVMClassifier"): "A class label jumps: import the probabilities or scores.",
    ("Quantize", "Dequantize", "DynamicQuantize", "QLinear", "MatMulInteger", "ConvInteger"): (
        "Quantised values jump: export the model before it is quantised."
    ),
    ("com.microsoft",): "ONNX Runtime's optimiser writes operations of its own: import the file "
    "from before it ran.",
    _RANDOM: "A surrogate is not random: export the model in evaluation mode.",
}


def check_operations(model: onnx.ModelProto, inputs: Iterable[str]) -> None:
    """Raise ``TraceError`` unless each operation is supported, or ONNX's own and on constants."""
    varying, spoilt = set(inputs), set()
    outputs = [x.name for x in model.graph.output]
    read = set(outputs).union(*map(names_read, model.graph.node))
    refused: dict[str, None] = {}
    for node in all_nodes(model.graph.node):
        name, reads = operation(node), names_read(node)
        varies = bool(reads & varying) and name not in ("Shape", "Size")
        if varies:
            varying.update(node.output)
            for body in subgraphs(node):
                # A loop's first two are its count and its condition.
                varying.update(x.name for x in body.input[2 * (name == "Loop") :])
        # The interpreter alone runs subgraphs, as it limits their steps.
        known = onnx.defs.has(name, node.domain) and not subgraphs(node)
        if name not in OPERATIONS and (varies or not known or name.startswith(_RANDOM)):
            refused[name] = None
            spoilt.update(node.output)
        elif reads & spoilt:
            spoilt.update(node.output)
        elif name == "LinearClassifier" and node.output[0] in read:
            refused[_LABEL] = None
            spoilt.add(node.output[0])
    if refused:
        advice = [
            text for starts, text in _ADVICE.items() if any(x.startswith(starts) for x in refused)
        ]
        if usable := [name for name in outputs if name not in spoilt]:
            advice.append(f"The rest of the model is imported by outputs={usable}.")
        raise TraceError(
            f"Cannot import these ONNX operations: {listing(refused, 100)}. "
            + "".join(f"{text} " for text in advice)
            + f"On values that depend on the input, these are supported: "
            f"{', '.join(sorted(OPERATIONS))}."
        )
