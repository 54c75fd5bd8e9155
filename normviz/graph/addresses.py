"""The *address* of a node: a name that holds across copies of a model, and is unique among its nested graphs."""

from collections.abc import Iterable

from normviz.graph.index import Node, Scope


def address_of(node: Node) -> str:
    return address_in(node.scope, node.outputs)


def address_in(scope: Scope, outputs: Iterable[str]) -> str:
    """The address of the node of this scope that has these outputs. In the main graph it is its first output's name."""
    own = next(filter(None, outputs), "")
    if (owner := scope.owner) is None:
        return own
    body = next((name for name, each in owner.bodies.items() if each is scope), "call")
    return f"{address_of(owner)} > {body} > {own}"
