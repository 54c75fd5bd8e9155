"""The module that a node came from, as far as its exporter recorded it."""

import ast

from normviz.graph.index import Node

_SCOPES_KEY = "pkg.torch.onnx.name_scopes"


def module_path(node: Node) -> list[str]:
    """The path of the module that a node came from, such as ['decoder', 'mid_block', 'resnets.0', 'norm1'].

    The node's own name stands in if the exporter recorded no path.
    """
    own = recorded_path(node) or [node.name]
    if len(own) == 1 and own[0].isdecimal():  # a member of a bare nn.Sequential
        own = [f"layer.{own[0]}"]
    if (owner := node.scope.owner) is None:
        return own
    outer = module_path(owner)
    if owner.callee:
        return outer
    body = next(name for name, scope in owner.bodies.items() if scope is node.scope)
    return [*outer, body, *own]


def recorded_path(node: Node) -> list[str]:
    """The module path that the exporter recorded for the node, within the node's own graph. It may be empty."""
    return _from_metadata(node) or [part for part in node.name.split("/")[:-1] if part]


def _from_metadata(node: Node) -> list[str]:
    recorded = next((entry.value for entry in node.proto.metadata_props if entry.key == _SCOPES_KEY), None)
    if recorded is None:
        return []
    try:
        dotted = str(ast.literal_eval(recorded[:4096])[-2])
    except (IndexError, KeyError, MemoryError, RecursionError, SyntaxError, TypeError, ValueError):
        return []
    parts: list[str] = []
    for part in filter(None, dotted.split(".")):
        if part.isdecimal() and parts:
            parts[-1] += f".{part}"
        else:
            parts.append(part)
    return parts
