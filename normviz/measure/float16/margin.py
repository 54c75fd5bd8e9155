"""Widen a list of nodes to keep in float32, so that it also holds on inputs that the audit has not seen."""

import re
from collections.abc import Collection, Iterable

from normviz.graph.facts import FLOATS
from normviz.graph.index import Node, Scope
from normviz.graph.naming import recorded_path
from normviz.measure.float16.faults import Fault
from normviz.measure.locating.matches import Matches

MARGIN = 16
"""A tensor is kept in float32 if it would overflow at this many times its size, as a square does at 4 times."""


def with_margin(main: Scope, faults: Iterable[Fault], matches: Matches) -> frozenset[Node]:
    """The nodes of these faults, the corresponding nodes of the model's other layers, and all chains like theirs."""
    nodes = {node for fault in faults for node in fault.nodes}
    keys = matches.offered_among(nodes)
    in_chains = {node for key in (*keys, *matches.like(keys)) for node in matches.nodes[key]}
    roles = set(filter(None, map(role_of, nodes)))
    alike = (node for node in main.walk() if role_of(node) in roles and _has_floats(node))
    return frozenset({*nodes, *in_chains, *alike})


def block_list(main: Scope, kept: Collection[Node]) -> list[str]:
    """The names of the nodes that a converter is to leave in float32, without the Casts that read a kept node's result.

    ONNX Runtime's converter puts Casts around each listed node, and then removes the Casts that cancel each other. The
    model's own Cast is removed with them only if it is not listed. If it is, a Cast to float16 stays behind.
    """

    def hands_on(node: Node) -> bool:
        reads_a_float = node.op == "Cast" and node.fact(0).dtype in FLOATS
        return reads_a_float and node.scope.home(node.inputs[0]).producers.get(node.inputs[0]) in kept

    return list(dict.fromkeys(node.name for node in main.walk() if node in kept and not hands_on(node)))


def role_of(node: Node) -> tuple[str, str] | None:
    """What identifies a node across layers: its op, and its module path without the layer's number.

    It is None for a node outside numbered layers.
    """
    module, layers = re.subn(r"\.\d+", "", "/".join(recorded_path(node)), count=1)
    return (node.op, module) if layers else None


def _has_floats(node: Node) -> bool:
    return node.result.dtype in FLOATS and node.result.is_data
