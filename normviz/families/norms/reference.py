"""Evaluate a `Meaning` in float64 NumPy, as the reference that both the chain and its forms are compared with."""

import math
from collections.abc import Mapping

import numpy as np

from normviz.families.norms.meaning import Kind, Meaning, OuterOp, Parameter
from normviz.files.weights import Array


def reference(meaning: Meaning, x: Array, feeds: Mapping[str, Array]) -> Array:
    """The result of the norm on `x`, in float64. `feeds` holds the tensors that its parameters read, by name."""
    parameters = {role: _value(parameter, feeds) for role, parameter in meaning.parameters.items()}
    with np.errstate(all="ignore"):
        y = _apply(_op(meaning, _apply(x.astype(np.float64), meaning.before), parameters), meaning.after)
        y = silu(y) if meaning.silu else y
    return y if meaning.gain is None else y * meaning.gain


def with_addends(meaning: Meaning, x: Array, feeds: Mapping[str, Array]) -> Array:
    return sum((_apply(feeds[each.name], each.steps) for each in meaning.addends), start=x.astype(np.float64))


def silu(y: Array) -> Array:
    with np.errstate(all="ignore"):
        return np.asarray(y / (1 + np.exp(-y)))


def largest_offset(meaning: Meaning, x: Array) -> float:
    """The largest distance of any group's mean from zero, in standard deviations of that group."""
    rows = _rows(meaning, _apply(x.astype(np.float64), meaning.before))
    with np.errstate(all="ignore"):
        offsets = abs(rows.mean(1)) / np.sqrt(rows.var(1) + meaning.attributes["epsilon"])
    return float(offsets[~np.isnan(offsets)].max(initial=0))


def statistics(meaning: Meaning, x: Array) -> dict[str, Array]:
    """The means and inverse deviations that the model reads from a LayerNorm or RMSNorm, by tensor name."""
    if not meaning.statistics:
        return {}
    seen, axes = _apply(x.astype(np.float64), meaning.before), tuple(range(int(meaning.attributes["axis"]), 0))
    with np.errstate(all="ignore"):
        mean = seen.mean(axes, keepdims=True)
        spread = seen if meaning.kind == Kind.RMS else seen - mean
        inverse = ((spread * spread).mean(axes, keepdims=True) + meaning.attributes["epsilon"]) ** -0.5
    return {each.name: _apply(mean if each.is_mean else inverse, each.steps) for each in meaning.statistics}


def _op(meaning: Meaning, x: Array, parameters: Mapping[str, Array]) -> Array:
    given = meaning.attributes
    if meaning.kind == Kind.LP:
        length = np.linalg.norm(x, given["p"], int(given["axis"]), keepdims=True)
        return np.where(length > 0, x / length, 0)
    scale, bias = parameters["scale"], parameters.get("bias", np.zeros(()))
    if meaning.kind in (Kind.GROUP, Kind.INSTANCE):
        scale, bias = (parameter.reshape(-1, *[1] * (x.ndim - 2)) for parameter in (scale, bias))
    rows = _rows(meaning, x)
    if meaning.kind != Kind.RMS:
        rows = rows - rows.mean(1, keepdims=True)
    core = rows / np.sqrt((rows * rows).mean(1, keepdims=True) + given["epsilon"])
    return np.asarray(core.reshape(x.shape) * scale + bias)


def _rows(meaning: Meaning, x: Array) -> Array:
    """`x` reshaped to a matrix with one row for each group of elements that share their statistics."""
    if meaning.kind in (Kind.GROUP, Kind.INSTANCE):
        return x.reshape(x.shape[0] * int(meaning.attributes.get("num_groups", x.shape[1])), -1)
    return x.reshape(-1, math.prod(x.shape[int(meaning.attributes["axis"]) :]))


def _value(parameter: Parameter, feeds: Mapping[str, Array]) -> Array:
    if parameter.name:
        return feeds[parameter.name].astype(np.float64)
    total = np.zeros(parameter.grid)
    for term in parameter.terms:
        total = total + math.prod((feeds[name].reshape(dims) for name, dims in term.tensors), start=term.coefficient)
    return total.reshape(parameter.shape)


def _apply(x: Array, steps: tuple[OuterOp, ...]) -> Array:
    for step in steps:
        if step.op == "Transpose":
            x = x.transpose(step.argument)
        elif step.op == "Reshape":
            x = x.reshape([size or x.shape[axis] for axis, size in enumerate(step.argument)])
    return x
