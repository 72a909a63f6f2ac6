"""Result-preserving graph rewrites for ONNX Runtime's integer kernels.

Those kernels use channels-last layout. The transposes inserted here cancel those that ONNX Runtime inserts.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import GraphProto, NodeProto, helper, numpy_helper

_NCHW_TO_NHWC, _NHWC_TO_NCHW = [0, 2, 3, 1], [0, 3, 1, 2]
_NORMALIZATION_OPS = ["Transpose", "Cast", "Sub", "Div"]


def get_constants(graph: GraphProto) -> dict[str, NDArray[Any]]:
    return {initializer.name: numpy_helper.to_array(initializer) for initializer in graph.initializer}


def get_attributes(node: NodeProto) -> dict[str, Any]:
    return {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}


def find_normalization_nodes(graph: GraphProto) -> list[NodeProto] | None:
    """Return the nodes that compute (pixels - mean) / std, or None if the graph does not start with them."""
    chain, name = [], graph.input[0].name
    for op_type in _NORMALIZATION_OPS:
        consumers = [node for node in graph.node if name in node.input and node.op_type != "Shape"]
        if [node.op_type for node in consumers] != [op_type]:
            return None
        chain += consumers
        name = consumers[0].output[0]
    return chain


class _Replacement:
    """Builds nodes that replace `old_nodes` and produce the output of the last one."""

    def __init__(self, graph: GraphProto, old_nodes: list[NodeProto]) -> None:
        self._graph, self._old_nodes, self._output = graph, old_nodes, old_nodes[-1].output[0]
        self._nodes: list[NodeProto] = []

    def add_constant(self, value: Any) -> str:
        name = f"{self._output}_constant_{len(self._graph.initializer)}"
        self._graph.initializer.append(numpy_helper.from_array(np.asarray(value), name))
        return name

    def add_node(self, op_type: str, *inputs: str, **options: Any) -> str:
        name = f"{self._output}_step_{len(self._nodes)}"
        self._nodes.append(helper.make_node(op_type, inputs, [name], name, **options))
        return name

    def add_reshape(self, x: str, reference: str, multipliers: list[int], divisors: list[int]) -> str:
        """Reshape `x` to the shape of `reference`, scaled per axis by `multipliers` / `divisors`."""
        shape = self.add_node("Mul", self.add_node("Shape", reference), self.add_constant(multipliers))
        return self.add_node("Reshape", x, self.add_node("Div", shape, self.add_constant(divisors)))

    def replace_nodes(self, channels_last: str) -> None:
        self.add_node("Transpose", channels_last, perm=_NHWC_TO_NCHW)
        self._nodes[-1].output[0] = self._output
        insert_index = list(self._graph.node).index(self._old_nodes[-1])
        for node in reversed(self._nodes):
            self._graph.node.insert(insert_index, node)
        for node in self._old_nodes:
            self._graph.node.remove(node)


def widen_stem(graph: GraphProto) -> None:
    """Feed the raw input bytes to the first convolution, with four pixels and two outputs per cell.

    The fast kernel needs a multiple of four channels. The input must be quantized with its normalization
    parameters.
    """
    constant_values, chain = get_constants(graph), find_normalization_nodes(graph)
    stem = next(node for node in graph.node if node.op_type == "QLinearConv")
    weights, options = constant_values[stem.input[3]], get_attributes(stem)
    expected_options = {"strides": [2, 2], "pads": [1, 1, 1, 1]}
    if not chain or weights.shape[1:] != (3, 3, 3) or not expected_options.items() <= options.items():
        return
    # Outputs 2i and 2i + 1 read pixels 3 to 5 and 5 to 7 of cells i - 1 and i.
    padded_weights = np.concatenate([np.pad(weights, [(0, 0)] * 3 + [(left, 5 - left)]) for left in (3, 5)])
    cells = padded_weights.reshape(-1, 3, 3, 2, 4).transpose(0, 4, 1, 2, 3).reshape(-1, 12, 3, 2)
    quantiser = next(node for node in graph.node if stem.input[0] in node.output)
    replacement, pixels = _Replacement(graph, [*chain, quantiser, stem]), graph.input[0].name
    inputs = list(stem.input)
    inputs[0] = replacement.add_node(
        "Transpose", replacement.add_reshape(pixels, pixels, [1, 1, 1, 4], [1, 1, 4, 1]), perm=_NHWC_TO_NCHW
    )
    inputs[3] = replacement.add_constant(cells)
    for input_index in (4, 5, 8):
        inputs[input_index] = replacement.add_constant(np.tile(constant_values[inputs[input_index]], 2))
    pairs = replacement.add_node(
        "Transpose",
        replacement.add_node("QLinearConv", *inputs, strides=[2, 1], pads=[1, 1, 1, 0]),
        perm=_NCHW_TO_NHWC,
    )
    replacement.replace_nodes(replacement.add_reshape(pairs, pairs, [1, 1, 2, 1], [1, 1, 1, 2]))


def replace_resize_with_concat(graph: GraphProto, quantized_names: set[str]) -> None:
    """Replace 2x nearest Resize nodes, which copy single bytes, by Concat nodes, which copy byte runs."""
    constant_values = get_constants(graph)
    for node in [node for node in graph.node if node.op_type == "Resize" and node.name in quantized_names]:
        scales = constant_values.get(node.input[2], np.empty(0))
        if get_attributes(node)["mode"] == b"nearest" and np.array_equal(scales, [1, 1, 2, 2]):
            replacement = _Replacement(graph, [node])
            x = replacement.add_node("Transpose", node.input[0], perm=_NCHW_TO_NHWC)
            cells = replacement.add_node("Concat", x, x, axis=3)
            replacement.replace_nodes(
                replacement.add_reshape(
                    replacement.add_node("Concat", cells, cells, axis=2), x, [1, 2, 2, 1], [1, 1, 1, 1]
                )
            )


def unshare_biases(graph: GraphProto) -> None:
    """Duplicate shared biases for each pyramid level, since a bias is quantized by its input's scale."""
    constant_values = get_constants(graph)
    for node in graph.node:
        if node.op_type == "Conv" and len(node.input) == 3 and node.input[2] in constant_values:
            graph.initializer.append(
                numpy_helper.from_array(constant_values[node.input[2]], f"{node.name}_bias")
            )
            node.input[2] = graph.initializer[-1].name
    drop_unused_constants(graph)


def drop_unused_constants(graph: GraphProto) -> None:
    used_names = {name for node in graph.node for name in node.input}
    for initializer in [
        initializer for initializer in graph.initializer if initializer.name not in used_names
    ]:
        graph.initializer.remove(initializer)
