"""What a norm gives in float64 NumPy: the truth that both the chain and the native op are held against."""

import math
from collections.abc import Mapping

import numpy as np

from normviz.files.weights import Array
from normviz.recognize.finding import Kind, Norm, Parameter, Step


def reference(norm: Norm, feeds: Mapping[str, Array]) -> Array:
    x = feeds[norm.x].astype(np.float64)
    parameters = {role: _value(parameter, feeds) for role, parameter in norm.parameters.items()}
    with np.errstate(all="ignore"):
        y = _apply(_op(norm, _apply(x, norm.before, x.shape), parameters), norm.after, x.shape)
    return y if norm.gain is None else y * norm.gain


def _op(norm: Norm, x: Array, parameters: Mapping[str, Array]) -> Array:
    given = norm.attributes
    if norm.kind == Kind.CLIP:
        return np.asarray(np.minimum(np.maximum(x, parameters["min"]), parameters["max"]))
    if norm.kind == Kind.LP:
        length = np.linalg.norm(x, given["p"], int(given["axis"]), keepdims=True)
        return np.where(length > 0, x / length, 0)
    if norm.kind == Kind.LRN:
        size = int(given["size"])
        padded = np.pad(x * x, [(0, 0), ((size - 1) // 2, size // 2), *[(0, 0)] * (x.ndim - 2)])
        mean = sum(padded[:, k : k + x.shape[1]] for k in range(size)) / size
        return np.asarray(x / (given["bias"] + given["alpha"] * mean) ** given["beta"])
    scale, bias = parameters["scale"], parameters.get("bias", np.zeros(()))
    if norm.kind in (Kind.GROUP, Kind.INSTANCE):
        rows = x.reshape(x.shape[0] * int(given.get("num_groups", x.shape[1])), -1)
        scale, bias = (parameter.reshape(-1, *[1] * (x.ndim - 2)) for parameter in (scale, bias))
    else:
        rows = x.reshape(-1, math.prod(x.shape[int(given["axis"]) :]))
    if norm.kind != Kind.RMS:
        rows = rows - rows.mean(1, keepdims=True)
    core = rows / np.sqrt((rows * rows).mean(1, keepdims=True) + given["epsilon"])
    return np.asarray(core.reshape(x.shape) * scale + bias)


def _value(parameter: Parameter, feeds: Mapping[str, Array]) -> Array:
    total = np.zeros(parameter.grid)
    for term in parameter.terms:
        total = total + math.prod((feeds[name].reshape(dims) for name, dims in term.tensors), start=term.coefficient)
    return total.reshape(parameter.shape)


def _apply(x: Array, steps: tuple[Step, ...], original: tuple[int, ...]) -> Array:
    for step in steps:
        if step.op == "Transpose":
            x = x.transpose(step.argument)
        elif step.op == "Reshape":
            x = x.reshape([size or x.shape[axis] for axis, size in enumerate(step.argument or original)])
    return x
