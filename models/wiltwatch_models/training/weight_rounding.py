"""Weight rounding with bias correction, and score rescaling, for the quantized graph."""

from copy import deepcopy

import numpy as np
import onnx
from onnx import helper, numpy_helper

from wiltwatch_models.core.boxes import Floats
from wiltwatch_models.core.source import Pixels
from wiltwatch_models.inference.engines.onnx_engine import onnxruntime
from wiltwatch_models.training import graph_rewrites

# The quantizer's levels on each side of zero, so that the rounded weights are already on its grid.
_LEVELS = 64
_CANDIDATE_SCORE = 0.25


def round_weights(model: onnx.ModelProto, node_names: list[str], samples: list[Pixels]) -> None:
    """Round the weights of convolutions `node_names` to 7 bits in place; biases offset the mean error."""
    initializers = {initializer.name: initializer for initializer in model.graph.initializer}
    nodes = [
        candidate
        for candidate in model.graph.node
        if candidate.name in node_names and candidate.op_type == "Conv" and len(candidate.input) == 3
    ]
    input_names = [name for node in model.graph.node for name in node.input]
    nodes = [node for node in nodes if all(name in initializers for name in node.input[1:])]
    means = _compute_channel_means(model, sorted({node.input[0] for node in nodes}), samples)
    values = graph_rewrites.get_constants(model.graph)
    for node in nodes:
        weights, biases = values[node.input[1]], values[node.input[2]]
        step = np.maximum(np.abs(weights).max(axis=(1, 2, 3), keepdims=True), 1e-12) / _LEVELS
        rounded = (weights / step).round() * step
        group_means = means[node.input[0]].reshape(-1, weights.shape[1])
        input_means = group_means.repeat(len(weights) // len(group_means), axis=0)
        initializers[node.input[1]].CopyFrom(
            numpy_helper.from_array(rounded.astype(np.float32), node.input[1])
        )
        if input_names.count(node.input[2]) == 1:
            biases = biases + ((weights - rounded).sum(axis=(2, 3)) * input_means).sum(axis=1)
            initializers[node.input[2]].CopyFrom(
                numpy_helper.from_array(biases.astype(np.float32), node.input[2])
            )


def rescale_scores(model: onnx.ModelProto, float_model: onnx.ModelProto, samples: list[Pixels]) -> None:
    """Rescale the scores so that candidate boxes keep their mean score, and the threshold keeps its recall.

    Bias correction fixes only the mean over all pixels, of which crowns are a small fraction.
    """
    float_scores, quantized_scores = _predict_scores(float_model, samples), _predict_scores(model, samples)
    if not (is_candidate := float_scores + quantized_scores > 2 * _CANDIDATE_SCORE).any():
        return
    graph, output_name = model.graph, model.graph.output[0].name
    next(node for node in graph.node if output_name in node.output).output[0] = "rounded_scores"
    for name, value in (
        ("score_gain", float_scores[is_candidate].sum() / quantized_scores[is_candidate].sum()),
        ("most_score", 1),
    ):
        graph.initializer.append(numpy_helper.from_array(np.array(value, np.float32), name))
    graph.node.append(helper.make_node("Mul", ["rounded_scores", "score_gain"], ["scaled_scores"]))
    graph.node.append(helper.make_node("Min", ["scaled_scores", "most_score"], [output_name]))


def _predict_scores(model: onnx.ModelProto, samples: list[Pixels]) -> Floats:
    session = _create_session(model)
    return np.concatenate([session.run(None, {"pixels": sample})[0].ravel() for sample in samples])


def _create_session(model: onnx.ModelProto) -> onnxruntime.InferenceSession:
    return onnxruntime.InferenceSession(model.SerializeToString(), providers=["CPUExecutionProvider"])


def _compute_channel_means(
    model: onnx.ModelProto, tensor_names: list[str], samples: list[Pixels]
) -> dict[str, Floats]:
    probe = deepcopy(model)
    probe.graph.output.extend(onnx.ValueInfoProto(name=name) for name in tensor_names)
    session = _create_session(probe)
    means = [
        [activations.mean(axis=(0, 2, 3)) for activations in session.run(tensor_names, {"pixels": sample})]
        for sample in samples
    ]
    return {
        name: np.mean(sample_means, axis=0) for name, *sample_means in zip(tensor_names, *means, strict=True)
    }
