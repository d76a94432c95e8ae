"""Reads an ONNX file into one self-contained model, with no data from outside its folder."""

from __future__ import annotations

import math
import os
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError, Message
from onnx import GraphProto, ModelProto, NodeProto, TensorProto, external_data_helper, inliner
from onnx.checker import ValidationError

from idaes_tnn.common.choices import check_known
from idaes_tnn.common.labels import checked_labels
from idaes_tnn.graph.core import check_size
from idaes_tnn.importers.base import LARGEST_WEIGHTS, check_bytes

OLDEST_OPSET = 7  # Earlier ones broadcast by other rules, and ONNX Runtime does not run them.
_FOREIGN = "nonstandard"
# TensorFlow's GELU has this, and tf2onnx leaves it in the file.
_ERFC = "Erfc (x) => (y) { one = Constant<value = float {1}>() erf = Erf(x) y = Sub(one, erf) }"


def load(source: str | os.PathLike[str], outputs: Sequence[str] | None) -> ModelProto:
    """The checked model, with its functions inlined, and only the nodes that ``outputs`` need."""
    if not isinstance(source, (str, os.PathLike)):
        raise TypeError(
            f"from_onnx takes the path of a file, not a {type(source).__name__}. Save the model "
            "with onnx.save(model, 'model.onnx')."
        )
    path = Path(source)
    if path.exists() and not path.is_file():
        raise ValueError(f"{path} is not a file. Give the path of the .onnx file.")
    check_bytes(str(path), path.stat().st_size, LARGEST_WEIGHTS)
    try:
        model = onnx.load_model_from_string(path.read_bytes())
        _load_tensors(model, path)
        _set_apart(model)
        onnx.checker.check_model(model)
        check_size(nodes=_inlined_size(model))
        model = inliner.inline_local_functions(model, convert_version=True)
    # A name that is not UTF-8 arrives as bytes, which gives one of the last two.
    except (DecodeError, ValidationError, RuntimeError, UnicodeError, TypeError) as error:
        raise ValueError(
            f"{path} is damaged, or is not an ONNX model that onnx {onnx.__version__} reads: "
            f"{str(error).strip()[:300]}. Export it again, or upgrade onnx."
        ) from error
    if (version := opsets(model).get("", OLDEST_OPSET)) < OLDEST_OPSET:
        raise ValueError(
            f"{path} has opset {version}, and the oldest that is read is {OLDEST_OPSET}. Export "
            "it again, or use onnx.version_converter."
        )
    _keep(model.graph, outputs)
    return model


def external_files(source: str | os.PathLike[str]) -> set[Path]:
    """The data files that a model names, none of which is opened. ``load`` reports any damage."""
    path = Path(source)
    check_bytes(str(path), path.stat().st_size, LARGEST_WEIGHTS)
    try:
        tensors = _tensors(onnx.load_model_from_string(path.read_bytes()))
        entries = [entry for tensor in tensors for entry in tensor.external_data]
    except DecodeError:
        return set()
    return {path.parent / str(entry.value) for entry in entries if entry.key == "location"}


def opsets(model: ModelProto) -> dict[str, int]:
    return {"" if x.domain == "ai.onnx" else x.domain: x.version for x in model.opset_import}


def subgraphs(node: NodeProto) -> list[GraphProto]:
    return [attribute.g for attribute in node.attribute if attribute.HasField("g")]


def all_nodes(nodes: Iterable[NodeProto]) -> Iterator[NodeProto]:
    """The nodes, each followed by those of its branches or its body."""
    for node in nodes:
        yield node
        for graph in subgraphs(node):
            yield from all_nodes(graph.node)


def names_read(node: NodeProto) -> set[str]:
    """The node's inputs, and whatever its branches or its body read."""
    nodes = list(all_nodes([node]))
    returned = (x.name for inner in nodes for graph in subgraphs(inner) for x in graph.output)
    return {*returned, *(name for inner in nodes for name in inner.input)} - {""}


def _tensors(message: Message) -> Iterator[TensorProto]:
    """Wherever they are: onnx's own walk leaves out sparse tensors and attributes' defaults."""
    if isinstance(message, onnx.SparseTensorProto):
        check_size(weights=math.prod(message.dims))
    for field, value in message.ListFields():
        if field.message_type is not None:
            for part in [value] if isinstance(value, Message) else value:
                yield from [part] if isinstance(part, TensorProto) else _tensors(part)


def _load_tensors(model: ModelProto, path: Path) -> None:
    """Bring external data into the model, so that nothing that gets the model opens a file."""
    tensors = list(_tensors(model))
    check_size(weights=sum(abs(math.prod(tensor.dims)) for tensor in tensors))
    folder, size = path.parent.resolve(), 0
    for tensor in filter(external_data_helper.uses_external_data, tensors):
        where = external_data_helper.ExternalDataInfo(tensor)
        name = Path(where.location)
        file = folder / name
        if name.anchor or ".." in name.parts or os.path.realpath(file) != str(file):
            raise ValueError(
                f"{path} takes external data from {where.location!r}, which is outside its folder "
                "or behind a link, and is not read. Copy the model and its data into one folder, "
                "or save it as one file."
            )
        if not file.is_file():
            raise FileNotFoundError(
                f"{path} keeps external data in {where.location!r}, which is missing. Copy that "
                "file into the model's folder."
            )
        size += where.length or file.stat().st_size
        check_bytes(f"The external data of {path}", size, LARGEST_WEIGHTS)
        external_data_helper.load_external_data_for_tensor(tensor, str(folder))
        tensor.data_location = TensorProto.DEFAULT
        tensor.ClearField("external_data")


def _set_apart(model: ModelProto) -> None:
    """Give a domain to operations that only claim to be ONNX's. The checker stops at the first."""
    local = {(f.domain, f.name) for f in model.functions}
    foreign = [
        node
        for node in all_nodes(model.graph.node)
        if node.domain in ("", "ai.onnx.ml")
        and not (onnx.defs.has(node.op_type, node.domain) or (node.domain, node.op_type) in local)
    ]
    for node in foreign:
        node.domain = _FOREIGN
    if foreign:
        header = f'<domain: "{_FOREIGN}", opset_import: ["": {opsets(model).get("", 13)}]>'
        model.functions.append(onnx.parser.parse_function(header + _ERFC))
        model.opset_import.add(domain=_FOREIGN, version=1)
        model.ir_version = max(model.ir_version, 8)  # The first with functions.


def _inlined_size(model: ModelProto) -> int:
    """Counted beforehand, as a few functions that call each other can unfold without limit."""
    bodies = {(f.domain, f.name, f.overload): f.node for f in model.functions}

    def count(nodes: Iterable[NodeProto]) -> int:
        return sum(call((n.domain, n.op_type, n.overload)) for n in all_nodes(nodes))

    @cache
    def call(function: tuple[str, str, str]) -> int:
        return max(1, count(bodies.get(function, ())))

    return count(model.graph.node)


def _keep(graph: GraphProto, outputs: Sequence[str] | None) -> None:
    known = [x.name for x in graph.output]
    kept = known if outputs is None else checked_labels(outputs, "outputs")
    check_known(kept, known, "outputs")
    if not kept:
        raise ValueError("There is no output to import. Name at least one in outputs.")
    needed, nodes = set(kept), []
    for node in reversed(graph.node):
        if needed.intersection(node.output):
            needed |= names_read(node)
            # This only pairs a classifier's probabilities with the names of its classes.
            zipped = (node.domain, node.op_type) == ("ai.onnx.ml", "ZipMap")
            nodes.append(
                onnx.helper.make_node("Identity", node.input, node.output) if zipped else node
            )
    for field in ("node", "output", "value_info"):
        graph.ClearField(field)
    graph.node.extend(reversed(nodes))
    graph.output.extend(map(onnx.helper.make_empty_tensor_value_info, kept))
