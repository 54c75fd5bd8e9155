"""Choose the sizes of a model's dynamic axes."""

import math
from collections.abc import Mapping, Sequence
from itertools import count
from typing import NamedTuple

import onnx

from normviz.errors import NormvizError
from normviz.graph.facts import FLOATS
from normviz.graph.index import Scope
from normviz.graph.sizes import sources
from normviz.measure.inputs import relations
from normviz.measure.inputs.reach import reach_into
from normviz.measure.inputs.relations import Relation

_LENGTH, _PAST = 16, 8
"""The usual length of a sequence, and that of the past in a decoder's cache."""
_FEATURE_MAP, _IMAGE, _PHOTO = 32, 64, 224
"""The usual side of a feature map, of an image, and of an image for a model with a total stride of 8 or more."""
_LONGEST_STEP = 512
"""The most tokens that a decoder is given in the first step, which fills its cache."""
_MAX_RANK_OF_SEQUENCE = 3
_MOST = 1 << 16
"""The largest size that is chosen to suit a model's receptive field."""


class Choice(NamedTuple):
    """Settings for the sizes of the dynamic axes that neither the user nor the graph decides."""

    batch: int = 1
    length: int | None = None
    """The size of every dynamic axis other than the batch. With None, each size is chosen to suit the graph."""
    sequence: int | None = None
    """The least length of the axes along which tokens, frames or samples follow each other."""
    steps: int = 0
    """The number of steps by which to lengthen every axis other than the batch. A step suits the model's strides."""
    last_steps: int = 0
    """The number of further steps by which to lengthen the last axis of each input, so that an image is not square."""
    apart: bool = False
    """Whether axes of different names get different sizes, unless the graph relates them."""
    more: int = 0
    """The number of elements to add to every axis other than the batch, so that no stride divides its size."""


class Sizes:
    """Chooses consistent sizes for the dynamic axes of a model's inputs.

    Axes are identified by their declared names. Equal names prove nothing, but are the best guess at what a model
    expects. `others` are further models that are to take the same inputs, and that may fix more of their sizes.
    """

    def __init__(self, main: Scope, dims: Mapping[str, int], others: Sequence[Scope] = ()) -> None:
        self._main = main
        self._axes = {name: _axes_of(main, name) for name in main.required}
        unknowns = {
            unknown: axis
            for name, axes in self._axes.items()
            for axis, size in zip(axes, main.fact(name).shape or (), strict=True)
            for unknown in sources([size])
        }
        dynamic = list(dict.fromkeys(unknowns.values()))
        named = list(filter(None, map(relations.from_name, dynamic)))
        self._relations = [*relations.from_graph(main, unknowns), *named, *_total_lengths(dynamic)] if dynamic else []
        self._names = list(dict.fromkeys([*dynamic, *(other for each in named for other in each.others)]))
        self._fixed = {
            axis: size
            for scope in (*others, main)
            for name, axes in self._axes.items()
            for axis, size in zip(axes, scope.fact(name).shape or (), strict=False)
            if isinstance(size, int)
        }
        self._dims = {self._axis_named(name): size for name, size in dims.items()}
        self._batches = self._batch_axes()
        self._usual: dict[str, tuple[int, int]] = {}
        """For each axis, its usual size and the step by which it may grow."""
        for name, axes in self._axes.items():
            if free := [axis for axis in axes if axis in dynamic and axis not in self._batches]:
                self._usual = dict.fromkeys(free, _usual_size(main, name, len(free))) | self._usual

    def shapes(self, choice: Choice, given: Mapping[str, tuple[int, ...]]) -> dict[str, tuple[int, ...]]:
        """Choose a shape for every input whose rank is known. `given` has the shapes of the user's arrays."""
        known = self._fixed | self._dims
        for name, shape in given.items():
            for axis, size in zip(self._axes.get(name, ()), shape, strict=False):
                if self._dims.get(axis, size) != size:
                    raise NormvizError(
                        f"'{axis}' is to be {self._dims[axis]}, but in your input '{name}' it is {size}."
                    )
                known[axis] = size
        return self._completed(known, choice) | dict(given)

    def are_named(self, name: str) -> bool:
        """Whether the user has given, in `dims`, each dynamic size of this input that another of the models fixes."""
        declared = zip(self._axes[name], self._main.fact(name).shape or (), strict=True)
        return all(isinstance(size, int) or axis in self._dims or axis not in self._fixed for axis, size in declared)

    def before_the_cache(self, choice: Choice, shapes: Mapping[str, tuple[int, ...]]) -> dict[str, tuple[int, ...]]:
        """The input shapes for a decoder's first step, whose outputs are to fill the cache that `shapes` describes.

        In that step the cache is empty, and there are as many new tokens as the cache is to hold, up to a limit.
        """
        sizes = {
            axis: size for name, axes in self._axes.items() for axis, size in zip(axes, shapes[name], strict=False)
        }
        pasts = {axis: size for axis, size in sizes.items() if _is_past(axis)}
        sums = [each for each in self._relations if not pasts.keys().isdisjoint(each.others) and not _is_alias(each)]
        new = {axis: min(max([*pasts.values(), 1]), _LONGEST_STEP) for each in sums for axis in each.others}
        batches = {axis: size for axis, size in sizes.items() if axis in self._batches}
        return self._completed(new | dict.fromkeys(pasts, 0) | batches | self._fixed, choice)

    def _completed(self, known: dict[str, int], choice: Choice) -> dict[str, tuple[int, ...]]:
        derived = {each.axis for each in self._relations if not _is_alias(each)}
        for axis in sorted(self._names, key=lambda axis: axis in derived):
            self._propagate(known)
            if axis not in known:
                known[axis] = self._default(axis, choice, known)
        ranked = (name for name in self._axes if self._main.fact(name).shape is not None)
        return {name: self._shape(name, known) for name in ranked}

    def _shape(self, name: str, known: Mapping[str, int]) -> tuple[int, ...]:
        declared = zip(self._axes[name], self._main.fact(name).shape or (), strict=True)
        return tuple(size if isinstance(size, int) else known[axis] for axis, size in declared)

    def _propagate(self, known: dict[str, int]) -> None:
        solved = -1
        while solved < len(known):
            solved = len(known)
            for relation in self._relations:
                known |= _solved(relation, known)

    def _default(self, axis: str, choice: Choice, known: Mapping[str, int]) -> int:
        if axis in self._batches:
            return choice.batch
        if choice.length:
            return choice.length
        size, step = (_PAST, 1) if _is_past(axis) else self._usual.get(axis, (_LENGTH, 1))
        is_last = any(axes[-1:] == [axis] for axes in self._axes.values())
        if choice.sequence and any(axis in axes and len(axes) <= _MAX_RANK_OF_SEQUENCE for axes in self._axes.values()):
            size = max(size, step * math.ceil(choice.sequence / step))
        size += step * (choice.steps + choice.last_steps * is_last) + choice.more
        if not choice.apart or not _has_name(axis):
            return size
        taken = {known[other] for other in self._usual if other in known}
        return next(each for each in count(size, step) if each not in taken)

    def _batch_axes(self) -> set[str]:
        """The names of the batch axes.

        An input's first axis is one, unless no input has a second axis, or the same name is a later axis of some input.
        So is any axis with "batch" in its name.
        """
        later = {axis for axes in self._axes.values() for axis in axes[1:]}
        first = {axes[0] for axes in self._axes.values() if axes and later} - later
        return first | {axis for axis in self._names if "batch" in axis.lower()}

    def _axis_named(self, wanted: str) -> str:
        """The full name of the dynamic axis that the user means. A prefix is enough if only one name begins with it."""
        plain = [axis for axis in self._names if not relations.from_name(axis)]
        fitting = [wanted] if wanted in self._names else [axis for axis in plain if axis.startswith(wanted)]
        if len(fitting) != 1:
            problem = "several dynamic sizes that begin with" if fitting else "no dynamic size"
            names = ", ".join(map(repr, fitting or self._names)) or "none"
            raise NormvizError(f"The model has {problem} {wanted!r}. Its names for them: {names}.")
        return fitting[0]


def _axes_of(main: Scope, name: str) -> list[str]:
    """The names of an input's axes. An axis without a name is called "input:0" and so on."""
    assert isinstance(main.proto, onnx.GraphProto)
    declared = main.proto.input[main.inputs.index(name)].type.tensor_type.shape.dim
    names = [str(dim.dim_param) for dim in declared] or [""] * (main.fact(name).rank or 0)
    return [axis if axis not in ("", "?") else f"{name}:{position}" for position, axis in enumerate(names)]


def _total_lengths(axes: Sequence[str]) -> list[Relation]:
    """The relations total = past + new that the names of the axes suggest.

    A fused attention op hides from the graph that "total_sequence_length" is the past and the new tokens together.
    """
    pasts = [axis for axis in axes if axis.startswith("past") and axis.isidentifier()]
    parts = [(past, new) for past in pasts for new in axes if past == f"past_{new}"]
    totals = [axis for axis in axes if axis.startswith("total")] if parts else []
    return [Relation(axis, parts[0], lambda sizes: sum(sizes[part] for part in parts[0])) for axis in totals]


def _has_name(axis: str) -> bool:
    """Whether the model declares a name for the axis. One without a name is called "input:0" and so on."""
    return not axis.rpartition(":")[2].isdecimal()


def _is_past(axis: str) -> bool:
    return "past" in axis.lower() and not relations.from_name(axis)


def _is_alias(relation: Relation) -> bool:
    """Whether a relation only says that one axis equals another."""
    return len(relation.others) == 1 and all(relation.size({relation.others[0]: size}) == size for size in (1, 2))


def _solved(relation: Relation, known: Mapping[str, int]) -> dict[str, int]:
    """Solve a relation for its one unknown size, and return that by name, or an empty dict if it cannot be solved.

    If the unknown is one of `others`, the relation is taken to be linear in it.
    """
    missing = [axis for axis in (relation.axis, *relation.others) if axis not in known]
    if len(missing) != 1:
        return {}
    if missing == [relation.axis]:
        size = relation.size(known)
    else:
        at_0, at_1 = (relation.size({**known, missing[0]: size}) for size in (0, 1))
        size = (known[relation.axis] - at_0) // (at_1 - at_0) if at_1 != at_0 else -1
    return {missing[0]: size} if size >= 0 else {}


def _usual_size(main: Scope, name: str, free_axes: int) -> tuple[int, int]:
    """The usual size of an input's dynamic axes other than the batch, and the step by which they may grow.

    The size is large enough to leave the model's convolutions and pools something to work on.
    """
    fact, reach = main.fact(name), reach_into(main, name)
    stride = round(reach.stride)
    if fact.rank == 4 and free_axes > 1:
        is_picture = bool({1, 3} & {*(fact.shape or ())[1:]})
        wanted = max(reach.least, (_PHOTO if stride >= 8 else _IMAGE) if is_picture else _FEATURE_MAP)
        stride = math.lcm(stride, 8)
    elif fact.dtype in FLOATS and free_axes == 1:
        wanted = reach.least + (_LENGTH - 1) * stride
    else:
        wanted = max(reach.least, _LENGTH)
    return min(stride * math.ceil(wanted / stride), _MOST), max(stride, 4)
