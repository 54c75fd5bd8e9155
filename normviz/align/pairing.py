"""Find for each node of one model its counterpart in the other, if it has one.

Pairs begin at *seeds*, nodes that have a key which is unique in both models, and *spread* from there along the edges.
The most reliable keys go first: after one edit, every other node is still computed from the same values, or still used
in the same way.

A quantizer puts nodes on every edge and gives layers other ops. So the spreading also passes over unpaired conversions,
and over layers that hold the same matrix. Names play no part, since each tool keeps different ones.
"""

from collections import deque
from collections.abc import Callable, Hashable, Iterable, Iterator

from normviz.align.interface import Ends
from normviz.align.keys import paired_by
from normviz.align.layers import alike_layers, matrix_of
from normviz.align.side import Side, inner_scopes, op_of, results
from normviz.graph.index import Node, Scope
from normviz.graph.liveness import ScopedName
from normviz.graph.quantization import CLIPPING, is_conversion, is_quantizer

_Edge = tuple[ScopedName | None, ScopedName | None]


class Pairing:
    """The correspondence between the nodes, inputs, outputs and scopes of two models, `a` and `b`."""

    def __init__(self, a: Side, b: Side, ends: Ends) -> None:
        self.a, self.b = a, b
        self.partners: dict[Node, Node] = {}
        """The counterpart of each paired node. Each pair is entered in both directions."""
        self.substitutes: dict[Node, Node] = {}
        """For each node that has another op in the other model, the one node in its place. Neither has a partner."""
        self.inputs: dict[ScopedName, ScopedName] = {}
        """The counterpart of each input of the models and of paired bodies and functions, in both directions."""
        self.outputs: list[tuple[ScopedName, ScopedName]] = []
        """The corresponding outputs of the models and of paired bodies and functions, as (in `a`, in `b`)."""
        self.scopes: dict[Scope, Scope] = {}
        self._paired_scopes: set[Scope] = set()
        self._labels = {**a.labels, **b.labels}
        self._fresh: deque[Iterable[tuple[bool, _Edge]]] = deque()
        """The tensor pairs still to be followed, each with True to follow its readers or False for its producers."""
        self._loose: dict[bool, deque[_Edge]] = {False: deque(), True: deque()}
        """The tensor pairs that were followed by equal labels, and are still to be followed by op alone.

        The key is True for those whose readers are followed, and False for those whose producers are.
        """
        self._align(a.main, b.main, ends)

    def side_of(self, scope: Scope) -> Side:
        return self.a if scope in self.a.nodes else self.b

    def counterpart(self, tensor: ScopedName) -> ScopedName | None:
        """The other model's tensor that corresponds to this one, as a result of a paired node or a paired input."""
        node = self.side_of(tensor[0]).producer(tensor)
        if node is None or node not in self.partners:
            return self.inputs.get(tensor)
        other, position = self.partners[node], node.outputs.index(tensor[1])
        return (other.scope, other.outputs[position]) if position < len(other.outputs) else None

    def nodes(self) -> tuple[list[Node], list[Node]]:
        """The nodes of the paired scopes, for each of the two models, in topological order."""
        firsts = [node for scope in self.scopes for node in self.a.nodes[scope]]
        return firsts, [node for scope in self.scopes.values() for node in self.b.nodes[scope]]

    def is_lone(self, node: Node) -> bool:
        """Whether the node has no counterpart, although its scope has one."""
        return node not in self.partners and node.scope in self._paired_scopes

    def past_conversions(self, first: ScopedName | None, second: ScopedName | None) -> _Edge:
        """The tensors from which unpaired conversions compute these two.

        A Relu that only one model has is passed too, if the other has a quantizer that may clip in its place.
        """
        first, has_old_quantizer = self._source(self.a, first)
        second, has_new_quantizer = self._source(self.b, second)
        x, y = self.a.producer(first), self.b.producer(second)
        if x and y and x.op != y.op:
            first = self.a.operands[x][0] if has_new_quantizer and self._is_free_clip(x) else first
            second = self.b.operands[y][0] if has_old_quantizer and self._is_free_clip(y) else second
        return first, second

    def readers_past_conversions(self, first: ScopedName, second: ScopedName) -> list[dict[Node, int]]:
        """The readers of two tensors with their positions, past the nodes that `past_conversions` passes."""
        sides = (self.a, first), (self.b, second)
        are_quantized = [any(is_quantizer(node) for node, _ in side.readers.get(tensor, ())) for side, tensor in sides]
        found: list[dict[Node, int]] = [{}, {}]
        for readers, (side, tensor), may_clip in zip(found, sides, reversed(are_quantized), strict=True):
            pending = list(side.readers.get(tensor, ()))
            for node, position in pending:
                if position == 0 and (self._is_free_conversion(node) or (may_clip and self._is_free_clip(node))):
                    pending += side.readers.get((node.scope, node.output), ())
                else:
                    readers[self._outside(node)] = position
        return found

    def lone_sources(self, first: ScopedName | None, second: ScopedName | None) -> list[Node]:
        """Those of the producers of two tensors, one in each model, that have no partner."""
        return [node for node in (self.a.producer(first), self.b.producer(second)) if node and self.is_lone(node)]

    def unpair(self, node: Node) -> None:
        del self.partners[self.partners.pop(node)]

    def _source(self, side: Side, tensor: ScopedName | None) -> tuple[ScopedName | None, bool]:
        """The tensor before any unpaired conversions that give this one, and whether a quantizer is among those."""
        is_quantized = False
        while (node := side.producer(tensor)) and self._is_free_conversion(node) and tensor == next(results(node)):
            tensor, is_quantized = side.operands[node][0], is_quantized or is_quantizer(node)
        return tensor, is_quantized

    def _is_free_conversion(self, node: Node) -> bool:
        return node not in self.partners and is_conversion(node)

    def _is_free_clip(self, node: Node) -> bool:
        return node not in self.partners and node.op in CLIPPING

    def _outside(self, reader: Node) -> Node:
        """The reader itself, or if it lies in a body that has no counterpart, the node that owns that body."""
        owner = reader.scope.owner
        return self._outside(owner) if owner and reader.scope not in self._paired_scopes else reader

    def _align(self, first: Scope, second: Scope, ends: Ends) -> None:
        self.scopes[first] = second
        self._paired_scopes |= {first, second}
        for x, y in ends.inputs:
            self.inputs |= {(first, x): (second, y), (second, y): (first, x)}
        outputs = [(self.a.tensor(first, x), self.b.tensor(second, y)) for x, y in ends.outputs]
        self.outputs += outputs
        visible = [self.a.tensor(first, name) for name in (*first.inputs, *first.captured)]
        self._fresh.append([(False, edge) for edge in outputs])
        self._fresh.append([(True, (tensor, self.counterpart(tensor))) for tensor in visible])
        self._seed_and_spread(first, second)
        for node in self.a.nodes[first]:
            others = inner_scopes(self.partners[node]) if node in self.partners else {}
            for role, inner in inner_scopes(node).items():
                if other := others.get(role):
                    inputs = list(zip(inner.inputs, other.inputs, strict=False))
                    self._align(inner, other, Ends(inputs, list(zip(inner.outputs, other.outputs, strict=False))))

    def _seed_and_spread(self, first: Scope, second: Scope) -> None:
        def seed(key: Callable[[Side, Node], Hashable], *, in_order: bool = False) -> None:
            left, right = self._free(self.a.nodes[first]), self._free(self.b.nodes[second])
            self._pair_all(paired_by(left, right, lambda node: key(self.side_of(node.scope), node), in_order=in_order))

        seed(lambda side, node: (_value(side, node), side.uses[node]), in_order=True)
        seed(_value)
        seed(lambda side, node: side.uses[node])
        seed(lambda side, node: side.labels[node] if side.weights(node) else None)
        self._spread(first, loosely=False)
        for x, y in alike_layers(self.a, self._free(self.a.nodes[first]), self.b, self._free(self.b.nodes[second])):
            self._pair_layers(x, y)
        self._spread(first, loosely=True)
        seed(Side.neighbourhood)
        self._spread(first, loosely=True)
        seed(_weight_shapes, in_order=True)
        seed(_value, in_order=True)
        seed(lambda side, node: side.uses[node], in_order=True)
        self._spread(first, loosely=True)
        self._pass_replaced_ops(first)

    def _pass_replaced_ops(self, scope: Scope) -> None:
        """Continue pairing past each unary op that has become another op, if the nodes before the two are equal.

        This is the weakest evidence, so it comes last. The nodes are visited backwards, since each new pair lies before
        the last.
        """
        for edge in (each for each in self.outputs if each[0][0] is scope):
            self._pass_replaced_op(scope, edge)
        for x in filter(self.partners.__contains__, reversed(self.a.nodes[scope])):
            for operands in zip(self.a.operands[x], self.b.operands[self.partners[x]], strict=False):
                self._pass_replaced_op(scope, operands)

    def _pass_replaced_op(self, scope: Scope, tensors: _Edge) -> None:
        x, y = self.a.producer(tensors[0]), self.b.producer(tensors[1])
        if not (x and y and len(self._free([x, y])) == 2 and self.a.is_unary(x) and self.b.is_unary(y)):
            return
        edge = self.a.data_of(x), self.b.data_of(y)
        source = self.a.producer(edge[0])
        if source and source not in self.partners:
            self._follow(scope, edge, self._labels.__getitem__, is_forward=False)
            self.substitutes |= {x: y, y: x} if source in self.partners else {}
            self._spread(scope, loosely=True)

    def _spread(self, scope: Scope, *, loosely: bool) -> None:
        """Pair further nodes by following the edges of those that are paired already, until none is left to follow.

        Nodes must have equal labels, or with `loosely` just the same op. A tensor has many readers but one producer, so
        in loose pairing producers go first.
        """
        while self._fresh or (loosely and any(self._loose.values())):
            if self._fresh:
                for is_forward, edge in self._fresh.popleft():
                    if self._follow(scope, edge, self._labels.__getitem__, is_forward=is_forward):
                        self._loose[is_forward].append(edge)
            else:
                is_forward = not self._loose[False]
                edge = self._loose[is_forward].popleft()
                self._follow(scope, edge, op_of, is_forward=is_forward)
                self._follow_past_conversions(scope, edge, is_forward=is_forward)

    def _follow(self, scope: Scope, edge: _Edge, key: Callable[[Node], Hashable], *, is_forward: bool) -> bool:
        """Pair the unpaired readers or producers of two corresponding tensors, by `key` and by position.

        Returns False if either model had no unpaired node there.
        """
        left = self._free_at(self.a, scope, edge[0], is_forward=is_forward)
        if right := left and self._free_at(self.b, self.scopes[scope], edge[1], is_forward=is_forward):
            self._pair_by_position(left, right, key)
        return bool(right)

    def _follow_past_conversions(self, scope: Scope, edge: _Edge, *, is_forward: bool) -> None:
        """Pair the nodes beyond the unpaired conversions at two tensors. Producers that are layers may differ in op."""
        first, second = edge
        if is_forward and first and second:
            readers = zip(self.readers_past_conversions(first, second), (scope, self.scopes[scope]), strict=True)
            left, right = (
                {n: k for n, k in each.items() if n.scope is own and n not in self.partners} for each, own in readers
            )
        else:
            first, second = self.past_conversions(first, second)
            left = self._free_at(self.a, scope, first, is_forward=False)
            right = self._free_at(self.b, self.scopes[scope], second, is_forward=False)
        self._pair_by_position(left, right, op_of)
        for x, y in () if is_forward else zip(self._free(left), self._free(right), strict=False):
            if matrix_of(self.a, x) and matrix_of(self.b, y):
                self._pair_layers(x, y)

    def _pair_by_position(self, left: dict[Node, int], right: dict[Node, int], key: Callable[[Node], Hashable]) -> None:
        positions = left | right
        self._pair_all(paired_by(self._free(left), self._free(right), lambda node: (key(node), positions[node])))

    def _pair_layers(self, x: Node, y: Node) -> None:
        if op_of(x) == op_of(y):
            self._pair_all([(x, y)])
        else:
            self.substitutes |= {x: y, y: x}
            self._fresh.append([(False, (self.a.data_of(x), self.b.data_of(y)))])

    def _free_at(self, side: Side, scope: Scope, tensor: ScopedName | None, *, is_forward: bool) -> dict[Node, int]:
        """The unpaired readers of a tensor if `is_forward`, or else its producer, each with the tensor's position."""
        if tensor and is_forward:
            touching = side.readers.get(tensor, [])
        else:
            touching = [(node, node.outputs.index(tensor[1]))] if tensor and (node := side.producer(tensor)) else []
        return {node: position for node, position in touching if node.scope is scope and node not in self.partners}

    def _edges_of(self, x: Node, y: Node) -> Iterator[tuple[bool, _Edge]]:
        yield from ((False, edge) for edge in zip(self.a.operands[x], self.b.operands[y], strict=False))
        yield from ((True, edge) for edge in zip(results(x), results(y), strict=False))

    def _free(self, nodes: Iterable[Node]) -> list[Node]:
        """Those of the nodes that have neither a partner nor a substitute yet."""
        return [node for node in nodes if node not in self.partners and node not in self.substitutes]

    def _pair_all(self, pairs: Iterable[tuple[Node, Node]]) -> None:
        for x, y in pairs:
            self.partners |= {x: y, y: x}
            self._fresh.append(self._edges_of(x, y))


def _weight_shapes(side: Side, node: Node) -> Hashable:
    return (op_of(node), *(weight.shape for weight in side.weights(node))) if side.weights(node) else None


def _value(side: Side, node: Node) -> Hashable:
    return side.values.get((node.scope, node.output))
