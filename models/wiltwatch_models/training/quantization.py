"""Quantization of the detector's graph to int8, which runs about twice as fast on a CPU."""

import logging
from collections.abc import Iterable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import onnx

from wiltwatch_models.core.source import Pixels

# Imported there with its telemetry off.
from wiltwatch_models.inference.engines.onnx_engine import onnxruntime
from wiltwatch_models.training import graph_rewrites
from wiltwatch_models.training.weight_rounding import rescale_scores, round_weights

_QUANTIZABLE_OPS = {"Add", "Concat", "Conv", "MaxPool", "Relu", "Resize", "Split"}


def quantize_detector(graph_file: Path, samples: Iterable[Pixels], output_path: Path) -> None:
    """Write the int8 graph to `output_path`. (N, H, W, 3) `samples` calibrate the activation ranges."""
    from onnxruntime.quantization import CalibrationDataReader, QuantFormat, QuantType, quantize_static

    samples = list(samples)
    feeds = ({"pixels": sample} for sample in samples)

    class Samples(CalibrationDataReader):  # type: ignore[misc]
        def get_next(self) -> dict[str, Pixels] | None:
            return next(feeds, None)

    with TemporaryDirectory() as temporary_directory:
        _fold_constants(graph_file, folded_path := Path(temporary_directory) / "folded.onnx")
        model = onnx.load(folded_path)
        graph, node_names = model.graph, _select_quantized_nodes(model.graph)
        round_weights(model, node_names, samples)
        onnx.save(model, folded_path)
        # The quantizer recommends constant folding, which is already done, through the root logger.
        logging.disable(logging.WARNING)
        try:
            quantize_static(
                folded_path,
                quantized_path := Path(temporary_directory) / "quantised.onnx",
                Samples(),
                quant_format=QuantFormat.QOperator,
                nodes_to_quantize=node_names,
                activation_type=QuantType.QUInt8,
                weight_type=QuantType.QInt8,
                per_channel=True,
                # Without VNNI, x86 adds pairs of products in 16 bits. Weights of 7 bits cannot overflow that.
                reduce_range=True,
                extra_options={
                    "CalibMovingAverage": True,
                    "TensorQuantOverrides": _build_input_overrides(graph),
                },
            )
        finally:
            logging.disable(logging.NOTSET)
        model = onnx.load(quantized_path)
    graph_rewrites.widen_stem(model.graph)
    graph_rewrites.replace_resize_with_concat(model.graph, set(node_names))
    graph_rewrites.drop_unused_constants(model.graph)
    rescale_scores(model, onnx.load(graph_file), samples)
    onnx.save(model, output_path)


def _fold_constants(graph_file: Path, output_path: Path) -> None:
    """Fold constants and batch norms. At this optimization level the graph stays portable across CPUs."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.optimized_model_filepath = str(output_path)
    onnxruntime.InferenceSession(graph_file, options, providers=["CPUExecutionProvider"])
    model = onnx.load(output_path)
    # The optimizer lists every opset that it supports, and the quantizer requires exactly one for the ONNX
    # domain.
    del model.opset_import[:]
    model.opset_import.extend(onnx.load(graph_file).opset_import)
    graph_rewrites.unshare_biases(model.graph)
    onnx.save(model, output_path)


def _select_quantized_nodes(graph: onnx.GraphProto) -> list[str]:
    """Return the node names to quantize. Attention weights and box decoding are small and need floats."""
    constant_names = {initializer.name for initializer in graph.initializer} | {""}
    reshape_inputs = {node.input[0] for node in graph.node if node.op_type == "Reshape"}
    feature_maps, node_names = {next(node for node in graph.node if node.op_type == "Conv").input[0]}, []
    for node in graph.node:
        is_feature_map = [name in feature_maps for name in node.input if name not in constant_names]
        is_gate = node.op_type == "Mul" and any(is_feature_map)
        is_output = node.op_type == "Concat" and node.output[0] in reshape_inputs
        if is_gate or (
            node.op_type in _QUANTIZABLE_OPS and is_feature_map and all(is_feature_map) and not is_output
        ):
            node_names.append(node.name)
            feature_maps.update(node.output)
    return node_names


def _build_input_overrides(graph: onnx.GraphProto) -> dict[str, list[dict[str, Any]]]:
    """Return quantization overrides that map normalized pixels back to their original byte values."""
    if not (chain := graph_rewrites.find_normalization_nodes(graph)):
        return {}
    mean, std = (graph_rewrites.get_constants(graph)[node.input[1]].item() for node in chain[-2:])
    overrides = {"scale": np.array(1 / std, np.float32), "zero_point": np.array(round(mean), np.uint8)}
    return {chain[-1].output[0]: [overrides]}
