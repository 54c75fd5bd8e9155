"""The nodes around an anchor, described without their names and without the values of their learnt weights."""

from collections.abc import Hashable

from normviz.families.norms.statistics.anchors import Walk, continuations, data_inputs, is_passable
from normviz.families.norms.statistics.trace import MAX_AHEAD
from normviz.graph.facts import FLOATS, Fact
from normviz.graph.index import Node
from normviz.graph.layout import origin
from normviz.graph.sizes import Symbolic, Unknown


class Structure:
    """The nodes around an anchor, with a `key` that is equal for chains that differ only in names and weights.

    If two structures have equal keys, their `nodes` and their `tensors` correspond one to one. Corresponding nodes have
    the same op, attributes and wiring. Corresponding tensors have the same type, and the same shape and value up to a
    renaming of the dynamic sizes. Only the values of the `learnt` tensors may differ.
    """

    def __init__(self, walk: Walk) -> None:
        self.walk, self.scope = walk, walk.anchor.scope
        self.ahead = [walk.anchor]
        """The anchor, and the later nodes that its norm may take in."""
        self.meets_other_data = False
        """Whether a node in `ahead` reads another layer's result, as a residual Add does."""
        self._members = set(walk.behind)
        self._grow()
        self.nodes = sorted(self._members, key=lambda node: node.order)
        self.learnt: set[str] = set()
        self._numbers: dict[str, int] = {}
        self._unknowns: dict[Unknown, int] = {}
        self.key = self._describe()
        self.tensors = list(self._numbers)

    @property
    def is_complete(self) -> bool:
        """Whether the key describes everything that the interpreter would read."""
        return len(self.ahead) < MAX_AHEAD and not any(node.bodies for node in self.nodes)

    def _grow(self) -> None:
        """Fill `ahead` by following `continuations`. It interprets no node, so it goes at least as far as a trace."""
        for node in self.ahead:
            if self._take_in(node):
                self.meets_other_data = True
            elif len(self.ahead) < MAX_AHEAD:
                self.ahead += [reader for reader in continuations(node, self.walk.anchor) if reader not in self.ahead]

    def _take_in(self, first: Node) -> bool:
        """Add a node, and the arithmetic that feeds it, to the structure. Returns whether other data flows in."""
        source = self.scope.producers.get(self.walk.dominators[-1].name)
        pending, is_mixed = [first], False
        while pending:
            self._members.add(node := pending.pop())
            for producer in map(self.scope.producers.get, data_inputs(node)):
                if producer is None or producer in self._members or (source and producer.order <= source.order):
                    continue
                if is_passable(producer) and len(self._members) < 4 * MAX_AHEAD:
                    pending.append(producer)
                else:
                    is_mixed = True
        return is_mixed

    def _describe(self) -> Hashable:
        """Build the key. Tensors and dynamic sizes are numbered as they are met, so the tensors are described last."""
        nodes = tuple(map(self._node, self.nodes))
        dominators = tuple(self._number(dominator.name) for dominator in self.walk.dominators)
        origins = tuple(self._number(origin(self.scope, name)) for name in list(self._numbers))
        tensors = tuple(self._tensor(name, self.scope.fact(name)) for name in self._numbers)
        return (
            self.scope.opset,
            self.nodes.index(self.walk.anchor),
            self.meets_other_data,
            nodes,
            dominators,
            origins,
            tensors,
        )

    def _node(self, node: Node) -> Hashable:
        attributes = tuple(attribute.SerializeToString() for attribute in node.attributes.values())
        wiring = tuple(map(self._number, node.inputs)), tuple(map(self._number, node.outputs))
        readers = [reader for name in node.outputs for reader in self.scope.readers.get(name, ())]
        outsiders = tuple(self._outsider(reader) for reader in readers if reader not in self._members)
        return node.op, attributes, wiring, outsiders, node.output in self.scope.returned, node in self.scope.dead

    def _outsider(self, reader: Node) -> Hashable:
        """Describe, for the key, a node outside the structure that reads one of its tensors.

        A node that only works out sizes is removed with the last member that needs them, so the key lists those
        members, unless the sizes are needed outside the structure too.
        """
        pending, users = [reader], set()
        for node in pending:
            if node in self._members:
                users.add(self.nodes.index(node))
            elif node.result.is_data or not self.scope.returned.isdisjoint(node.outputs) or len(pending) > MAX_AHEAD:
                return reader.op, reader in self.scope.dead
            else:
                pending += [later for name in node.outputs for later in self.scope.readers.get(name, ())]
        return reader.op, frozenset(users)

    def _number(self, name: str) -> int:
        return self._numbers.setdefault(name, len(self._numbers)) if name else -1

    def _tensor(self, name: str, fact: Fact) -> Hashable:
        shape = None if fact.shape is None else tuple(map(self._size, fact.shape))
        content: Hashable
        if (value := fact.value) is None:
            content = None
        elif value.dtype == object:
            content = tuple(map(self._size, value.flat))
        elif fact.dtype in FLOATS and value.size > 1 and fact.uniform is None:
            self.learnt.add(name)
            content = "learnt"
        else:
            content = value.tobytes()
        return fact.dtype, shape, fact.constant, self._size(fact.fill), content

    def _size(self, size: Hashable) -> Hashable:
        if not isinstance(size, Symbolic):
            return size
        return size.coefficient, *map(self._unknown, size.unknowns)

    def _unknown(self, unknown: Unknown) -> Hashable:
        terms = tuple((coefficient, *map(self._unknown, unknowns)) for unknowns, coefficient in unknown.terms)
        return terms or self._unknowns.setdefault(unknown, len(self._unknowns))
