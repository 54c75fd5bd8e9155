"""A whole model as a tree of modules, in which each match is one part."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from normviz.graph.aside import aside
from normviz.graph.index import Node, Scope
from normviz.graph.outline.blocks import in_blocks
from normviz.graph.outline.part import Part, links
from normviz.graph.outline.paths import Path, module_paths, reading_order

_Entry = tuple[Path, Part]


class Outline:
    """A model as a tree of parts: its modules, its matches and its single nodes.

    `matches` gives the nodes of each match by the match's id. A node that is in two matches goes with the first.
    """

    def __init__(self, main: Scope, matches: Mapping[str, Sequence[Node]]) -> None:
        self.main, self._matches = main, dict[Node, str]()
        for key, nodes in matches.items():
            self._matches |= {node: key for node in nodes if node not in self._matches}
        self.hidden = aside(main) - self._matches.keys()
        """The nodes outside matches that compute only on constants or on shapes. No edges are drawn for them.

        Those on constants belong to the part of their reader, and those on shapes lie in a part called "Sizes".
        """
        self.root = Part.around("module", "", self._parts_of(main))
        self.parts = list(self.root.walk())
        self.numbers = {part: number for number, part in enumerate(self.parts)}
        self._parents = {child: part for part in self.parts for child in part.children}
        self._innermost = {node: part for part in self.parts for node in part.nodes}

    def part_of(self, node: Node) -> Part:
        return self._innermost[node]

    def ancestors(self, part: Part) -> list[Part]:
        """The parts that contain `part`, the outermost first, without the root."""
        parent = self._parents.get(part, self.root)
        return [] if parent is self.root else [*self.ancestors(parent), parent]

    @property
    def trunk(self) -> list[Part]:
        """The chain of nested parts that each hold more than two thirds of the nodes of the part around them.

        The map opens these by default, since there is little to see while they are closed.
        """
        parts = [self.root]
        while bulk := [
            each for each in parts[-1].children if each.children and 3 * len(each.nodes) > 2 * len(parts[-1].nodes)
        ]:
            parts += bulk
        return parts[1:]

    def _parts_of(self, scope: Scope) -> list[Part]:
        children = self._module(list(self._entries(scope)))
        while len(children) == 1 and _only_wraps(children[0]):
            children = children[0].children
        return children

    def _entries(self, scope: Scope) -> Iterator[_Entry]:
        """A part for each node or match of the scope, with its module path, in reading order.

        A match takes the position and the path of its last node.
        """
        paths, order = module_paths(scope, self.hidden), reading_order(scope, self.hidden)
        holders, held = self._holders(scope), defaultdict(list)
        for node in order:
            held[self._matches.get(holders[node], holders[node])].append(node)
        for node in (node for node in order if holders[node] is node):
            key = self._matches.get(node, "")
            nodes = [node, *(each for each in held[key or node] if each is not node)]
            nodes += _nested_in(nodes if key else nodes[1:])
            if key and node is held[key][-1]:
                yield paths[node], Part("match", "", nodes, match=key)
            elif not key:
                yield paths[node], self._with_inner(node, nodes) if node.inner else Part("node", "", nodes)

    def _holders(self, scope: Scope) -> dict[Node, Node]:
        """For each node, the node whose part it belongs to.

        A node that computes only on constants belongs with its first reader, and any other node with itself.
        """
        holders: dict[Node, Node] = {}
        for node in reversed(scope.nodes):
            is_fixed = node in self.hidden and (node.result.is_fixed or not node.reads)
            readers = (reader for name in node.outputs for reader in scope.readers.get(name, ()))
            holders[node] = next(map(holders.__getitem__, readers), node) if is_fixed else node
        return holders

    def _with_inner(self, node: Node, nodes: list[Node]) -> Part:
        if len(node.inner) == 1:
            children = self._parts_of(node.inner[0])
        else:
            branches = ((name, self._parts_of(body)) for name, body in node.bodies.items())
            children = [Part.around("module", name, parts) for name, parts in branches if parts]
        part = Part.around("module", node.proto.op_type, children)
        return replace(part, nodes=[*nodes, *part.nodes]) if children else Part("node", "", nodes)

    def _module(self, entries: Sequence[_Entry]) -> list[Part]:
        children, sizes = list[Part](), list[Part]()
        for members in self._calls(entries):
            (path, first), *_ = members
            if path:
                children.append(_named(path[0], self._module([(each[1:], part) for each, part in members])))
            else:
                (sizes if first.sort == "node" and first.nodes[0] in self.hidden else children).append(first)
        children, sizes = in_blocks(children, self.hidden), in_blocks(sizes, ())
        return [*([Part.around("sizes", "Sizes", sizes)] if sizes[1:] else sizes), *children]

    def _calls(self, entries: Sequence[_Entry]) -> list[list[_Entry]]:
        """Group the entries by their outermost module, in order. A module that is called again later gives two."""
        sources: dict[int, set[int]] = defaultdict(set)
        for source, reader, _ in links([part for _, part in entries], self.hidden):
            sources[reader] |= set() if source is None or source > reader else {source}
        calls: list[list[int]] = []
        latest: dict[str, int] = {}
        call_of: list[int] = []
        earlier: list[int] = []  # for each call, a bit for each call of a module that it depends on
        bits: list[int] = []
        for place, (path, _) in enumerate(entries):
            call, needs = latest.get(path[0]) if path else None, 0
            for other in {call_of[source] for source in sources[place]} - {call}:
                needs |= earlier[other] | bits[other]
            if call is None or needs & bits[call]:
                needs, call = needs | (0 if call is None else earlier[call]), len(calls)
                calls.append([])
                earlier.append(0)
                bits.append(1 << call if path else 0)
                latest |= dict.fromkeys(path[:1], call)
            calls[call].append(place)
            call_of.append(call)
            earlier[call] |= needs
        live = {place for place, (_, part) in enumerate(entries) if part.nodes[0] not in part.nodes[0].scope.dead}
        calls.sort(key=lambda call: max(live.intersection(call) or call))  # Dead nodes come last, wherever they belong.
        return [[entries[place] for place in call] for call in calls]


def _only_wraps(part: Part) -> bool:
    """Whether the part is a module with no nodes beyond its children's, so that as an only child it can be skipped.

    A loop, a branch or a function call is a node itself, so its part stays.
    """
    return part.sort == "module" and len(part.nodes) == sum(len(child.nodes) for child in part.children)


def _nested_in(nodes: Iterable[Node]) -> list[Node]:
    return [each for node in nodes for inner in node.inner for each in inner.walk()]


def _named(name: str, children: list[Part]) -> Part:
    """The part for a module with these children. An only child stands for the module, with `name` in its title."""
    if len(children) > 1:
        return Part.around("module", name, children)
    return replace(children[0], title=f"{name} / {children[0].title}" if children[0].title else name)
