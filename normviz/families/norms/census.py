"""List every norm of a model, including those that no target has a form for."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from normviz.families.norms import FAMILY
from normviz.graph.index import Node
from normviz.graph.inference.constant_folding import CASTS, RESHAPES
from normviz.graph.loaded import LoadedModel
from normviz.graph.sizes import static
from normviz.render.overview import NormSort
from normviz.rewrite.family import findings_of
from normviz.rewrite.finding import Finding

_NORM_OP = re.compile("Normalization|Norm(?!al)|^LRN$")
"""A pattern for the op types of norms. It matches neither RandomNormal nor a Normalizer of text or features."""
_VENDOR_IN_STANDARD_DOMAIN = ("SimplifiedLayerNormalization",)
_BEFORE_THE_ROOT = {"Add", "Max", "Clip", *CASTS, *RESHAPES}
_AFTER_THE_NORM = {"Expand", "Reciprocal", *_BEFORE_THE_ROOT}


class Counted(NamedTuple):
    """One norm of a model: what it computes, how the model writes it, its nodes, and its finding if it has one."""

    kind: str
    sort: NormSort
    nodes: tuple[Node, ...]
    finding: Finding | None = None


def census(loaded: LoadedModel) -> list[Counted]:
    """Every norm of the model in graph order, whichever families the user has chosen."""
    main, findings = loaded.main, findings_of(loaded, FAMILY)
    chains = {each.anchor: each for each in findings if each.is_chain and each.norm_nodes}
    claimed = {node for finding in chains.values() for node in finding.nodes}
    ops = {each.anchor: each for each in findings if each.is_op}
    found: list[Counted] = []
    for node in main.walk():
        if finding := chains.get(node):
            found.append(Counted(str(finding.kind), _sort_of_chain(finding), finding.nodes, finding))
        elif node not in claimed:
            found += _at(node, ops.get(node), claimed)
    return found


def _sort_of_chain(finding: Finding) -> NormSort:
    if finding.anchor.result.is_fixed:
        return "weight"
    if finding.is_native and sum(node.result.is_data for node in finding.nodes) == 1:
        return "native"
    return "look-alike" if finding.refusal else "chain"


def _at(node: Node, finding: Finding | None, claimed: set[Node]) -> Iterator[Counted]:
    if _is_norm_op(node):
        is_vendors = "::" in node.op or node.op in _VENDOR_IN_STANDARD_DOMAIN
        sort: NormSort = "weight" if node.result.is_fixed else "vendor" if is_vendors else "native"
        yield Counted(node.proto.op_type, sort, (node,), finding)
    elif _is_norm_of_a_weight(node):
        yield Counted("WeightNorm", "weight", (node,))
    elif (scaling := _frozen_scaling(node)) and scaling not in claimed:
        source = node.scope.producers.get(_data_operand(scaling))
        if source is None or not (source in claimed or _is_norm_op(source)):  # After a norm, they are its γ and β.
            yield Counted("BatchNormalization", "frozen", (scaling, node))


def _is_norm_op(node: Node) -> bool:
    """Whether the node is a norm op. A call of a local function is not, since the nodes in its body are counted."""
    return not node.callee and bool(_NORM_OP.search(node.proto.op_type))


def _is_norm_of_a_weight(node: Node) -> bool:
    """Whether the node computes the length of a weight, by which something is then divided: g · v / ‖v‖."""
    if node.op not in ("ReduceL2", "Sqrt") or not node.result.is_fixed:
        return False
    source: Node | None = node
    while node.op == "Sqrt" and source and (source is node or source.op in _BEFORE_THE_ROOT):
        source = node.scope.producers.get(source.input(0))
    return source is not None and source.op.startswith("Reduce") and _divides(node)


def _divides(node: Node) -> bool:
    readers = node.scope.readers.get(node.output, ())
    return node.op == "Reciprocal" or any(
        (reader.op == "Div" and reader.input(1) == node.output) or (reader.op in _AFTER_THE_NORM and _divides(reader))
        for reader in readers
    )


def _frozen_scaling(add: Node) -> Node | None:
    """The Mul before this Add, if the two compute x · scale + shift as a frozen BatchNorm does.

    Both constants must hold one number for each channel of an image or a signal.
    """
    if add.op != "Add" or (mul := add.scope.producers.get(_data_operand(add))) is None or mul.op != "Mul":
        return None
    shapes = {_per_channel(node) for node in (mul, add)}
    return mul if len(shapes) == 1 and None not in shapes else None


def _data_operand(node: Node) -> str:
    """The name of the data operand of a node with two inputs. It is empty unless exactly one of them is data."""
    facts = {name: node.scope.fact(name) for name in node.inputs}
    data = [name for name, fact in facts.items() if fact.is_data and not fact.from_weights]
    return data[0] if len(data) == 1 and len(facts) == 2 else ""


def _per_channel(node: Node) -> tuple[int, int] | None:
    """The number of channels of the node's fixed operand, and their axis counted from the end.

    The result is None unless that operand holds one number for each channel.
    """
    if not (data := _data_operand(node)):
        return None
    shape = static(node.scope.fact(next(name for name in node.inputs if name != data)).shape) or ()
    long_axes = [(size, axis - len(shape)) for axis, size in enumerate(shape) if size > 1]
    if len(long_axes) != 1:
        return None
    rank, axis = node.scope.fact(data).rank, long_axes[0][1]
    is_first, is_last = axis < -1 and rank in (None, 1 - axis), axis == -1 and rank == 4
    return long_axes[0] if is_first or is_last else None
