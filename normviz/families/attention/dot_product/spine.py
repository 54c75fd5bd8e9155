"""Find the nodes that every attention has: a product, a softmax and a second product, with those between them."""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

from normviz.families.activations.softmax import ONE_AXIS_OPSET, recognize_softmax
from normviz.graph.index import Node
from normviz.graph.inference.constant_folding import CASTS, RESHAPES
from normviz.graph.quantization import QUANTIZERS
from normviz.rewrite.lost_shapes import unknown_shape

_PRODUCTS = ("MatMul", "Einsum")

_BETWEEN = {
    *("Add", "Sub", "Sum", "Mul", "Div", "Neg", "Where", "Max", "Min", "Clip", "Tanh", "Dropout", "Transpose"),
    *(*CASTS, *RESHAPES, *QUANTIZERS),
}
"""The ops through which the search looks for a product. Not all of them may lie in an attention that folds."""

_MAX_VISITED = 48


class Link(NamedTuple):
    """A node, with the position of the input by which the scores or the probabilities enter it."""

    node: Node
    position: int


class Labels(NamedTuple):
    """A label for each axis of a product's two operands and of its result, as in an Einsum's equation."""

    operands: tuple[tuple[str, ...], tuple[str, ...]]
    result: tuple[str, ...]

    @property
    def summed(self) -> list[str]:
        return [label for label in dict.fromkeys((*self.operands[0], *self.operands[1])) if label not in self.result]


@dataclass(frozen=True)
class Softmax:
    """A Softmax node, or the nodes that spell one out."""

    x: str
    end: Node
    axis: int | None = None
    """The axis of a softmax that is spelt out. It is None for a Softmax node."""

    def axes(self, rank: int) -> range:
        is_old = self.axis is None and self.end.scope.opset < ONE_AXIS_OPSET
        first = (self.end.attribute("axis", 1 if is_old else -1) if self.axis is None else self.axis) % rank
        return range(first, rank if is_old else first + 1)


@dataclass(frozen=True)
class Spine:
    """The path of the scores from the product of the queries and the keys, through the softmax, to the next product."""

    first: Node
    to_softmax: tuple[Link, ...]
    softmax: Softmax
    to_second: tuple[Link, ...]
    second: Link

    @property
    def nodes(self) -> list[Node]:
        between = [link.node for link in (*self.to_softmax, *self.to_second)]
        return sorted([self.first, *between, self.softmax.end, self.second.node], key=lambda node: node.order)


def spine_around(node: Node) -> Spine | None:
    """The spine whose softmax is this Softmax node, or is spelt out around this Exp node. None if there is none."""
    if node.op == "Softmax":
        softmax = Softmax(node.input(0), node)
    elif (spelt := recognize_softmax(node)) and not spelt.refusal:
        softmax = Softmax(spelt.x, spelt.end, spelt.axis)
    else:
        return None
    ahead = (way for way in _ways(_readers(softmax.end), _readers) if _meets_data(way[-1]))
    if (onward := next(ahead, None)) is None or (source := node.scope.producers.get(softmax.x)) is None:
        return None
    behind = sorted(_ways([Link(source, 0)], _sources), key=lambda way: _has_weight(way[-1].node))
    if not behind:
        return None
    nodes = [link.node for link in reversed(behind[0])]
    links = (Link(later, later.inputs.index(earlier.output)) for earlier, later in pairwise(nodes))
    return Spine(nodes[0], tuple(links), softmax, tuple(onward[:-1]), onward[-1])


def labels_of(product: Node) -> Labels | None:
    """The labels of a product that sums over one axis which both operands have. For any other it is None."""
    ranks = []
    for name in product.inputs:
        if (rank := product.scope.fact(name).rank) is None:
            raise unknown_shape(product, name)
        ranks.append(rank)
    if product.op == "MatMul":
        leading = tuple(map(str, range(max(ranks) - 2)))
        left, right = (leading[len(leading) + 2 - rank :] for rank in ranks)
        labels = Labels(((*left, "i", "k"), (*right, "k", "j")), (*leading, "i", "j"))
    elif (parsed := _of_equation(str(product.attribute("equation")), ranks)) is None:
        return None
    else:
        labels = parsed
    is_plain = all(len(set(each)) == len(each) == rank for each, rank in zip(labels.operands, ranks, strict=True))
    is_contraction = len(labels.summed) == 1 and all(labels.summed[0] in each for each in labels.operands)
    return labels if is_plain and is_contraction and len(set(labels.result)) == len(labels.result) else None


def _of_equation(equation: str, ranks: list[int]) -> Labels | None:
    terms = [re.findall(r"\.\.\.|[a-zA-Z]", term) for term in re.split(",|->", equation)]
    if len(terms) != 3 or "->" not in equation:
        return None
    counts = [rank - len(term) + 1 if "..." in term else 0 for term, rank in zip(terms, ranks, strict=False)]
    left, right, result = (
        tuple(each for letter in term for each in (map(str, range(count, 0, -1)) if letter == "..." else [letter]))
        for term, count in zip(terms, [*counts, max(counts)], strict=True)
    )
    return Labels((left, right), result) if set(result) <= {*left, *right} else None


def _ways(starts: Iterable[Link], neighbours: Callable[[Node], Iterable[Link]]) -> Iterator[list[Link]]:
    """Yield the path to each MatMul or Einsum that can be reached from the starts, the shortest first."""
    ways = [[link] for link in starts]
    seen: set[Node] = set()
    for way in ways:
        if (node := way[-1].node) in seen or node in node.scope.dead or len(seen) > _MAX_VISITED:
            continue
        seen.add(node)
        if node.op in _PRODUCTS and len(node.inputs) == 2:
            yield way
        elif node.op in _BETWEEN:
            ways += [[*way, link] for link in neighbours(node)]


def _readers(node: Node) -> list[Link]:
    readers = node.scope.readers.get(node.output, ())
    return [Link(reader, reader.inputs.index(node.output)) for reader in readers if node.output in reader.inputs]


def _sources(node: Node) -> list[Link]:
    names = node.inputs[1:] if node.op == "Where" else node.inputs[:1] if node.op in CASTS else node.inputs
    return [Link(each, 0) for each in node.sources if each.output in names and each.result.is_data]


def _meets_data(link: Link) -> bool:
    return not link.node.fact(1 - link.position).is_fixed


def _has_weight(product: Node) -> bool:
    return any(product.fact(position).is_fixed for position in (0, 1))
