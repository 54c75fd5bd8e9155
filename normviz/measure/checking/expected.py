"""Tensors that were saved from a framework, and the tensors of the model that they stand for."""

import difflib
import math
import os
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

from normviz.errors import NormvizError
from normviz.files.paths import user_path
from normviz.files.weights import Array
from normviz.graph.facts import FLOATS
from normviz.graph.index import Node, Scope
from normviz.graph.modules import Modules, results_of
from normviz.measure.inputs.given import named_arrays
from normviz.measure.metrics import difference
from normviz.measure.options import Inputs, Options, listed
from normviz.measure.running.model_run import ModelRun
from normviz.measure.running.runtime import Feeds

_MAX_CANDIDATES = 8
_TAKE_IN_A_NORM = ("Conv", "ConvTranspose", "Gemm")
"""The ops into which an exporter may have merged the BatchNorm after them."""
_AGREES = 1e-2
"""The error up to which a saved array is taken to be the same tensor as one of the model."""


@dataclass(frozen=True)
class Expected:
    """The saved tensors of one sample. The first three fields are keyed by the model's tensor names, in graph order."""

    arrays: dict[str, Array]
    keys: dict[str, str]
    """The name under which the user saved each tensor."""
    precisions: dict[str, str]
    """The precision in which each tensor was saved. One that was saved in 16 bits is no more exact than that."""
    unknown: dict[str, tuple[int, ...]]
    """The user's names that stand for nothing in the model, each with the shape of its array."""


def with_inputs_from(expected: Inputs | None, main: Scope, options: Options) -> Options:
    """Return the options with the inputs that were saved with the expected tensors, unless they have inputs already."""
    if options.inputs is not None or expected is None:
        return options
    if any(isinstance(each, str | os.PathLike) and user_path(each).is_dir() for each in listed(expected)):
        return replace(options, inputs=expected)
    samples = named_arrays(expected, "output", main.outputs)
    return replace(options, inputs=[{name: each[name] for name in main.inputs if name in each} for each in samples])


def resolve(saved: Mapping[str, ArrayLike], model: ModelRun, feeds: Feeds) -> Expected:
    """Find the tensor of the model that each saved array stands for.

    A saved name is that of a tensor, or else the path of a module, which stands for the module's result.
    """
    main, modules = model.main, Modules(model.main)
    _require_same_inputs(saved, feeds)
    stored = {key: _array(key, value) for key, value in saved.items() if key not in main.inputs}
    arrays = {key: each.astype(np.float32) if each.dtype.name == "bfloat16" else each for key, each in stored.items()}
    candidates = _candidates(main, modules, arrays)
    unknown = {key: array.shape for key, array in arrays.items() if not candidates[key]}
    if len(unknown) == len(arrays):
        raise NormvizError(_nothing_fits(list(unknown), main, modules))
    merged = {
        key: _merged_into(key, main.producers[names[0]], arrays, unknown) for key, names in candidates.items() if names
    }
    computed = model.tensors(
        [name for key in merged for name in candidates[key] if candidates[key][1:] or merged[key]], feeds
    )

    def error(key: str, name: str) -> float:
        return difference(name, arrays[key], computed[name]).error

    keys = {}
    for key in sorted(merged, key=main.producers.__contains__):
        last, *earlier = candidates[key]
        # A module may give several tensors, or be called several times. Of those calls a hook keeps the last.
        name = min(candidates[key], key=lambda name: _rank(error(key, name))) if earlier else last
        keys[name] = min([key, *merged[key]], key=lambda key: error(key, name)) if merged[key] else key
    keys = {name: keys[name] for name in sorted(keys, key=lambda name: main.producers[name].order)}
    types = {name: stored[key].dtype.name for name, key in keys.items()}
    return Expected(
        {name: arrays[key] for name, key in keys.items()},
        keys,
        {name: each if each in ("float16", "bfloat16") else "float32" for name, each in types.items()},
        {key: shape for key, shape in unknown.items() if key not in keys.values()},
    )


def _rank(error: float) -> float:
    """The sort key for choosing, by their errors, among the tensors that a saved array may stand for.

    After a fault none of them agrees with it. All those of the right shape then rank equally, so that the module's last
    call is taken.
    """
    return error if error <= _AGREES or math.isinf(error) else 1


def _candidates(main: Scope, modules: Modules, arrays: Mapping[str, Array], outer: str = "") -> dict[str, list[str]]:
    """For each saved name, the tensors that it may stand for, the last first.

    `outer` is a prefix to strip from the names: the path of a wrapper module that the exported model lacks.
    """
    found = {
        key: [key] if key in main.producers else _results(main, modules, key.removeprefix(outer), array)
        for key, array in arrays.items()
    }
    paths = [key.removeprefix(outer) for key in arrays if key not in main.producers and "." in key.removeprefix(outer)]
    firsts = {path.partition(".")[0] for path in paths}
    if len(firsts) == 1 and not any(found.get(outer + path) for path in paths):
        return _candidates(main, modules, arrays, f"{outer}{firsts.pop()}.")
    return found


def _merged_into(key: str, node: Node, arrays: Mapping[str, Array], unknown: Collection[str]) -> list[str]:
    """The saved sibling modules of `key` that the exporter may have merged into its node, as it does a BatchNorm."""
    beside = (other for other in unknown if other.rpartition(".")[0] == key.rpartition(".")[0])
    is_module = node.op in _TAKE_IN_A_NORM and key not in node.outputs
    return [other for other in beside if is_module and arrays[other].shape == arrays[key].shape]


def _require_same_inputs(saved: Mapping[str, ArrayLike], feeds: Feeds) -> None:
    for name in saved.keys() & feeds.keys():
        array = _array(name, saved[name])
        if array.ndim and difference(name, feeds[name], array.astype(feeds[name].dtype)).error > _AGREES:
            raise NormvizError(f"The expected tensors were saved for another '{name}' than the one in your inputs.")


def _results(main: Scope, modules: Modules, path: str, array: Array) -> list[str]:
    """The results of a module that have the array's rank, and are floats if and only if the array is.

    That leaves out the integers and the scale of a quantized tensor.
    """
    facts = ((name, main.fact(name)) for name in results_of(main, modules.nodes_of(path, with_further_calls=True)))
    usable = (
        (name, fact) for name, fact in facts if fact.is_data and not fact.container and fact.rank in (None, array.ndim)
    )
    names = [name for name, fact in usable if not fact.dtype or (fact.dtype in FLOATS) == (array.dtype.kind == "f")]
    return names[: -_MAX_CANDIDATES - 1 : -1]


def _array(key: str, value: ArrayLike) -> Array:
    try:
        array = np.asarray(value)
    except (RuntimeError, TypeError, ValueError) as error:  # PyTorch's, for a tensor on a GPU or with a gradient
        raise NormvizError(f"The expected tensor '{key}' is not an array: {error}") from None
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
