"""What real optimizers and quantizers make of a model. Each takes the paths of two files, and sets of inputs."""

import logging

import onnx
import onnxruntime as ort
from onnxruntime import quantization


def slim(source, result, samples):
    import onnxslim

    onnx.save(onnxslim.slim(onnx.load(source)), result)


def simplify(source, result, samples):
    import onnxsim

    onnx.save(onnxsim.simplify(onnx.load(source))[0], result)


def optimize(source, result, samples, level=ort.GraphOptimizationLevel.ORT_ENABLE_EXTENDED):
    options = ort.SessionOptions()
    options.graph_optimization_level, options.optimized_model_filepath = level, str(result)
    options.log_severity_level = 4
    ort.InferenceSession(str(source), options)


def quantize_dynamic(source, result, samples=(), **options):
    logging.disable(logging.WARNING)
    try:
        settings = {"reduce_range": True, "weight_type": quantization.QuantType.QUInt8} | options
        quantization.quantize_dynamic(onnx.load(source), result, **settings)
    finally:
        logging.disable(logging.NOTSET)


def quantize_static(source, result, samples, **options):
    class Reader(quantization.CalibrationDataReader):
        rest = iter(samples)

        def get_next(self):
            return next(self.rest, None)

    logging.disable(logging.WARNING)
    try:
        quantization.quantize_static(onnx.load(source), result, Reader(), **{"reduce_range": True} | options)
    finally:
        logging.disable(logging.NOTSET)


def quantize_to_kernels(source, result, samples):
    """Static quantization with integer ops such as QLinearConv, in the place of pairs of quantizers."""
    formats = {"quant_format": quantization.QuantFormat.QOperator, "activation_type": quantization.QuantType.QUInt8}
    quantize_static(source, result, samples, **formats)


TOOLS = (slim, simplify, optimize, quantize_dynamic, quantize_static, quantize_to_kernels)
