"""Make up the values of an input, from what reads it, or else from its name."""

from collections.abc import Mapping

import numpy as np
from onnx import TensorProto

from normviz.files.weights import Array
from normviz.graph.auxiliary import is_named_mask
from normviz.graph.facts import FLOATS, numpy_type
from normviz.graph.index import Scope
from normviz.graph.inference.constant_folding import INEQUALITIES
from normviz.measure.inputs.boundaries import LARGE, drawn_from
from normviz.measure.inputs.pictures import BRIGHTEST, DARKEST, is_picture, pictures
from normviz.measure.inputs.uses import bounds_a_range, hides, masks, needs_positive, table_length, uses
from normviz.measure.inputs.variations import Style, Variation

_SWITCHED = {"If", "Not", "Equal", "Where", *INEQUALITIES}
"""The ops that use a scalar input as a flag."""
_MAX_SETTINGS = 4
"""A float input of at most this many elements is taken for settings, such as a speed or a temperature."""
_LARGE_INTEGER = 1 << 30
_DEVIATIONS = {Style.SMALL: 0.1, Style.LARGE: LARGE}


class Values:
    """Generates the values for one set of inputs, in the style of a variation. `shapes` covers every input."""

    def __init__(self, main: Scope, shapes: Mapping[str, tuple[int, ...]], variation: Variation, seed: int) -> None:
        self._main, self._shapes, self._variation, self._style = main, shapes, variation, variation.style
        self._rng = np.random.default_rng([seed, self._style.value - 1, variation.draw])
        self._flags = 0

    def of(self, name: str) -> Array:
        shape, dtype = self._shapes[name], numpy_type(self._main.fact(name).dtype)
        if dtype.kind == "O":
            return np.full(shape, "text")
        is_float = self._main.fact(name).dtype in FLOATS
        if name in self._variation.fills:
            values = np.array(self._variation.fills[name])
        elif dtype.kind == "b" and np.prod(shape) == 1:
            values = self._flag()
        elif is_mask(self._main, name, shape):
            values = abs(self._mask(shape) - any(hides(*use) for use in uses(self._main, name)))
        else:
            values = self._floats(name, shape, dtype) if is_float else self._integers(name, shape, np.iinfo(dtype).max)
        return np.broadcast_to(values, shape).astype(dtype)

    def _flag(self) -> Array:
        self._flags += 1
        return np.array(self._flags % 2 == 0 if self._style is Style.SMALL else self._style is not Style.PADDED)

    def _mask(self, shape: tuple[int, ...]) -> Array:
        mask = np.ones(shape)
        if shape and shape[-1] > 1:
            last_sample = mask[-1] if len(shape) > 1 else mask
            if self._style is Style.PADDED:
                last_sample[..., _shortened(shape[-1]) :] = 0
            elif self._style is Style.LEFT_PADDED:
                last_sample[..., : -_shortened(shape[-1])] = 0
            elif self._style is Style.ALL_PADDING:
                last_sample[...] = 0
        return mask

    def _floats(self, name: str, shape: tuple[int, ...], dtype: np.dtype) -> Array:
        if self._style is Style.BOUNDARY and np.prod(shape) > 1:
            return drawn_from(self._variation.numbers, shape, dtype, self._rng)
        if len(shape) <= 1 and np.prod(shape) <= _MAX_SETTINGS:
            return self._rng.uniform(0.75, 1.25, shape)
        if self._style is Style.CAUTIOUS or any(needs_positive(*use) for use in uses(self._main, name)):
            return self._rng.uniform(0.1, 0.9, shape) * (LARGE if self._style is Style.LARGE else 1)
        noise = pictures(shape, self._rng) if is_picture(shape) else self._rng.standard_normal(shape)
        return np.asarray(noise * _DEVIATIONS.get(self._style, 1))

    def _ids(self, name: str, shape: tuple[int, ...], limit: int) -> Array:
        ids = np.asarray(self._rng.integers(0, limit, shape))
        wanted = [each for each in self._variation.ids.get(name, ()) if each < limit][: ids.size]
        ids.flat[: len(wanted)] = wanted
        return ids

    def _plain_integers(self, shape: tuple[int, ...], most: int) -> Array:
        if is_picture(shape):
            return np.interp(pictures(shape, self._rng), (DARKEST, BRIGHTEST), (0, min(255, most)))
        if self._style is Style.LARGE and most >= _LARGE_INTEGER:
            return self._rng.integers(-_LARGE_INTEGER, _LARGE_INTEGER, shape)
        return self._rng.integers(0, min(256, most + 1), shape)

    def _integers(self, name: str, shape: tuple[int, ...], most: int) -> Array:
        readers = list(uses(self._main, name))
        if "position" in name.lower() and shape and self._style is not Style.CAUTIOUS:
            return np.arange(shape[-1]) + self._past(shape[-1])
        if tables := list(filter(None, (table_length(*use) for use in readers))):
            return self._ids(name, shape, min(*tables, most))
        if self._style is Style.CAUTIOUS:
            return np.ones(shape)
        if len(shape) <= 1 and ("len" in name.lower() or any(bounds_a_range(*use) for use in readers)):
            lengths = np.full(shape, self._length())
            if self._style is Style.PADDED and lengths.size > 1:
                lengths[-1] = _shortened(lengths[-1])
            return lengths
        if len(shape) > 1:
            return self._plain_integers(shape, most)
        is_switch = readers and all(node.op in _SWITCHED for node, _ in readers)
        return self._flag() if is_switch else np.full(shape, 2 if self._style is Style.PADDED else 1)

    def _length(self) -> int:
        """The sequence length of the first input with several axes: a dynamic axis after the batch, if it has one."""
        for name, shape in self._shapes.items():
            if len(shape) > 1:
                declared = zip(shape[1:], (self._main.fact(name).shape or shape)[1:], strict=True)
                return next((size for size, axis in declared if not isinstance(axis, int)), shape[1])
        return 1

    def _past(self, new: int) -> int:
        """How many past tokens there are, judging by how much longer the masks are than the `new` tokens."""
        masks = [shape[-1] for name, shape in self._shapes.items() if is_named_mask(name) and shape]
        return max([new, *masks]) - new


def is_mask(main: Scope, name: str, shape: tuple[int, ...]) -> bool:
    """Whether an input masks positions of a sequence, judging by its name, its type and the nodes that read it."""
    fact, is_named = main.fact(name), is_named_mask(name)
    if fact.dtype in FLOATS:  # An image's mask is of floats too.
        return is_named and "attention" in name.lower()
    readers = list(uses(main, name)) if len(shape) > 1 else []
    return fact.dtype == TensorProto.BOOL or is_named or (bool(readers) and all(masks(*use) for use in readers))


def _shortened(length: int) -> int:
    return max(3 * length // 4, 1)
