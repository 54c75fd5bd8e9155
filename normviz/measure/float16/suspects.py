"""Places at which float16 may lose digits without leaving its range. The graph suggests them, and a run decides."""

import math
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace

from normviz.graph.facts import FLOATS
from normviz.graph.index import Node
from normviz.measure.float16.faults import Fault
from normviz.measure.locating.matches import Matches
from normviz.measure.running.subject import Subject
from normviz.measure.running.variants.watched import Range

_MAX_STEPS_BACK = 6


def merged(faults: Iterable[Fault], matches: Matches) -> list[Fault]:
    """Merge the faults within each chain into one: the first that is certain, or else the first.

    The merged fault keeps the whole chain in float32.
    """
    found: dict[str | Fault, Fault] = {}
    for fault in sorted(faults, key=lambda fault: (not fault.is_certain, fault.node.order)):
        key = matches.id_of(fault.node)
        first = found.setdefault(key or fault, replace(fault, nodes=set()))
        first.nodes |= {*fault.nodes, *(matches.nodes[key] if key and fault.nodes else ())}
    return list(found.values())


def other_chains(faults: Collection[Fault], matches: Matches) -> list[Fault]:
    """A suspected fault for each chain that has none among `faults`.

    Rounding alone may ruin a norm, as it does one whose variance is taken in one pass.
    """
    taken, suspects = {matches.id_of(fault.node) for fault in faults}, []
    for key in (key for key in matches.nodes if key not in taken and key in matches.offers):
        nodes, anchor = matches.nodes[key], matches.offers[key].finding.anchor.output
        first = next((node for node in nodes if node.output == anchor), nodes[-1])
        suspects.append(Fault("rounding", first, math.nan, nodes=set(nodes)))
    return suspects


def sizes(subject: Subject) -> list[Fault]:
    """One suspected fault for all nodes that compute sizes or indices by way of floats, if there are any.

    Float16 holds whole numbers only up to 2,048, which spoils a size that is worked out in it.
    """
    nodes = [node for node in subject.main.walk() if node in subject.index_arithmetic]
    floats = [node for node in nodes if node.result.dtype in FLOATS and node.op != "Constant"]
    involved = {node for node in nodes if FLOATS.keys() & {node.result.dtype, node.fact(0).dtype}}
    return [Fault("rounding", floats[0], math.nan, nodes=involved)] if floats else []


def angles(ranges: Sequence[Range], narrow: Collection[Range]) -> list[Fault]:
    """One suspected fault for the sines and cosines of positions whose angles are held in float16, if there are any.

    An angle of 500 is off by up to an eighth of a radian in float16.
    """
    of_positions: set[Range] = set()
    """The floats that follow from whole numbers and constants alone."""
    for each in ranges:
        is_embedding = each.node is not None and each.node.op == "Gather" and all(x.is_stored for x in each.operands)
        if each.is_stored or (each.is_computed and of_positions.issuperset(each.operands) and not is_embedding):
            of_positions.add(each)
    waves = [each for each in ranges if each in of_positions and each.node and each.node.op in ("Sin", "Cos")]
    if not (waves := [each for each in waves if any(angle in narrow for angle in each.operands)]):
        return []
    nodes, largest = set(before(waves, len(ranges))), max(angle.peak for each in waves for angle in each.operands)
    assert waves[0].node
    return [Fault("positions", waves[0].node, largest, nodes=nodes)]


def before(ends: Iterable[Range], steps: int = _MAX_STEPS_BACK) -> list[Node]:
    """The nodes that compute these tensors and, up to `steps` nodes back, the float tensors that those read."""
    layer = list(ends)
    seen = dict.fromkeys(layer)
    while layer and (steps := steps - 1):
        layer = list({operand: None for each in layer for operand in each.operands if operand not in seen})
        seen |= dict.fromkeys(layer)
    return list(dict.fromkeys(each.node for each in seen if each.node))
