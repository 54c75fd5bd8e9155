"""Decide in which type each node computes, and so in which types each tensor is read.

The nodes are visited from the outputs to the inputs. A node computes in float16 unless it is to be kept in float32. A
constant and a Cast have no type of their own: they are written once for each type in which they are read. Masks,
positions and sizes are computed in float32 if any reader needs float32, so that they are not rounded on the way to it.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable
from itertools import zip_longest

from normviz.graph.facts import INDEX_TYPES
from normviz.graph.index import Node, Scope
from normviz.graph.inference.constant_folding import CASTS, RESHAPES, SIZE_READERS
from normviz.graph.liveness import ScopedName
from normviz.graph.passes.float16.constraints import CONVERTIBLE, HALF, SINGLE, carried, convertible, convertible_among
from normviz.graph.stored import value_of

ANY = 0
"""The placeholder for a type where a node can read a tensor in either float16 or float32."""

_KEEPING_INDICES = {*RESHAPES, "Slice", "Split", "Gather", "Transpose", "Round", "Floor", "Ceil"}


class Assignment:
    """The types of the float16 and float32 tensors of one model.

    `kept` are the nodes that compute in float32, and `auxiliary` those that read no activations. With `interface`, the
    model's inputs and outputs become float16 too.
    """

    def __init__(self, main: Scope, kept: Collection[Node], auxiliary: Collection[Node], *, interface: bool) -> None:
        self._kept, self._auxiliary = kept, auxiliary
        self.written: dict[ScopedName, int] = {}
        """The type in which each tensor is computed or given. Constants and the results of Casts have none."""
        self.read: dict[ScopedName, set[int]] = defaultdict(set)
        self.returned: dict[ScopedName, int] = {}
        self.operands: dict[Node, dict[int, int]] = defaultdict(dict)
        """For each node, the type in which it reads the tensor at each position."""
        self._indices = _floats_that_hold_indices(main)
        outer = {
            name: HALF if interface and (main, name) not in self._indices else main.fact(name).dtype
            for name in (*main.required, *main.outputs)
        }
        self._visit(main, [outer[name] for name in main.outputs])
        for name in convertible_among(main, (*main.inputs, *main.sparse)):
            if not main.fact(name).constant:
                self.written[main, name] = outer.get(name, main.fact(name).dtype)

    def types_of(self, scope: Scope, name: str) -> list[int]:
        """The types in which a tensor is needed. The first is that of the version which keeps the tensor's name."""
        place = scope, name
        types = sorted(self.read[place] - {ANY}, key=CONVERTIBLE.index)
        first = self.returned.get(place) or self.written.get(place) or next(iter(types), scope.fact(name).dtype)
        return list(dict.fromkeys([first, *types, self.written.get(place, first)]))

    def _visit(self, scope: Scope, output_types: Iterable[int]) -> None:
        for name, dtype in zip(scope.outputs, output_types, strict=False):
            if scope.fact(name).dtype in CONVERTIBLE:
                self._read(scope, name, self.returned.setdefault((scope.home(name), name), dtype))
        for node in reversed(scope.nodes):
            if node.callee:
                self._call(node, node.callee)
            elif is_alias(node):
                self.read[scope.home(node.input(0)), node.input(0)] |= self.read[scope, node.output] or {ANY}
            else:
                self._plain(node)
        self.written |= {(scope, name): scope.fact(name).dtype for name in convertible_among(scope, scope.sparse)}

    def _plain(self, node: Node) -> None:
        free, dtype = carried(node) if node.bodies else convertible(node), self._type_of(node)

        def types(names: Iterable[str], chosen: Collection[int]) -> list[int]:
            return [dtype if dtype and k in chosen else node.scope.fact(name).dtype for k, name in enumerate(names)]

        takes_any = node.op in SIZE_READERS or (node.op == "Cast" and node not in self._auxiliary)
        for k, own in enumerate(types(node.inputs, free.inputs)):
            is_only_a_type = (node.op, k) == ("CastLike", 1) and is_written_for_each_type(node)
            self._operand(node, k, ANY if takes_any or is_only_a_type else own)
        if not is_written_for_each_type(node):
            self._write(node.scope, node.outputs, types(node.outputs, free.outputs))
        for body in node.bodies.values():
            self._body(body, dtype if free.inputs or free.outputs else ANY)

    def _type_of(self, node: Node) -> int:
        """The type in which a node is to compute, or ANY if it keeps the types that it has."""
        if node in self._kept:
            return SINGLE
        if any((node.scope, name) in self._indices for name in node.outputs):
            return ANY
        types = {dtype for name in node.outputs for dtype in self.read[node.scope, name]} - {ANY}
        if node in self._auxiliary:  # If its result is no float, it works out an index, a size or a condition.
            return SINGLE if SINGLE in types else HALF if types else ANY
        return SINGLE if node.op == "If" and types == {SINGLE} else HALF

    def _body(self, body: Scope, dtype: int) -> None:
        self._visit(body, (dtype or body.fact(name).dtype for name in body.outputs))
        self._write(body, body.inputs, (dtype or body.fact(name).dtype for name in body.inputs))

    def _call(self, call: Node, function: Scope) -> None:
        """Give each input and output of a function the widest type in which it is read."""
        scope = call.scope
        results = [self._widest(scope, name) for name in call.outputs]
        self._visit(
            function, (dtype or function.fact(name).dtype for name, dtype in zip_longest(function.outputs, results))
        )
        self._write(scope, call.outputs, (self.returned.get((function, name), ANY) for name in function.outputs))
        arguments = [self._widest(function, name) for name in function.inputs]
        self._write(function, function.inputs, arguments)
        for k, dtype in enumerate(arguments[: len(call.inputs)]):
            self._operand(call, k, dtype)

    def _widest(self, scope: Scope, name: str) -> int:
        types = self.read[scope, name]
        if (scope, name) in self.returned:  # A function's input may be one of its outputs.
            return self.returned[scope, name]
        return SINGLE if SINGLE in types else HALF if HALF in types else scope.fact(name).dtype

    def _operand(self, node: Node, position: int, dtype: int) -> None:
        if node.input(position) and node.fact(position).dtype in CONVERTIBLE:
            self.operands[node][position] = dtype
            self._read(node.scope, node.input(position), dtype)

    def _read(self, scope: Scope, name: str, dtype: int) -> None:
        self.read[scope.home(name), name].add(dtype)

    def _write(self, scope: Scope, names: Iterable[str], types: Iterable[int]) -> None:
        for name, dtype in zip(names, types, strict=False):
            if name and scope.fact(name).dtype in CONVERTIBLE:
                self.written[scope, name] = dtype


def _floats_that_hold_indices(main: Scope) -> set[ScopedName]:
    """The float inputs that are cast to integers without any arithmetic, and the tensors on their way to that Cast.

    They keep their type, since float16 holds whole numbers exactly only up to 2,048.
    """
    found: set[ScopedName] = set()
    for cast in main.nodes:
        if cast.op in CASTS and cast.result.dtype in INDEX_TYPES:
            way = [cast.input(0)]
            while (node := main.producers.get(way[-1])) and node.op in _KEEPING_INDICES:
                way.append(node.input(0))
            found.update((main, name) for name in way if way[-1] in main.required)
    return found


def is_alias(node: Node) -> bool:
    """Whether the node is a Cast between float16 and float32, so that its readers can as well read its input."""
    return node.op in CASTS and node.fact(0).dtype in CONVERTIBLE and node.result.dtype in CONVERTIBLE


def is_written_for_each_type(node: Node) -> bool:
    """Whether the node is a constant, or a Cast from another type, which can give either type at no further cost."""
    has_known_source = node.op in CASTS and bool(node.fact(0).dtype)
    return node.result.dtype in CONVERTIBLE and (has_known_source or value_of(node) is not None)
