"""Find for each node of one model its counterpart in the other, if it has one.

Pairs begin at *seeds*, nodes that something singles out on both sides, and *spread* from there along the edges. The
surest evidence goes first. After one edit, every other node is still computed as it was, or still used as it was.
"""

from collections import deque
from collections.abc import Callable, Hashable, Iterable, Iterator

from normviz.align.interface import Ends
from normviz.align.keys import paired_by
from normviz.align.side import Side, inner_scopes, op_of, results
from normviz.graph.index import Node, Scope
from normviz.graph.liveness import ScopedName

_Edge = tuple[ScopedName | None, ScopedName | None]


class Pairing:
    """The correspondence between the nodes, inputs, outputs and scopes of two models, `a` and `b`."""

    def __init__(self, a: Side, b: Side, ends: Ends) -> None:
        self.a, self.b = a, b
        self.partners: dict[Node, Node] = {}
        """The counterpart of each paired node. Each pair is entered in both directions."""
        self.inputs: dict[ScopedName, ScopedName] = {}
        """The counterpart of each input of the models and of paired bodies and functions, in both directions."""
        self.outputs: list[tuple[ScopedName, ScopedName]] = []
        """The corresponding outputs of the models and of paired bodies and functions, as (in `a`, in `b`)."""
        self.scopes: dict[Scope, Scope] = {}
        self._paired_scopes: set[Scope] = set()
        self._labels = {**a.labels, **b.labels}
        self._fresh: deque[Iterable[tuple[bool, _Edge]]] = deque()
        """The queue of tensor pairs that should correspond, each with a flag: to follow readers, or else producers."""
        self._loose: dict[bool, deque[_Edge]] = {False: deque(), True: deque()}
        """The tensor pairs that were followed by equal labels, and are still to be followed by op alone.

        The key is True for those whose readers are followed, and False for those whose producers are.
        """
        self._kept_names = 0
        """The number of node pairs whose outputs have the same name, minus the number whose outputs do not."""
        self._align(a.main, b.main, ends)

    @property
    def are_names_kept(self) -> bool:
        return self._kept_names >= 0

    def side_of(self, scope: Scope) -> Side:
        return self.a if scope in self.a.nodes else self.b

    def counterpart(self, tensor: ScopedName) -> ScopedName | None:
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

    def readers_of(self, node: Node) -> list[Node]:
        """The nodes that read this node's outputs. A reader in an unpaired body is replaced by that body's owner."""

        def outside(reader: Node) -> Node:
            owner = reader.scope.owner
            return outside(owner) if owner and reader.scope not in self._paired_scopes else reader

        return list(map(outside, self.side_of(node.scope).readers_of(node)))

    def lone_sources(self, first: ScopedName | None, second: ScopedName | None) -> list[Node]:
        return [node for node in (self.a.producer(first), self.b.producer(second)) if node and self.is_lone(node)]

    def unpair(self, node: Node) -> None:
        del self.partners[self.partners.pop(node)]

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
                    inputs, outputs_in = (
                        zip(inner.inputs, other.inputs, strict=False),
                        zip(inner.outputs, other.outputs, strict=False),
                    )
                    self._align(inner, other, Ends(list(inputs), list(outputs_in)))

    def _seed_and_spread(self, first: Scope, second: Scope) -> None:
        def seed(key: Callable[[Side, Node], Hashable], *, in_order: bool = False) -> None:
            left, right = self._free(self.a.nodes[first]), self._free(self.b.nodes[second])
            self._pair_all(paired_by(left, right, lambda node: key(self.side_of(node.scope), node), in_order=in_order))

        seed(lambda side, node: (_value(side, node), side.uses[node]), in_order=True)
        seed(_value)
        seed(lambda side, node: side.uses[node])
        seed(lambda side, node: side.labels[node] if side.weights(node) else None)
        self._spread(first, loosely=False)
        # An exporter numbers its nodes, so after one more Cast each later one has the name of another.
        for name in (Side.name_and_readers, lambda side, node: (op_of(node), node.output, node in side.aside)):
            if self.are_names_kept:
                seed(name)
            self._spread(first, loosely=True)
        seed(Side.neighbourhood)
        self._spread(first, loosely=True)
        seed(_weight_shapes, in_order=True)
        seed(_value, in_order=True)
        seed(lambda side, node: side.uses[node], in_order=True)
        self._spread(first, loosely=True)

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
                self._follow(scope, self._loose[is_forward].popleft(), op_of, is_forward=is_forward)

    def _follow(self, scope: Scope, edge: _Edge, key: Callable[[Node], Hashable], *, is_forward: bool) -> bool:
        """Pair the unpaired readers or producers of two corresponding tensors, by `key` and by position.

        Returns False if either model had no unpaired node there.
        """
        left = self._free_at(self.a, scope, edge[0], is_forward=is_forward)
        if right := left and self._free_at(self.b, self.scopes[scope], edge[1], is_forward=is_forward):
            positions = left | right
            self._pair_all(paired_by(left, right, lambda node: (key(node), positions[node])))
        return bool(right)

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
        return [node for node in nodes if node not in self.partners]

    def _pair_all(self, pairs: Iterable[tuple[Node, Node]]) -> None:
        for x, y in pairs:
            self.partners |= {x: y, y: x}
            self._kept_names += 1 if x.output == y.output else -1
            self._fresh.append(self._edges_of(x, y))


def _weight_shapes(side: Side, node: Node) -> Hashable:
    return (op_of(node), *(weight.shape for weight in side.weights(node))) if side.weights(node) else None


def _value(side: Side, node: Node) -> Hashable:
    return side.values.get((node.scope, node.output))
