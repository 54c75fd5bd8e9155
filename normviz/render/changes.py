"""What has changed between two models, in words, and with repeats grouped."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from normviz.align.alterations import Alteration
from normviz.align.interface import InterfaceChange
from normviz.align.regions import Change
from normviz.graph.facts import type_name
from normviz.graph.index import Node
from normviz.render.numbers import counted, shape_text
from normviz.render.pictures.cards import input_label
from normviz.render.pictures.values import attribute_text, is_short, value_text

_MAX_LISTED, _MAX_COUNTED, _MAX_TEXT = 12, 5, 40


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
        return f"Weights that a caller can override: {change.before} became {change.after}"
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


def where(change: Change) -> str:
    """The name of a node by which a user can find a changed region, or of an output if the region has no nodes."""
    nodes = sorted(change.before or change.after, key=lambda node: node not in change.aside)
    return nodes[-1].name if nodes else change.shared[0][0][1]


def _sentence(change: Change, *, is_exact: bool) -> str:
    altered = dict.fromkeys(_altered(each, is_exact=is_exact) for each in change.alterations)
    paired = {node for each in change.alterations for node in (each.before, each.after)}
    before, after = ([node for node in nodes if node not in paired] for nodes in (change.before, change.after))
    if not before and not after:
        return "; ".join(altered) or "An output is another input or constant"
    if change.aside.issuperset((*before, *after)):
        sentence = _became(before, after) if is_exact and not altered else _of_asides(before, after)
    else:
        sentence = _became(*([node for node in nodes if node not in change.aside] for nodes in (before, after)))
    return "; ".join([*altered, sentence.replace("Nodes", "nodes") if altered else sentence])


def _is_all_aside(change: Change) -> bool:
    return change.aside.issuperset((*change.before, *change.after))


def _of_asides(before: Sequence[Node], after: Sequence[Node]) -> str:
    fixed = (node.result.is_fixed for node in (*before, *after))
    subject = "Nodes on constants" if all(fixed) else "Nodes for sizes"
    return f"{subject} were {'rewritten' if before and after else 'removed' if before else 'added'}"


def _became(before: Sequence[Node], after: Sequence[Node]) -> str:
    if before and after:
        return f"{_ops(before)} became {_ops(after)}"
    nodes = before or after
    return f"{_ops(nodes)} {'were' if nodes[1:] else 'was'} {'removed' if before else 'added'}"


def _ops(nodes: Sequence[Node]) -> str:
    ops = [node.proto.op_type for node in nodes]
    if len(ops) <= _MAX_LISTED:
        return ", ".join(ops)
    counts = Counter(sorted(ops)).most_common()
    listed = ", ".join(f"{count:,} {op}" for op, count in counts[:_MAX_COUNTED])
    return f"{counted(len(ops), 'node')} ({listed}{', …' if counts[_MAX_COUNTED:] else ''})"


def _altered(alteration: Alteration, *, is_exact: bool) -> str:
    what, x, y, name, position = alteration
    if what == "attribute":
        clause = f"{'the type' if name == 'to' else name} {_attribute(x, name)} became {_attribute(y, name)}"
    elif what == "constant":
        clause = f"{_operand(x, position)} {_constant(x, y, position, is_exact=is_exact)}"
    elif what == "operand":
        clause = f"{_operand(y if y.input(position) else x, position)} {_source(x, y, position, is_exact=is_exact)}"
    elif what == "outputs":
        clause = "the number of its outputs, or of a body's inputs and outputs, has changed"
    else:
        return f"An output of the graph comes from another tensor{f', at {y}' if is_exact else ''}"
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
