"""A model as an ONNX graph, translated layer by layer from its blueprint."""

import json
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from mfnas_jax.models import layers
from mfnas_jax.models.layers import Chain, Layer, run_network
from mfnas_jax.models.layout import Shape, joined_shape, layer_weights, output_shape
from mfnas_jax.training.model import Model

_OPSET, _IR_VERSION = 17, 8


class _Value(NamedTuple):
    name: str  # of a tensor [batch, channels, height, width]
    shape: Shape


class _Graph:
    def __init__(self, weights: dict[str, np.ndarray]) -> None:
        self._weights = weights
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[TensorProto] = []

    def op(self, kind: str, *inputs: Any, **attributes: Any) -> str:
        """Add a node. An input that is not a tensor's name becomes a constant."""
        names = []
        for value in inputs:
            if not isinstance(value, str):
                array = np.asarray(value)
                array = array.astype(np.float32 if array.dtype.kind == "f" else np.int64)
                value = f"constant{len(self.constants)}"
                self.constants.append(numpy_helper.from_array(array, value))
            names.append(value)
        self.nodes.append(helper.make_node(kind, names, [f"{kind}{len(self.nodes)}"], **attributes))
        return str(self.nodes[-1].output[0])

    def resize(self, images: str, shape: Shape, share: float) -> str:
        """The central crop and bilinear resize of `data.pixels`, as two matrix products."""
        op = self.op
        x = op("Transpose", op("Cast", images, to=TensorProto.FLOAT), perm=[0, 3, 1, 2])
        sides = op("Cast", op("Shape", x, start=2), to=TensorProto.FLOAT)
        scale = op("Mul", op("ReduceMin", op("Div", sides, np.array(shape[:2], "f"))), share)
        matrices = []
        for axis in range(2):
            side = op("Gather", sides, axis)
            offsets = np.arange(shape[axis])[:, None] + 0.5 - shape[axis] / 2
            centres = op("Add", op("Mul", offsets, scale), op("Div", side, 2.0))
            distance = op("Abs", op("Sub", op("Range", 0.5, side, 1.0), centres))
            weights = op("Relu", op("Sub", op("Max", scale, 1.0), distance))
            matrices.append(op("Div", weights, op("ReduceSum", weights, [1])))
        return op("Round", op("MatMul", op("MatMul", matrices[0], x), op("Transpose", matrices[1])))

    def chain(self, path: str, chain: Chain, x: _Value) -> _Value:
        for position, layer in enumerate(chain):
            x = _Value(self._layer(path, position, layer, x), output_shape(layer, x.shape))
        return x

    def add(self, parts: list[_Value]) -> _Value:
        total = parts[0].name
        for part in parts[1:]:
            total = self.op("Add", total, part.name)
        return _Value(total, parts[0].shape)

    def join(self, parts: list[_Value]) -> _Value:
        if len(parts) == 1:
            return parts[0]
        names, shapes = zip(*parts, strict=True)
        return _Value(self.op("Concat", *names, axis=1), joined_shape(list(shapes)))

    def _layer(self, path: str, position: int, layer: Layer, value: _Value) -> str:
        op, (x, shape) = self.op, value
        own = {
            name: self._weights[f"{path}/{name}{position}"] for name in layer_weights(layer, shape)
        }
        strides = [getattr(layer, "stride", 1)] * 2
        match layer:
            case layers.Relu():
                return op("Relu", x)
            case layers.Conv():
                kernel = own["kernel"].transpose(3, 2, 0, 1)
                return op("Conv", x, kernel, strides=strides, pads=[layer.padding] * 4)
            case layers.Depthwise():
                kernel = own["kernel"].transpose(2, 0, 1)[:, None]
                window = {"pads": [layer.padding] * 4, "dilations": [layer.dilation] * 2}
                return op("Conv", x, kernel, strides=strides, group=shape[2], **window)
            case layers.Pool(kind, size):
                pads = np.repeat(layer.padding, 2).tolist()
                name = "MaxPool" if kind == "max" else "AveragePool"
                return op(name, x, kernel_shape=[size] * 2, strides=strides, pads=pads)
            case layers.Norm():
                return op("BatchNormalization", x, *own.values(), epsilon=layer.epsilon)
            case layers.Shift():
                padded = op("Pad", x, [0, 0, 0, 0, 0, 0, 1, 1])
                return op("Slice", padded, [1, 1], [shape[0] + 1, shape[1] + 1], [2, 3])
            case layers.Zero():
                return op("Mul", op("Slice", x, [0, 0], shape[:2], [2, 3], strides), 0.0)
            case layers.Concat(branches):
                named = [(f"{path}/branch{position}_{i}", b) for i, b in enumerate(branches)]
                return self.join([self.chain(name, branch, value) for name, branch in named]).name
            case layers.Classify():
                return op("Gemm", op("Flatten", op("GlobalAveragePool", x)), *own.values())
            case layers.DropPath():
                return x
        raise NotImplementedError(f"{layer} is only used in training")


def to_onnx(model: Model) -> bytes:
    about, graph = model.description, _Graph(model.weights)
    shape = about.skeleton.image_shape
    mean, std = (np.array(values, float)[:, None, None] for values in (about.mean, about.std))
    x = graph.op(
        "Div", graph.op("Sub", graph.resize("images", shape, about.centre_share), mean), std
    )
    (logits,) = run_network(
        model.task.blueprint, _Value(x, shape), graph.chain, graph.add, graph.join
    )
    graph.nodes.append(helper.make_node("Softmax", [logits.name], ["probabilities"]))
    tensor = helper.make_tensor_value_info
    inputs = [tensor("images", TensorProto.UINT8, ["batch", "height", "width", shape[2]])]
    outputs = [tensor("probabilities", TensorProto.FLOAT, ["batch", len(about.class_names)])]
    proto = helper.make_model(
        helper.make_graph(graph.nodes, "mfnas", inputs, outputs, graph.constants),
        producer_name="mfnas-jax",
        opset_imports=[helper.make_opsetid("", _OPSET)],
        ir_version=_IR_VERSION,
    )
    facts = {"class_names": json.dumps(about.class_names), "genotype": about.genotype}
    helper.set_model_props(proto, facts)
    return bytes(proto.SerializeToString())
