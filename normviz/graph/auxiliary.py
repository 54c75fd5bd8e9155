"""Tell a model's activations from the floats beside them: constants, masks, positions and sizes."""

from collections.abc import Container, Iterator

from normviz.graph.facts import FLOATS, Fact
from normviz.graph.index import Node, Scope
from normviz.graph.inference.constant_folding import SIZE_READERS


def auxiliary_nodes(main: Scope) -> set[Node]:
    """The nodes that read no activations, but only constants, integers, masks and the results of other such nodes.

    A node that applies a learnt matrix to data, as an embedding does, gives activations.
    """
    found: set[Node] = set()
    _add_auxiliary(main, found)
    return found


def _add_auxiliary(scope: Scope, found: set[Node]) -> None:
    for node in scope.nodes:
        for inner in node.inner:
            _add_auxiliary(inner, found)
        sources = [(each, name) for each in node.inner for name in each.outputs]
        sources += [] if node.callee or node.op in SIZE_READERS else [(scope, name) for name in node.inputs if name]
        if not any(_is_activation(*each, found) for each in sources) and not is_layer(node):
            found.add(node)


def _is_activation(scope: Scope, name: str, auxiliary: Container[Node]) -> bool:
    home = scope.home(name)
    if (dtype := home.fact(name).dtype) and dtype not in FLOATS:
        return False
    if (node := home.producers.get(name)) is not None:
        return node not in auxiliary
    if home.owner and home is home.owner.callee:
        return _is_activation(home.owner.scope, home.owner.input(home.inputs.index(name)), auxiliary)
    return name not in home.initializers and not (home.owner is None and is_named_mask(name))


def is_named_mask(name: str) -> bool:
    return "mask" in name.lower()


def is_layer(node: Node) -> bool:
    """Whether the node applies a learnt matrix, kernel or table to data, as a MatMul, a Conv or an embedding does."""
    return not node.result.is_fixed and not node.inner and node.op not in SIZE_READERS and any(matrices_of(node))


def matrices_of(node: Node) -> Iterator[Fact]:
    """The node's float operands that are the same in every run, and that are longer than 1 on several axes."""
    for fact in (node.scope.fact(name) for name in node.inputs if name):
        is_matrix = sum(size != 1 for size in fact.shape or ()) > 1
        if fact.dtype in FLOATS and fact.is_fixed and is_matrix and fact.fill is None:
            yield fact
