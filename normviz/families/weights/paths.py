"""Find the nodes around one that scales channels, from the edges of the graph alone. No weight is read here."""

from typing import NamedTuple

from normviz.families.weights.layer import data_of_layer
from normviz.families.weights.scaling import BATCH_NORM, data_of
from normviz.graph.index import Node
from normviz.graph.inference.constant_folding import CASTS, RESHAPES

_MAX_RUN = 16
"""How many nodes are followed in each direction. No exporter spells a BatchNorm with more."""
_MAX_STEPS_TO_ROOT = 8
_ROOTS = {"Sqrt", "Pow", "ReduceL1", "ReduceL2", "ATen", "LRN"}
_AFTER_A_ROOT = {"Mul", "Div", "Reciprocal", "Expand", "Max", "Clip", *CASTS, *RESHAPES}


class Paths(NamedTuple):
    """The run of scaling, shifting and moving nodes in which some node lies, and what is at its two ends."""

    source: Node | None
    """The node that gives the run its data."""
    run: tuple[Node, ...]
    reader: Node | None
    """A Conv or a dense layer that reads the result of the run."""


def paths_around(node: Node) -> Paths:
    producers, earlier = node.scope.producers, [node]
    while (source := producers.get(data_of(earlier[-1]) or "")) and data_of(source) and len(earlier) < _MAX_RUN:
        earlier.append(source)
    run = (*reversed(earlier), *run_after(node))
    layers = (each for each in live_readers(run[-1]) if data_of_layer(each) == run[-1].output)
    return Paths(source, run, next(layers, None))


def run_after(node: Node) -> list[Node]:
    """The nodes that scale, shift or move the result of this one, for as long as each has only one reader."""
    run = [node]
    while len(readers := live_readers(run[-1])) == 1 and data_of(readers[0]) == run[-1].output and len(run) < _MAX_RUN:
        run.append(readers[0])
    return run[1:]


def live_readers(node: Node) -> list[Node]:
    return [each for each in node.scope.readers.get(node.output, ()) if each not in node.scope.dead]


def follows_a_norm(node: Node) -> bool:
    """Whether a node's data has just been divided by a statistic, in a norm op or in a chain of basic ones."""
    front = [node]
    for _ in range(_MAX_STEPS_TO_ROOT):
        sources = {source for each in front for source in each.sources if source.result.is_data}
        if any(each.op in _ROOTS or ("Norm" in each.op and each.op != BATCH_NORM) for each in sources):
            return True
        front = [each for each in sources if each.op in _AFTER_A_ROOT or data_of(each)]
    return False
