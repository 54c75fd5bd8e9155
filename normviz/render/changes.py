"""What has changed between two models, in words, and with repeats grouped."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from enum import StrEnum
from typing import NamedTuple

from normviz.align.alterations import Alteration
from normviz.align.interface import InterfaceChange
from normviz.align.regions import Change
from normviz.graph.auxiliary import is_layer
from normviz.graph.facts import type_name
from normviz.graph.index import Node
from normviz.graph.quantization import CLIPPING, is_conversion, is_quantized
from normviz.measure.mixing.ranking import precision_after
from normviz.render.numbers import counted, shape_text
from normviz.render.pictures.cards import input_label
from normviz.render.pictures.values import attribute_text, is_short, value_text

_MAX_LISTED, _MAX_COUNTED, _MAX_CLAUSES, _MAX_TEXT = 12, 5, 6, 40
_RESCALING = ("Cast", "Mul", "Add")
"""The ops with which a quantizer turns the result of an integer kernel into floats, and adds the bias."""


class ChangeKind(StrEnum):
    """What sort of change a region is. It is the kind of the region's match."""

    QUANTIZATION = "Quantization"
    PRECISION = "Precision"
    WEIGHTS = "Weights"
    EDIT = "Edit"
    REPLACEMENT = "Replacement"
    REMOVAL = "Removal"
    ADDITION = "Addition"
    SIZES = "Sizes"


class ChangeGroup(NamedTuple):
    """Changed regions that have the same description, such as one rewrite that repeats in every layer."""

    text: str
    members: list[int]
    """The indices of the group's regions in the diff's list of regions."""

    def __str__(self) -> str:
        return f"{len(self.members):,} times: {self.text}" if self.members[1:] else self.text


def declared(change: InterfaceChange) -> str:
    if change.what in ("input", "output", "opset") and not (change.before and change.after):
        return f"The {change.what} {change.before or change.after} {'is gone' if change.before else 'is new'}"
    if change.what == "weights that are inputs":
        parts = [f"{names} {when}" for names, when in ((change.before, "no longer"), (change.after, "now")) if names]
        return f"Weights that a caller can override: {'; '.join(parts)}"
    return f"The {change.what} {change.before} became {change.after}"


def groups(changes: Sequence[Change]) -> list[ChangeGroup]:
    """Group the changed regions that have the same description.

    The groups are in graph order, except that those which only touch sizes or constants come last.
    """
    alike: dict[str, list[int]] = defaultdict(list)
    for place, change in enumerate(changes):
        alike[_sentence(change, is_exact=False)].append(place)
    found = []
    for general, members in alike.items():
        exact = {summary(changes[place]) for place in members}
        found.append(ChangeGroup(exact.pop() if len(exact) == 1 else general, members))
    return sorted(found, key=lambda group: _is_all_aside(changes[group.members[0]]))


def summary(change: Change) -> str:
    """Describe one changed region, as in "Div, Erf, Add, Mul, Mul became Gelu"."""
    return _sentence(change, is_exact=True)


def kind_of(change: Change) -> ChangeKind:
    if (precision := precision_after([change])) != "exact":
        return ChangeKind.QUANTIZATION if precision == "quantized" else ChangeKind.PRECISION
    before, after = ([node for node in nodes if node not in change.aside] for nodes in _unpaired(change))
    if before or after:
        return ChangeKind.REPLACEMENT if before and after else ChangeKind.REMOVAL if before else ChangeKind.ADDITION
    if any(_unpaired(change)):
        return ChangeKind.SIZES
    sorts = {each.what for each in change.alterations}
    return ChangeKind.WEIGHTS if sorts == {"constant"} else ChangeKind.EDIT


def gist(change: Change) -> str:
    """A few words on a region for a list that also shows its kind, such as "MatMul → MatMulInteger"."""
    old, new = (ops_text(nodes) for nodes in _at_work(change))
    return f"{old} → {new}" if old and new and old != new and kind_of(change) is not ChangeKind.REMOVAL else old or new


def ops_text(nodes: Sequence[Node]) -> str:
    ops = [node.proto.op_type for node in nodes]
    if len(ops) <= _MAX_LISTED:
        return ", ".join(ops)
    counts = Counter(sorted(ops)).most_common()
    listed = ", ".join(f"{count:,} {op}" for op, count in counts[:_MAX_COUNTED])
    return f"{counted(len(ops), 'node')} ({listed}{', …' if counts[_MAX_COUNTED:] else ''})"


def where(change: Change) -> str:
    """The name of a node by which a user can find a changed region, or of an output if the region has no nodes."""
    return node.name if (node := main_node(change)) else change.shared[0][0][1]


def main_node(change: Change) -> Node | None:
    """The node that a region is named after: a layer if it has one, or else an altered node, or else its last."""
    nodes = _at_work(change)[0] or [swap.node for swap in change.swaps] or change.before or change.after
    altered = [each.before for each in change.alterations if each.before in nodes]
    return next((node for node in (*filter(is_layer, nodes), *altered, *reversed(nodes))), None)


def _sentence(change: Change, *, is_exact: bool) -> str:
    if _is_only_quantized(change):
        old, new = _at_work(change)
        return f"{ops_text(old)} {'were' if old[1:] else 'was'} quantized{f', as {ops_text(new)}' if new else ''}"
    altered = list(dict.fromkeys(_altered(each, is_exact=is_exact) for each in change.alterations))
    if rest := altered[_MAX_CLAUSES:]:
        altered[_MAX_CLAUSES:] = [f"and {counted(len(rest), 'further difference')}"]
    before, after = _unpaired(change)
    if not before and not after:
        return "; ".join(altered) or "An output is another input or constant"
    if change.aside.issuperset((*before, *after)):
        sentence = _became(before, after) if is_exact and not altered else _of_asides(before, after)
    else:
        sentence = _became(*([node for node in nodes if node not in change.aside] for nodes in (before, after)))
    return "; ".join([*altered, sentence.replace("Nodes", "nodes") if altered else sentence])


def _unpaired(change: Change) -> tuple[list[Node], list[Node]]:
    paired = {node for each in change.alterations for node in (each.before, each.after)}
    return [node for node in change.before if node not in paired], [node for node in change.after if node not in paired]


def _at_work(change: Change) -> tuple[list[Node], list[Node]]:
    """The nodes of each side that say most about a region. Of a quantized one, those after are its integer kernels."""
    before, after = ([node for node in nodes if node not in change.aside] for nodes in (change.before, change.after))
    swapped = (
        node for swap in change.swaps for node in swap.before if node.result.is_data and not node.result.is_fixed
    )
    if _is_only_quantized(change):
        kernels = [node for node in after if is_quantized(node) and not is_conversion(node)]
        return list(dict.fromkeys(swapped)) or before, kernels
    return before or ([] if after else [swap.node for swap in change.swaps]), after


def _is_only_quantized(change: Change) -> bool:
    """Whether a region has only the new nodes that a quantizer writes, in the place of layers and their Relus."""
    old, new = ([node for node in nodes if node not in change.aside] for nodes in _unpaired(change))
    has_kernel = any(is_quantized(node) and not is_conversion(node) for node in new)
    are_plain = all(is_quantized(node) or (has_kernel and node.op in _RESCALING) for node in new)
    return (
        bool(change.swaps)
        and precision_after([change]) == "quantized"
        and are_plain
        and (has_kernel or all(node.op in CLIPPING for node in old))
        and all(each.what == "constant" for each in change.alterations)
    )


def _is_all_aside(change: Change) -> bool:
    return change.aside.issuperset((*change.before, *change.after))


def _of_asides(before: Sequence[Node], after: Sequence[Node]) -> str:
    fixed = (node.result.is_fixed for node in (*before, *after))
    subject = "Nodes on constants" if all(fixed) else "Nodes for sizes"
    return f"{subject} were {'rewritten' if before and after else 'removed' if before else 'added'}"


def _became(before: Sequence[Node], after: Sequence[Node]) -> str:
    if before and after:
        return f"{ops_text(before)} became {ops_text(after)}"
    nodes = before or after
    return f"{ops_text(nodes)} {'were' if nodes[1:] else 'was'} {'removed' if before else 'added'}"


def _altered(alteration: Alteration, *, is_exact: bool) -> str:
    what, x, y, name, position = alteration
    if what == "attribute":
        clause = f"{'the type' if name == 'to' else name} {_attribute(x, name)} became {_attribute(y, name)}"
    elif what == "constant":
        clause = f"{_operand(x, position)} {_constant(x, y, position, is_exact=is_exact)}"
    elif what == "operand":
        clause = f"{_operand(y if y.input(position) else x, position)} {_source(x, y, position, is_exact=is_exact)}"
    elif what == "type":
        clause = f"it computes in {type_name(y.fact(0).dtype)}, and did in {type_name(x.fact(0).dtype)}"
    elif what == "opset":
        clause = f"opset {y.scope.opset} defines it differently from opset {x.scope.opset}"
    elif what == "outputs":
        clause = "the number of its outputs, or of a body's inputs and outputs, has changed"
    else:
        return f"An output of the graph now comes from {y if is_exact else 'another node'}"
    return f"{x.proto.op_type}: {clause}"


def _attribute(node: Node, name: str) -> str:
    return attribute_text(node, name, _MAX_TEXT) if name in node.attributes else "(default)"


def _operand(node: Node, position: int) -> str:
    label = input_label(node, position)
    return f"input {position}" if label in ("input", "inputs", f"input {position}") else f"its input {label}"


def _constant(x: Node, y: Node, position: int, *, is_exact: bool) -> str:
    old, new = x.fact(position), y.fact(position)
    if old.dtype != new.dtype:
        return f"went from {type_name(old.dtype)} to {type_name(new.dtype)}"
    if is_exact and all(fact.numbers is not None and is_short(fact.numbers) for fact in (old, new)):
        return f"went from {value_text(old)} to {value_text(new)}"
    if old.shape == new.shape:
        return "has other values"
    return f"went from ⟨{shape_text(old.shape)}⟩ to ⟨{shape_text(new.shape)}⟩" if is_exact else "has another shape"


def _source(x: Node, y: Node, position: int, *, is_exact: bool) -> str:
    old, new = x.input(position), y.input(position)
    if not old or not new:
        return "is gone" if old else "is new"
    if y.fact(position).constant and not x.fact(position).constant:
        return "is now a constant"
    return f"is '{new}', and was '{old}'" if is_exact and old != new else "comes from elsewhere"
