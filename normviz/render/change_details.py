"""The particulars of one changed region, as sentences: what has become of each weight, and of the wiring."""

import math
from collections.abc import Iterator

from normviz.align import Changes
from normviz.align.regions import Change
from normviz.align.weights import WeightChange, weight_changes
from normviz.graph.index import Node
from normviz.render.numbers import counted, shape_text, short

_MOST_READERS = 3


def details(changes: Changes, region: Change) -> list[str]:
    return [*map(of_weight, weight_changes(changes, region)), *_wiring(changes, region)]


def of_weight(change: WeightChange) -> str:
    (old_shape, new_shape), (old_type, new_type) = change.shapes, change.types
    subject = f"'{change.name}'" + (f" went from {old_type} to {new_type}" if old_type != new_type else "")
    if old_shape != new_shape:
        shapes = f"from ⟨{shape_text(old_shape)}⟩ to ⟨{shape_text(new_shape)}⟩"
        return f"{subject}, and {shapes}." if old_type != new_type else f"{subject} went {shapes}."
    if change.changed is None:
        return f"{subject}. Its values are stored in another way, and were not compared."
    if not change.changed:
        return f"{subject}: every value is the same."
    count = f"{change.changed:,} of {counted(change.size, 'value')} {'differ' if change.changed > 1 else 'differs'}"
    share = change.max_abs_change / change.peak if change.peak else math.inf
    of_peak = f" ({short(share)} of its largest magnitude)" if math.isfinite(share) else ""
    return f"{subject}: {count}, by up to {short(change.max_abs_change)}{of_peak}. {_how(change)}"


def _how(change: WeightChange) -> str:
    far = (change.changed or 0) - change.rounded
    if not far:
        return "They were only rounded." if change.rounded > 1 else "It was only rounded."
    ranges = zip(change.start, change.stop, change.shapes[0], strict=True)
    index = ", ".join(f"{a}" if b == a + 1 else ":" if (a, b) == (0, size) else f"{a}:{b}" for a, b, size in ranges)
    place = f", {'within' if far > 1 else 'at'} [{index}]" if set(index) - set(":, ") else ""
    verb = f"{'were' if far > 1 else 'was'} {'clamped' if change.clamped else 'changed by more than rounding'}"
    if change.rounded:
        return f"Of those, {far:,} {verb}{place}, and the rest only rounded."
    return f"{'They' if far > 1 else 'It'} {verb}{place}."


def _wiring(changes: Changes, region: Change) -> Iterator[str]:
    """Yield a sentence for each of the first few nodes that read a removed node's result, on what they read now."""
    pairing = changes.pairing
    removed = [node for node in region.before if node not in pairing.partners and node not in region.aside]
    has_new_nodes = any(node not in pairing.partners and node not in region.aside for node in region.after)
    edges = [
        (node, reader, position)
        for node in (() if has_new_nodes else removed)
        for reader, position in pairing.a.readers.get((node.scope, node.output), ())
        if reader in pairing.partners and pairing.partners[reader].input(position)
    ]
    for node, reader, position in edges[:_MOST_READERS]:
        source = _source(pairing.partners[reader], position)
        yield f"{reader} read {node}, and now reads {'another node of that name' if source == str(node) else source}."


def _source(reader: Node, position: int) -> str:
    name = reader.input(position)
    return str(reader.scope.home(name).producers.get(name) or f"'{name}'")
