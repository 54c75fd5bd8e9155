"""A whole model as a tree of modules, in which each match is one part."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from normviz.graph.aside import aside
from normviz.graph.index import Node, Scope
from normviz.graph.outline.blocks import shortened
from normviz.graph.outline.calls import Entry, calls_of
from normviz.graph.outline.part import Part
from normviz.graph.outline.paths import Path, common_start, module_paths, reading_order
from normviz.graph.outline.repeats import with_repeats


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
        wrappers, entries = self._unwrapped(list(self._entries(main)))
        self.root = Part.around("module", "", self._module(entries))
        _locate(self.root, wrappers)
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

        The map opens these by default, since there is little to see while they are closed. Like layers stay closed.
        """
        parts = [self.root]
        while bulk := [each for each in parts[-1].children if 3 * len(each.nodes) > 2 * len(parts[-1].nodes)]:
            if not bulk[0].children or bulk[0].sort == "repeat":
                break
            parts += bulk
        return parts[1:]

    def _parts_of(self, scope: Scope) -> list[Part]:
        return self._module(self._unwrapped(list(self._entries(scope)))[1])

    def _entries(self, scope: Scope) -> Iterator[Entry]:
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

    def _is_on_sizes(self, part: Part) -> bool:
        return part.sort == "node" and part.nodes[0] in self.hidden

    def _unwrapped(self, entries: list[Entry]) -> tuple[Path, list[Entry]]:
        """The path of the wrappers around these entries, and the entries with their paths below that.

        A wrapper is a module whose only child is another, apart from any computations on sizes.
        """
        paths = [path for path, part in entries if not self._is_on_sizes(part)]
        shared = common_start(paths) if paths[1:] else ()
        beside = (path for path, _ in entries if path != shared[: len(path)])  # such as a module of sizes alone
        shared = common_start([shared, *beside])
        return shared, [(path[len(shared) :], part) for path, part in entries]

    def _module(self, entries: Sequence[Entry]) -> list[Part]:
        children, sizes = list[Part](), list[Part]()
        for members in calls_of(entries, self.hidden):
            (path, first), *_ = members
            if path:
                wrapped, inner = self._unwrapped([(each[1:], part) for each, part in members])
                children.append(_named(" / ".join([path[0], *wrapped]), self._module(inner)))
            else:
                (sizes if self._is_on_sizes(first) else children).append(first)
        children, sizes = shortened(with_repeats(children, self.hidden), self.hidden), shortened(sizes, ())
        return [*([Part.around("sizes", "Sizes", sizes)] if sizes[1:] else sizes), *children]


def _locate(part: Part, inside: Path) -> None:
    """Set `within` on all that the part holds. `inside` is the module path of its children."""
    for child in part.children:
        child.within = inside
        own = child.title.split(" / ")
        _locate(child, (*inside, *(own if child.sort == "module" else own[:-1])))


def _nested_in(nodes: Iterable[Node]) -> list[Node]:
    return [each for node in nodes for inner in node.inner for each in inner.walk()]


def _named(name: str, children: list[Part]) -> Part:
    """The part for a module with these children. An only child stands for the module, with `name` in its title."""
    if len(children) > 1:
        return Part.around("module", name, children)
    return replace(children[0], title=f"{name} / {children[0].title}" if children[0].title else name)
