"""The shape of an Einsum. onnx takes each letter's size from its first operand, but a size of 1 there is broadcast."""

import re
from collections import defaultdict

from normviz.graph.facts import Fact
from normviz.graph.index import Node
from normviz.graph.sizes import Shape, broadcast

_LETTER = re.compile(r"\.\.\.|[a-zA-Z]")


def einsum_fact(node: Node) -> Fact:
    if (columns := _sizes_by_result_letter(node)) is None:
        return Fact(node.fact(0).dtype)
    return Fact(node.fact(0).dtype, tuple(size for shapes in columns for size in broadcast(*shapes) or ()))


def is_misinferred(node: Node) -> bool:
    """Whether the node is an Einsum for whose result onnx infers a size of 1 where the true size may be larger."""
    if node.op != "Einsum" or node.result.shape is None:
        return False
    for shapes in filter(None, _sizes_by_result_letter(node) or ()):
        pairs = zip(reversed(shapes[0]), reversed(broadcast(*shapes) or ()), strict=False)
        if any(first == 1 and true != 1 for first, true in pairs):
            return True
    return False


def _sizes_by_result_letter(node: Node) -> list[list[Shape]] | None:
    """For each letter of an Einsum's result, the sizes that the operands with that letter give it, or None.

    An operand gives one size for a letter, and any number of sizes for the ellipsis.
    """
    terms, arrow, result = str(node.attribute("equation")).partition("->")
    if terms.count(",") + 1 != len(node.inputs):
        return None
    sizes: dict[str, list[Shape]] = defaultdict(list)
    for position, term in enumerate(terms.split(",")):
        if (shape := node.fact(position).shape) is None:
            return None
        letters = _LETTER.findall(term)
        in_ellipsis = len(shape) - len(letters) + 1
        for letter in letters:
            rank = in_ellipsis if letter == "..." else 1
            sizes[letter].append(shape[:rank])
            shape = shape[rank:]
    once = sorted(letter for letter, met in sizes.items() if len(met) == 1 and letter != "...")
    if not arrow and len({letter.isupper() for letter in once}) > 1:
        return None  # runtimes order capitals differently
    return [sizes[letter] for letter in (_LETTER.findall(result) if arrow else ["...", *once])]
