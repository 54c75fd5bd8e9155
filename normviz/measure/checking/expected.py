"""Tensors that were saved from a framework, and the tensors of the model that they stand for."""

import difflib
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import onnx
from numpy.typing import ArrayLike

from normviz.errors import NormvizError
from normviz.files.paths import user_path
from normviz.files.source import Model
from normviz.files.weights import Array
from normviz.graph.index import Scope
from normviz.graph.liveness import needed_for
from normviz.graph.modules import Modules, results_of
from normviz.measure.inputs.given import named_arrays
from normviz.measure.metrics import difference
from normviz.measure.options import Inputs, Options, listed
from normviz.measure.precision import coarsest
from normviz.measure.running.model_run import ModelRun
from normviz.measure.running.runtime import Feeds
from normviz.measure.running.subject import Subject

_MAX_CANDIDATES = 8


@dataclass(frozen=True)
class Expected:
    """The saved tensors of one sample."""

    arrays: dict[str, Array]
    """By the name of the model's tensor."""
    keys: dict[str, str]
    """By the name of the model's tensor, the user's name for it."""
    unknown: list[str]
    """The user's names that stand for nothing in the model."""
    precision: str
    """Tensors that were saved in 16 bits are no more exact than that."""


def with_inputs_from(expected: Inputs | None, main: Scope, options: Options) -> Options:
    """If no inputs are given, those that were saved with the expected tensors serve."""
    if options.inputs is not None or expected is None:
        return options
    if any(isinstance(each, str | os.PathLike) and user_path(each).is_dir() for each in listed(expected)):
        return replace(options, inputs=expected)
    samples = named_arrays(expected, "output", main.outputs)
    return replace(options, inputs=[{name: each[name] for name in main.inputs if name in each} for each in samples])


def resolve(saved: Mapping[str, ArrayLike], model: ModelRun, feeds: Feeds) -> Expected:
    """A name is that of a tensor, or else the path of a module, which stands for its result."""
    main, modules = model.main, Modules(model.main)
    stored = {key: _array(key, value) for key, value in saved.items() if key not in main.inputs}
    arrays = {key: each.astype(np.float32) if each.dtype.name == "bfloat16" else each for key, each in stored.items()}
    candidates = {key: [key] if key in main.producers else _results(main, modules, key) for key in arrays}
    ambiguous = model.tensors([name for names in candidates.values() if names[1:] for name in names], feeds)

    def nearest(key: str) -> str:
        """A module may give several tensors, or be called several times."""
        names = candidates[key]
        return (
            min(names, key=lambda name: difference(name, arrays[key], ambiguous[name]).error) if names[1:] else names[0]
        )

    keys = {nearest(key): key for key in sorted(arrays, key=main.producers.__contains__) if candidates[key]}
    unknown = [key for key in arrays if not candidates[key]]
    if not keys:
        raise NormvizError(_nothing_fits(unknown, main, modules))
    ordered = sorted(keys, key=lambda name: main.producers[name].order)
    types = {stored[key].dtype.name for key in keys.values()}
    precision = coarsest(["float32", *types & {"float16", "bfloat16"}])
    return Expected({name: arrays[keys[name]] for name in ordered}, keys, unknown, precision)


def last_of(main: Scope, names: Sequence[str]) -> list[str]:
    """The model's outputs among these tensors, and the others from which none of them is computed."""
    read = {name for node in needed_for(main, names) for name in node.reads}
    return [name for name in names if name in main.outputs or name not in read]


def with_outputs(subject: Subject, names: Sequence[str]) -> Subject:
    """The model with just these tensors as its outputs."""
    proto = onnx.ModelProto()
    proto.CopyFrom(subject.model.proto)
    proto.graph.ClearField("output")
    proto.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    return Subject(Model(proto, subject.model.weights, subject.model.path), original=subject)


def _results(main: Scope, modules: Modules, path: str) -> list[str]:
    nodes = modules.nodes_of(path, with_further_calls=True)
    names = [name for name in results_of(main, nodes) if main.fact(name).is_data and not main.fact(name).container]
    return names[: -_MAX_CANDIDATES - 1 : -1]


def _array(key: str, value: ArrayLike) -> Array:
    try:
        array = np.asarray(value)
    except (RuntimeError, TypeError, ValueError) as error:  # PyTorch's, for a tensor on a GPU or with a gradient
        raise NormvizError(f"The expected tensor '{key}' is no array: {error}") from None
    if array.dtype.kind not in "biufU" and array.dtype.name != "bfloat16":
        raise NormvizError(f"The expected tensor '{key}' is of {array.dtype}. Give an array of numbers.")
    return array


def _nothing_fits(keys: Sequence[str], main: Scope, modules: Modules) -> str:
    outputs = ", ".join(map(repr, main.outputs[:6]))
    if not keys:
        return f"The expected tensors hold nothing but inputs. Add an output, such as {outputs}."
    hints = "".join(
        f" Did you mean '{near}'?" for near in difflib.get_close_matches(keys[0], [*main.outputs, *modules.paths], 1)
    )
    return f"The model has no tensor or module '{keys[0]}'.{hints} Its outputs: {outputs}."
