"""A model as ONNX with 8-bit weights and activations, by onnxruntime's own quantiser."""

import itertools
import logging
import math
import string
import tempfile
from collections import defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx
from onnx import helper, numpy_helper

from mfnas_jax.data.splits import Split
from mfnas_jax.exporting.latency import onnx_latency_ms, session_of
from mfnas_jax.exporting.onnx_graph import to_onnx
from mfnas_jax.training.evaluation import logits_at
from mfnas_jax.training.metrics import METRICS
from mfnas_jax.training.model import Model
from mfnas_jax.training.model_data import ModelData

CALIBRATION_IMAGES = 512
_BATCH = 16
_MANY_KERNELS, _SMALL_KERNEL = 100, 1000
_FLOAT = "BatchNormalization", "HardSigmoid", "Mul", "Reshape", "ReduceMean", "Softmax"
_DEFAULTS: dict[str, tuple[object, ...]] = {
    "Conv": (b"NOTSET", 1, [1, 1], [0, 0, 0, 0]),
    "MaxPool": (b"NOTSET", 0),
    "AveragePool": (b"NOTSET", 0),
}


def _raw(model: Model, pixels: np.ndarray) -> dict[str, np.ndarray]:
    """The input that an export turns into these 8-bit pixels."""
    scale = model.scale
    if scale.dtype == "uint8":
        return {"images": pixels}
    values = pixels / scale.gain + np.array(scale.low)
    return {"images": (values if scale.dtype == "float32" else values.round()).astype(scale.dtype)}


class _Calibration:
    def __init__(self, model: Model, split: Split) -> None:
        positions = np.resize(np.arange(len(split)), (-(-len(split) // _BATCH), _BATCH))
        self._inputs = (_raw(model, pixels) for pixels in split.batches(positions))

    def get_next(self) -> dict[str, np.ndarray] | None:
        return next(self._inputs, None)


def to_int8(images: ModelData) -> bytes:
    """Only the network is quantised. The resizing before it, and the softmax, stay in float.

    So do the activations of a network of many narrow layers. Converting them at each layer would
    double its time, and the nodes for that would fill a sixth of the file.
    """
    import onnxruntime

    with tempfile.TemporaryDirectory() as scratch:
        folded, options = Path(scratch, "folded.onnx"), onnxruntime.SessionOptions()
        # This level folds each BatchNorm into its convolution.
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
        options.optimized_model_filepath = str(folded)
        onnxruntime.InferenceSession(to_onnx(images.model), options, ["CPUExecutionProvider"])
        proto = onnx.load(folded)
        convolutions = sum(node.op_type == "Conv" for node in proto.graph.node)
        weights = sum(math.prod(tensor.dims) for tensor in proto.graph.initializer)
        if convolutions > max(_MANY_KERNELS, weights / _SMALL_KERNEL):
            return _compact(_with_packed_kernels(proto))
        return _compact(_calibrated(proto, images, Path(scratch)))


def _calibrated(proto: onnx.ModelProto, images: ModelData, scratch: Path) -> onnx.ModelProto:
    from onnxruntime import quantization

    for number, node in enumerate(proto.graph.node):
        node.name = f"node{number}"
    onnx.save(proto, named := scratch / "named.onnx")
    logging.disable(logging.WARNING)  # its advice to fold first, which has been done
    try:
        quantization.quantize_static(
            named,
            quantised := scratch / "int8.onnx",
            _Calibration(images.model, images.training_sample(CALIBRATION_IMAGES)),
            per_channel=True,
            reduce_range=True,  # x86 without VNNI saturates on weights of all 8 bits
            activation_type=quantization.QuantType.QUInt8,
            extra_options={"QuantizeBias": False},  # a runtime does that as it loads
            nodes_to_quantize=list(_network_nodes(proto.graph)),
        )
    finally:
        logging.disable(logging.NOTSET)
    return onnx.load(quantised)


def _with_packed_kernels(proto: onnx.ModelProto) -> onnx.ModelProto:
    """The float model, with every kernel but the first in 8 bits and a scale for each filter.

    Kernels of one shape share a tensor, and a runtime unpacks it once, as it loads the model.
    """
    graph, nodes = proto.graph, []
    tensors = {tensor.name: tensor for tensor in graph.initializer}
    kernels = [node.input[1] for node in graph.node if node.op_type == "Conv"][1:]
    by_shape = defaultdict(list)
    for name in dict.fromkeys(kernels):
        by_shape[tuple(tensors[name].dims)].append(name)
    for shape, names in by_shape.items():
        filters = np.concatenate([numpy_helper.to_array(tensors.pop(name)) for name in names])
        steps = np.abs(filters).max(axis=(1, 2, 3), keepdims=True).clip(1e-30) / 127
        levels, scales, cast, whole = (f"{shape} {part}" for part in range(4))
        tensors[levels] = numpy_helper.from_array(np.rint(filters / steps).astype(np.int8), levels)
        tensors[scales] = numpy_helper.from_array(steps, scales)
        nodes += [
            helper.make_node("Cast", [levels], [cast], to=onnx.TensorProto.FLOAT),
            helper.make_node("Mul", [cast, scales], [whole]),
            helper.make_node("Split", [whole], names),
        ]
    ends = graph.name, graph.input, graph.output
    graph.CopyFrom(helper.make_graph([*nodes, *graph.node], *ends, list(tensors.values())))
    return proto


def _network_nodes(graph: onnx.GraphProto) -> Iterator[str]:
    """What follows the first convolution, less the layers with no 8-bit form.

    That convolution stays in float: it is small, and OpenVINO fails to compile it in 8 bits.
    """
    first = next(node for node in graph.node if node.op_type == "Conv")
    inside = set(first.output)
    for node in graph.node:
        if inside.intersection(node.input):
            inside.update(node.output)
            if node.op_type not in _FLOAT:
                yield node.name


def _is_default(node: onnx.NodeProto, attribute: onnx.AttributeProto) -> bool:
    usual = _DEFAULTS.get(node.op_type, ())
    return bool(usual) and helper.get_attribute_value(attribute) in usual


def _compact(proto: onnx.ModelProto) -> bytes:
    """In a narrow network, long names and repeated constants would outweigh the weights."""
    graph = proto.graph
    del graph.value_info[:]
    used = {domain for node in graph.node for domain in ("", node.domain)}
    opsets = [opset for opset in proto.opset_import if opset.domain in used]
    del proto.opset_import[:]
    proto.opset_import.extend(opsets)
    letters = (itertools.product(string.ascii_letters, repeat=n) for n in itertools.count(1))
    short = map("".join, itertools.chain.from_iterable(letters))
    names = {value.name: value.name for value in (*graph.input, *graph.output)} | {"": ""}
    alike: dict[bytes, onnx.TensorProto] = {}
    for tensor in graph.initializer:
        old, tensor.name = tensor.name, ""
        first = alike.setdefault(tensor.SerializeToString(), tensor)
        first.name = names[old] = first.name or next(short)
    for index in reversed([i for i, tensor in enumerate(graph.initializer) if not tensor.name]):
        del graph.initializer[index]
    for node in graph.node:
        node.ClearField("name")
        if not node.domain:
            node.ClearField("domain")
        stated = [a for a in node.attribute if not _is_default(node, a)]
        del node.attribute[:]
        node.attribute.extend(stated)
        for ends in (node.input, node.output):
            ends[:] = [names[e] if e in names else names.setdefault(e, next(short)) for e in ends]
    return bytes(proto.SerializeToString())


class Figures(NamedTuple):
    size: int
    latency_ms: float
    accuracy: float | None  # by the model's metric, on the images that it has not learned from


def figures(images: ModelData, files: Mapping[str, bytes]) -> dict[str, Figures]:
    """Of ONNX files of the model, as onnxruntime runs them here."""
    model, test = images.model, None
    if len(images.unseen[1]):
        test = model.split(images.unseen)

    def accuracy(content: bytes, test: Split) -> float:
        session = session_of(content, threads=0)
        run = lambda pixels: session.run(None, _raw(model, pixels))[0]  # noqa: E731
        outputs = logits_at(run, test, np.arange(len(test)), _BATCH)
        return METRICS[model.description.metric](outputs, test.labels)

    return {
        name: Figures(
            len(content), onnx_latency_ms(model, content), accuracy(content, test) if test else None
        )
        for name, content in files.items()
    }
