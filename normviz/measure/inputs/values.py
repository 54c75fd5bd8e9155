"""Make up the values of an input, from what reads it, or else from its name."""

from collections.abc import Container, Iterator, Mapping
from enum import Enum, auto

import numpy as np
from onnx import TensorProto

from normviz.files.weights import Array
from normviz.graph.constant_folding import CASTS, INEQUALITIES, RESHAPES, SIZE_READERS
from normviz.graph.facts import FLOATS, numpy_type
from normviz.graph.index import Node, Scope

_MOVING = {*RESHAPES, *CASTS, "Transpose", "Slice", "Gather", "Expand", "Tile", "Concat", "Split", "Pad"}
_MOVED: dict[str, Container[int]] = {"Concat": range(1 << 16), "Where": (1, 2), "Clip": (0,)}
"""The positions from which further ops hand values on."""
_SWITCHED = {"If", "Not", "Equal", "Where", *INEQUALITIES}
_MAX_SETTINGS = 4
_SMALL = 0.1


class Style(Enum):
    ORDINARY = auto()
    PADDED = auto()
    """Masks end in zeros, lengths fall short, and flags are false."""
    SMALL = auto()
    """Floats are small enough for an epsilon to matter, and flags alternate."""
    CAUTIOUS = auto()
    """Floats are positive and integers 1, for a model that fails on others."""


class Values:
    """For one set of inputs, of which `shapes` has all."""

    def __init__(self, main: Scope, shapes: Mapping[str, tuple[int, ...]], style: Style, seed: int) -> None:
        self._main, self._shapes, self._style = main, shapes, style
        self._rng = np.random.default_rng([seed, style.value - 1])
        self._flags = 0

    def of(self, name: str) -> Array:
        shape, dtype = self._shapes[name], numpy_type(self._main.fact(name).dtype)
        if dtype.kind == "O":
            return np.full(shape, "text")
        is_float = self._main.fact(name).dtype in FLOATS
        if dtype.kind == "b" and np.prod(shape) == 1:
            values = self._flag()
        elif self._is_mask(name):
            values = abs(self._mask(shape) - any(_hides(*use) for use in _uses(self._main, name)))
        else:
            values = self._floats(name, shape) if is_float else self._integers(name, shape, np.iinfo(dtype).max)
        return np.broadcast_to(values, shape).astype(dtype)

    def _is_mask(self, name: str) -> bool:
        fact, lower = self._main.fact(name), name.lower()
        if fact.dtype in FLOATS:  # An image's mask is of floats too.
            return "mask" in lower and "attention" in lower
        uses = list(_uses(self._main, name)) if len(self._shapes[name]) > 1 else []
        return fact.dtype == TensorProto.BOOL or "mask" in lower or (bool(uses) and all(_masks(*use) for use in uses))

    def _flag(self) -> Array:
        self._flags += 1
        return np.array(self._flags % 2 == 0 if self._style is Style.SMALL else self._style is not Style.PADDED)

    def _mask(self, shape: tuple[int, ...]) -> Array:
        mask = np.ones(shape)
        if self._style is Style.PADDED and shape and shape[-1] > 1:
            last_sample = mask[-1] if len(shape) > 1 else mask
            last_sample[..., _shortened(shape[-1]) :] = 0
        return mask

    def _floats(self, name: str, shape: tuple[int, ...]) -> Array:
        if len(shape) <= 1 and np.prod(shape) <= _MAX_SETTINGS:  # a speed, a temperature, a time step
            return self._rng.uniform(0.75, 1.25, shape)
        if self._style is Style.CAUTIOUS or any(_needs_positive(*use) for use in _uses(self._main, name)):
            return self._rng.uniform(0.1, 0.9, shape)
        return np.asarray(self._rng.standard_normal(shape) * (_SMALL if self._style is Style.SMALL else 1))

    def _integers(self, name: str, shape: tuple[int, ...], most: int) -> Array:
        uses = list(_uses(self._main, name))
        if "position" in name.lower() and shape and self._style is not Style.CAUTIOUS:
            return np.arange(shape[-1]) + self._past(shape[-1])
        if tables := list(filter(None, (_table_length(*use) for use in uses))):
            return self._rng.integers(0, min(*tables, most), shape)
        if self._style is Style.CAUTIOUS:
            return np.ones(shape)
        if len(shape) <= 1 and ("len" in name.lower() or any(_bounds_a_range(*use) for use in uses)):
            lengths = np.full(shape, self._length())
            if self._style is Style.PADDED and lengths.size > 1:
                lengths[-1] = _shortened(lengths[-1])
            return lengths
        if len(shape) > 1:
            return self._rng.integers(0, min(256, most + 1), shape)
        is_switch = uses and all(node.op in _SWITCHED for node, _ in uses)
        return self._flag() if is_switch else np.full(shape, 2 if self._style is Style.PADDED else 1)

    def _length(self) -> int:
        """Of the first input that is a batch of sequences: its dynamic axis, if it has one."""
        for name, shape in self._shapes.items():
            if len(shape) > 1:
                declared = zip(shape[1:], (self._main.fact(name).shape or shape)[1:], strict=True)
                return next((size for size, axis in declared if not isinstance(axis, int)), shape[1])
        return 1

    def _past(self, new: int) -> int:
        """How many tokens a mask covers beside the new ones."""
        masks = [shape[-1] for name, shape in self._shapes.items() if "mask" in name.lower() and shape]
        return max([new, *masks]) - new


def _shortened(length: int) -> int:
    return max(3 * length // 4, 1)


def _uses(main: Scope, name: str) -> Iterator[tuple[Node, int]]:
    """The nodes that compute with the input's values, each with the position at which it reads them."""
    places = {(main, name): None}
    pending = list(places)
    for scope, current in pending:
        for reader in scope.readers.get(current, ()):
            following = [(body, current) for body in reader.bodies.values()]
            for position in (k for k, each in enumerate(reader.inputs) if each == current):
                if reader.callee:
                    following.append((reader.callee, reader.callee.inputs[position]))
                elif position in _MOVED.get(reader.op, (0,) if reader.op in _MOVING else ()):
                    following += [(scope, output) for output in reader.outputs]
                elif reader.op not in SIZE_READERS:
                    yield reader, position
            pending += [place for place in following if place not in places]
            places |= dict.fromkeys(following)


def _masks(node: Node, position: int) -> bool:
    """Whether it takes the values as booleans, or as `1 − mask`."""
    is_inverted = (node.op, position) == ("Sub", 1) and node.fact(0).uniform == 1
    return is_inverted or node.fact(position).dtype == TensorProto.BOOL


def _hides(node: Node, position: int) -> bool:
    """Whether true means "masked", as in PyTorch's `masked_fill(mask, −∞)`."""
    return node.op == "Where" and position == 0 and (node.fact(1).uniform or 0) <= -1e3


def _needs_positive(node: Node, position: int) -> bool:
    return (node.op, position) in (("Log", 0), ("Sqrt", 0))


def _table_length(node: Node, position: int) -> int | None:
    """Of the table that the values index, if they are ids."""
    if node.op == "com.microsoft::EmbedLayerNormalization" and position < 2:
        table, axis = node.fact(2 + 2 * position).shape, 0
    elif node.op in ("Gather", "GatherElements") and position == 1:
        table, axis = node.fact(0).shape, node.attribute("axis", 0)
    else:
        return None
    length = table[axis % len(table)] if table else None
    return length if isinstance(length, int) else None


def _bounds_a_range(node: Node, position: int) -> bool:
    """As in `Range(0, T) < lengths`, or as the lengths of a recurrent op."""
    if node.op in ("LSTM", "GRU", "RNN", "ReverseSequence"):
        return True
    other = node.scope.producers.get(node.input(1 - position)) if node.op in INEQUALITIES else None
    while other and other.op in _MOVING:
        other = node.scope.producers.get(other.input(0))
    return other is not None and other.op == "Range"
